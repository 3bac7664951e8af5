"""The headline score beside its baselines, and what that says in words."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from aqstore.probing.controls.baselines import TEXT_BASELINES
from aqstore.probing.controls.bootstrap import FEWEST_GROUPS, LEVEL
from aqstore.probing.metrics import HEADINGS, METRICS
from aqstore.probing.row_sets import RowSet

BASELINES = ("chance", *TEXT_BASELINES)
CONSTANT = "constant"
# Not chance itself, which cross-validation holds below what always giving one answer scores.
RIVALS = {
    CONSTANT: "a constant guess",
    "tfidf": "TF-IDF",
    "bow": "bag-of-words",
    "length": "length",
}
HEADLINE = ("headline", "headline_low", "headline_high", "beats_baselines")
JUDGED = (*HEADLINE, "rival", "rival_value", "gain_low", "gain_high")
SPOKEN = ("r2", "accuracy", "auroc")

Control = dict[str, Any]


def judge(
    rows: RowSet, headline: np.ndarray | None, baselines: dict[str, np.ndarray]
) -> Iterator[Control]:
    """For each metric: the baselines, the headline, and how it fares against them."""
    for metric in METRICS[rows.task]:
        values = {name: rows.score(metric, own).value for name, own in baselines.items()}
        control: Control = {"metric": metric.name, "rows": len(rows.truth)}
        control |= {name: values.get(name) for name in BASELINES} | dict.fromkeys(JUDGED)
        if headline is not None and (value := rows.score(metric, headline).value) is not None:
            drawn = rows.drawn(metric, headline)
            low, high = rows.draws.interval(value, drawn)
            control |= {"headline": value, "headline_low": low, "headline_high": high}
            # The probe and each rival are scored on the same draws, so their noise cancels.
            sign, contests = -1 if metric.lower_is_better else 1, []
            for name in RIVALS:
                # A constant has no rank correlation, and is held to be worth 0.
                if (other := values.get(name)) is not None or name == CONSTANT:
                    theirs = 0 if other is None else rows.drawn(metric, baselines[name])
                    other = other or 0.0
                    gain = sign * (value - other)
                    low, high = rows.draws.interval(gain, sign * (drawn - theirs))
                    if low is not None:
                        contests.append((low > 0, gain, name, other, low, high))
            if contests:  # the strongest rival that is unbeaten, or else the strongest of all
                beats, _, name, other, low, high = min(contests)
                control |= {"beats_baselines": beats, "rival": name, "rival_value": other}
                control |= {"gain_low": low, "gain_high": high}
        yield control


def verdicts(controls: list[Control]) -> Iterator[str]:
    """Of whole sets of rows, good or bad. Of their parts, only where the probe falls short."""
    for control in controls:
        if control["metric"] not in SPOKEN or control["headline"] is None:
            continue
        where = f" on {control['test']}" * bool(control["test"])
        where += f" within {control['by']}={control['level']}" * bool(control["by"])
        score = f"{HEADINGS[control['metric']]} {control['headline']:.3f}"
        probe = f"The probe of {control['target']}"
        if control["rival"] is None:
            if not control["by"] and control["metric"] != "auroc":
                yield (
                    f"{probe} cannot be judged against its baselines{where}: that takes "
                    f"{FEWEST_GROUPS} groups or more."
                )
            continue
        rival = f"{control['rival_value']:.3f} for {RIVALS[control['rival']]}"
        if not control["beats_baselines"]:
            yield (
                f"{probe} does not beat its baselines{where}: {score}, against {rival}. The "
                f"{LEVEL:.0%} interval of the gain is {control['gain_low']:+.3f} to "
                f"{control['gain_high']:+.3f}."
            )
        elif not control["by"]:
            yield f"{probe} beats its baselines{where}: {score}, against {rival}."
