"""Exhibits of a graded target's words: their tiers, their asymmetry and their errors."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from aqstore.analysis.statistics import SIGNIFICANT
from aqstore.reporting.drawing import bars, heat_map, lines, points
from aqstore.reporting.exhibits import Exhibit, interval
from aqstore.reporting.subjects import Subject

NULL = "its null's median"
RATIO = (
    "The ratio is how far apart the three lowest tiers lie, divided by the same for the three "
    "highest. Uneven scores alone raise it above 1, so only its excess over the null counts."
)


def _by_tier(table: pd.DataFrame) -> pd.DataFrame:
    """With each tier as a series, if there are tiers."""
    if "tier" not in table:
        return table
    table = table.sort_values("tier", kind="stable")
    return table.assign(series="tier " + table["tier"].convert_dtypes().astype("string"))


def separability(subject: Subject) -> Iterator[Exhibit]:
    for large in subject.found("H3", "large_pairs"):
        words = subject.table("words").rename(columns={"prediction": "value"})
        unit = "word" if "word" in words else "group"
        yield Exhibit(
            "Predictions by tier",
            f"Each point is a {unit}'s mean held-out prediction at {subject.place}. Bars are "
            "medians.",
            _by_tier(words.filter(["word", "tier", "truth", "value"])),
            partial(points, x="tier", strips=True),
            ("Tier", f"Predicted {subject.target}"),
        )
        pairs = {"low": "lower_tier", "high": "higher_tier", "delta": "value"}
        yield Exhibit(
            "Separation of tiers (H3)",
            f"Cliff's δ is 1 if every {unit} of the higher tier is predicted above every one of "
            "the lower, and 0 if they mix freely. It is large from 0.474.",
            subject.table("tiers")[[*pairs]].rename(columns=pairs).convert_dtypes(),
            partial(heat_map, x="higher_tier", y="lower_tier", centre=0, reach=1),
            ("Higher tier", "Lower tier", "Cliff's δ"),
            f"The tiers are well separated in {large['value']} of {large['n']} pairs.",
        )


def negativity(subject: Subject) -> Iterator[Exhibit]:
    finding = "".join(
        f"At {subject.place}, the low tiers are{' not clearly' * (test['p'] >= SIGNIFICANT)} "
        f"better separated than the high ones (p = {test['p']:.2g}). The negativity ratio is "
        f"{test['value']:.2f}, against {test['null_median']:.2f} with no asymmetry: a factor of "
        f"{own['value']:.2f}{interval(own['low'], own['high'])}."
        for test in subject.found("H5", "ratio")
        for own in subject.found("H5", "relative")
    )
    if "ratio" in (layers := subject.table("layers")):
        stars = (layers["p"] < SIGNIFICANT).map({True: "*"})
        ratios = layers[["layer", "p"]].assign(value=layers["ratio"], note=stars)
        null = layers[["layer"]].assign(value=layers["null_median"], series=NULL)
        yield Exhibit(
            "Negativity ratio against its null (H5)",
            f"{RATIO} A star marks p < {SIGNIFICANT}, not corrected for the number of layers.",
            pd.concat([ratios.assign(series="negativity ratio"), null]),
            partial(lines, guides=[NULL]),
            ("Layer", "Negativity ratio"),
            finding,
        )
    if "relative" in (heads := subject.table("heads")):
        table = heads[["layer", "head", "relative", "ratio", "null_median", "p"]]
        yield Exhibit(
            "Negativity ratio by head",
            f"{RATIO} It is unsteady where a head predicts little, and grey where there is none.",
            table.rename(columns={"relative": "value"}),
            partial(heat_map, x="head", y="layer", centre=1, least=0),
            ("Head", "Layer", "Ratio ÷ its null's median"),
            finding,
        )
    if languages := subject.found("N", "relative"):
        yield Exhibit(
            "Negativity ratio by language",
            "At 1, a language has no asymmetry. Lines are 95% intervals.",
            pd.DataFrame(languages)[["language", "value", "low", "high"]],
            partial(bars, by="language", base=1),
            ("Ratio ÷ its null's median", "Language"),
        )


def rarity(subject: Subject) -> Iterator[Exhibit]:
    for rho in subject.found("H6", "rho_frequency"):
        words = subject.table("words").filter(["word", "tier", "frequency", "subtokens", "error"])
        trend = f"{'Rarer' if rho['value'] < 0 else 'Commoner'} words have larger errors"
        yield Exhibit(
            "Error against frequency (H6)",
            f"Each point is a word, at {subject.place}. A Zipf frequency of 3 is once in a "
            "million words, and 0 is unknown to wordfreq.",
            _by_tier(words.rename(columns={"error": "value"})),
            partial(points, x="frequency"),
            ("Zipf frequency", "Mean absolute error"),
            f"{trend if rho['p'] < SIGNIFICANT else 'Errors do not clearly depend on frequency'} "
            f"(Spearman's ρ = {rho['value']:z.2f}, p = {rho['p']:.2g}).",
        )
