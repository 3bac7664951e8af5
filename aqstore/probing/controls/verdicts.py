"""The headline score beside its baselines, and what that says in words."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from aqstore.errors import listing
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
HEADLINE = ("headline", "headline_low", "headline_high", "beats_baselines")
JUDGED = (*HEADLINE, "rival", "rival_value", "gain_low", "gain_high")
SPOKEN = ("r2", "accuracy", "auroc")
NARROW = 0.25  # of the target's variance
MOST_SENTENCES = 5  # about the values of --by, for each metric

Control = dict[str, Any]


def is_band(part: RowSet, rows: RowSet) -> bool:
    """Whether these of the rows are one class, or one narrow band, of the target itself.

    A constant guess for them alone then knows the answer, and is no fair rival.
    """
    if part.task == "classify":
        return not np.ptp(part.truth)
    return bool(part.truth.var() < NARROW * rows.truth.var())


def judge(
    rows: RowSet, headline: np.ndarray | None, baselines: dict[str, np.ndarray], band: bool
) -> Iterator[Control]:
    """For each metric: the baselines, the headline, and but for a `band`, which is ahead."""
    for metric in METRICS[rows.task]:
        rivals = baselines | {CONSTANT: _constant(metric, rows.truth, baselines["chance"].shape)}
        values = {name: rows.score(metric, own).value for name, own in rivals.items()}
        control: Control = {"metric": metric.name, "rows": len(rows.truth), "band": band}
        control |= {name: values.get(name) for name in (*BASELINES, CONSTANT)}
        control |= dict.fromkeys(JUDGED)
        if headline is not None and (value := rows.score(metric, headline).value) is not None:
            drawn = rows.drawn(metric, headline)
            low, high = rows.draws.interval(value, drawn)
            control |= {"headline": value, "headline_low": low, "headline_high": high}
            # The probe and each rival are scored on the same draws, so their noise cancels.
            drawn = rows.contested(metric, headline) if rows.is_unsteady(metric) else drawn
            sign, contests = -1 if metric.lower_is_better else 1, []
            for name in () if band or low is None else RIVALS:
                # A constant has no rank correlation, and is held to be worth 0.
                if (other := values.get(name)) is not None or name == CONSTANT:
                    theirs = 0 if other is None else rows.contested(metric, rivals[name])
                    other = other or 0.0
                    gain = sign * (value - other)
                    low, high = rows.draws.interval(gain, sign * (drawn - theirs))
                    if low is not None:
                        contests.append((low > 0, gain, name, other, low, high))
            # The strongest unbeaten rival, or else the strongest of all. Of equals, the plainest.
            if contests:
                beats, _, name, other, low, high = min(contests, key=lambda each: each[:2])
                control |= {"beats_baselines": beats, "rival": name, "rival_value": other}
                control |= {"gain_low": low, "gain_high": high}
        yield control


def _constant(metric: Metric, truth: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The one answer that does best on these rows."""
    if len(shape) == 2:
        return np.broadcast_to(np.bincount(truth, minlength=shape[1]).astype(float), shape)
    return np.broadcast_to(np.median(truth) if metric.name == "mae" else truth.mean(), shape)


def verdicts(controls: list[Control]) -> Iterator[str]:
    """Of one set of rows, good or bad. Of its parts, only where the probe falls short."""
    first = controls[0]
    probe, on = f"The probe of {first['target']}", f" on {first['test']}" * bool(first["test"])
    spoken = [own for own in controls if own["metric"] in SPOKEN and own["headline"] is not None]
    for whole in (own for own in spoken if not own["by"]):
        heading = HEADINGS[whole["metric"]]
        if whole["rival"] is None:
            yield (
                f"{probe} cannot be judged against its baselines{on}: that takes {FEWEST_GROUPS} "
                "groups or more, and for AUROC about as many in each class."
            )
            continue
        yield _verdict(probe, on, whole)
        parts = [own for own in spoken if own["by"] and own["metric"] == whole["metric"]]
        short = [own for own in parts if own["beats_baselines"] is False]
        if len(short) > MOST_SENTENCES:
            yield (
                f"{probe} does not beat its baselines{on} in {heading} within {len(short):,} of "
                f"the {len(parts):,} values of {short[0]['by']}: "
                f"{listing([own['level'] for own in short])}."
            )
        else:
            yield from (_verdict(probe, f"{on} within {c['by']}={c['level']}", c) for c in short)
    if bands := [own for own in controls if own["band"] and own["metric"] == first["metric"]]:
        yield (
            f"{first['target']} varies little or not at all within {bands[0]['by']}="
            f"{listing([own['level'] for own in bands])}{on}, so the probe is not judged there."
        )


def _verdict(probe: str, where: str, control: Control) -> str:
    scores = (
        f"{HEADINGS[control['metric']]} {control['headline']:z.3f}, against "
        f"{control['rival_value']:z.3f} for {RIVALS[control['rival']]}"
    )
    if control["beats_baselines"]:
        return f"{probe} beats its baselines{where}: {scores}."
    return (
        f"{probe} does not beat its baselines{where}: {scores}. The {LEVEL:.0%} interval of the "
        f"gain is {control['gain_low']:+.3f} to {control['gain_high']:+.3f}."
    )
