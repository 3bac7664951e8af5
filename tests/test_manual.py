import re
import shlex
from collections import Counter
from pathlib import Path

import pytest
import tiny_models as tiny
from click.testing import CliRunner

import aqstore
from aqstore.cli import main

ROOT = Path(__file__).parents[1]
GPT2 = "openai-community/gpt2"


def page(name):
    return (ROOT / f"docs/{name}.md").read_text(encoding="utf-8")


def blocks(name, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", page(name), re.S))


def test_the_python_page_runs():
    names = {}
    exec(blocks("python", "python"), names)
    assert names["some"].rows.index.tolist() == [15, 19]
    assert len(names["results"].predictions(layer=2)) == 40


def follow_tutorial(model, steps=None):
    """The lines that its commands print, with spaces collapsed."""
    Path("reviews.csv").write_text(blocks("tutorial", "csv"))
    printed = ""
    for line in blocks("tutorial", "sh").replace(GPT2, model).splitlines()[:steps]:
        program, *arguments = shlex.split(line)
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert (program, result.exit_code) == ("aqstore", 0), result.output
        printed += result.output
    return " ".join(printed.split())


def test_the_tutorial_runs():
    printed = follow_tutorial(tiny.saved("tiny", "gpt2"))
    assert "group pair_id; 20 rows in 10 groups" in printed
    assert "reviews.zip is whole" in printed
    assert "The probe of label" in Path("reviews.html").read_text(encoding="utf-8")
    shared = aqstore.open_results("reviews.zip/_results/reviews")
    assert shared.records == aqstore.open_results("results/reviews").records


@pytest.mark.download
def test_the_tutorial_shows_what_gpt2_gives():
    printed = follow_tutorial(GPT2, steps=4)
    for line in blocks("tutorial", "text").replace("…", "").splitlines():
        assert " ".join(line.split()) in printed


def test_the_quick_start_ends_with_the_report_and_the_readme_has_its_figure():
    assert (ROOT / "scripts/quickstart").read_text().endswith("/aqstore report\n")
    (figure,) = re.findall(r'<img src="([^"]+)"', (ROOT / "README.md").read_text("utf-8"))
    assert (ROOT / figure).read_bytes().startswith(b"\x89PNG")


def test_the_commands_page_names_every_command_and_no_other():
    named = re.findall(r"^\| `([a-z]+)", page("commands"), re.M)
    assert sorted(named) == sorted(main.commands)


def test_the_shared_flags_are_shared():
    uses = Counter(flag for own in main.commands.values() for p in own.params for flag in p.opts)
    listed = set(re.findall(r"`(--[a-z-]+)`", page("commands").partition("## Shared flags")[2]))
    assert all(uses[flag] > 1 for flag in listed)
    assert listed >= {flag for flag, count in uses.items() if count > 3 and flag.startswith("--")}
