"""Small runs, and a report's page as something to ask questions of."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from analysis.planted import layered, lexicon_rows, probed
from bs4 import BeautifulSoup

import aqstore
from aqstore.reporting import files
from aqstore.reporting.rendering import as_files

AWKWARD = ["<script>alert(1)</script>", "$x$ and $\\frac{", "这很好", "عمل رائع", "=1+1"]


def lexicon_run(name="run", seed=0, **options):
    rows = lexicon_rows(each=10, templates=2)
    return probed(name, layered(rows, seed=seed), rows, **{"controls": True} | options)


def awkward_run():
    """Users' text is in the prompts, the classes, a column's values and two columns' names."""
    rows = lexicon_rows(each=6, templates=2)
    values, tiers = layered(rows, (0.3, 0.1)), rows.pop("tier")
    rows["text"] = [f"{AWKWARD[n % 5]} {n}" for n in range(len(rows))]
    rows["<b>$y$</b>"] = tiers.map(dict(enumerate(AWKWARD)))
    rows["类别"] = rows["template_id"].map({0: "_a", 1: "@b"})
    return probed("run", values, rows, target=["<b>$y$</b>"], by="类别", transfer="类别")


class Page:
    def __init__(self, *results, csv=False, **options):
        """`csv` saves the figures' numbers, and spares the time of their PDF and PNG."""
        with pytest.MonkeyPatch.context() as patch:
            if csv:
                patch.setattr(files, "as_files", lambda own: as_files(replace(own, draw=None)))
                options["figures"] = "figures"
            self.html = aqstore.report(list(results), **options).read_text(encoding="utf-8")
        self.soup = BeautifulSoup(self.html, "html.parser")
        self.summary = " ".join(self.soup.header.get_text(" ").split())
        self.titles = self.texts("figure h3")

    def texts(self, selector):
        return [element.get_text() for element in self.soup.select(selector)]


def numbers(title):
    (file,) = Path("figures").glob(f"*--{title}.csv")
    return pd.read_csv(file)
