"""The headline score beside its baselines, and what that says in words."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from aqstore.probing.controls.baselines import TEXT_BASELINES
from aqstore.probing.controls.bootstrap import FEWEST_GROUPS, LEVEL
from aqstore.probing.metrics import HEADINGS, METRICS, Metric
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
SPOKEN = ("r2", "accuracy", "auroc")

Control = dict[str, Any]


def judge(
    rows: RowSet, headline: np.ndarray | None, baselines: dict[str, np.ndarray]
) -> Iterator[Control]:
    """For each metric: the baselines, the headline, and the `rival` that it beats by least."""
    for metric in METRICS[rows.task]:
        values = {name: rows.score(metric, own).value for name, own in baselines.items()}
        control: Control = {"metric": metric.name, "rows": len(rows.truth)}
        control |= {name: values.get(name) for name in BASELINES}
        control |= dict.fromkeys(["headline", "headline_low", "headline_high", "beats_baselines"])
        control |= dict.fromkeys(["rival", "rival_value", "gain_low", "gain_high"])
        if headline is not None and (value := rows.score(metric, headline).value) is not None:
            drawn = rows.drawn(metric, headline)
            low, high = rows.draws.interval(value, drawn)
            control |= {"headline": value, "headline_low": low, "headline_high": high}
            gains = [
                (gain, name, other)
                for name in RIVALS
                if (other := values.get(name)) is not None
                for gain in [_gain(rows, metric, value - other, drawn, baselines[name])]
                if gain
            ]
            if gains:
                (low, high), name, other = min(gains)
                control |= {"rival": name, "rival_value": other, "gain_low": low, "gain_high": high}
                control["beats_baselines"] = low > 0
        yield control


def _gain(
    rows: RowSet, metric: Metric, gain: float, drawn: np.ndarray, rival: np.ndarray
) -> tuple[float, float] | None:
    """The interval of how much better the probe is, with both scored on the same draws."""
    sign = -1 if metric.lower_is_better else 1
    low, high = rows.draws.interval(sign * gain, sign * (drawn - rows.drawn(metric, rival)))
    return None if low is None or high is None else (low, high)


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
