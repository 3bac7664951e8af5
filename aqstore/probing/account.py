"""What a run says of itself."""

from collections.abc import Iterator
from typing import Any

from aqstore.errors import listing
from aqstore.probing.designs import Scheme
from aqstore.probing.footprints import Learner
from aqstore.probing.settings import other_weights
from aqstore.probing.splits import Split


def account(
    targets: list[dict[str, Any]], scheme: Scheme, learner: Learner, c: list[float] | None
) -> Iterator[str]:
    """What the scores rest on, in words, from each target's `Design.describe`."""
    for used in targets:
        yield from _of_target(used, learner, scheme.ignore_groups)
    tasks = {used["task"] for used in targets if learner.kind == "linear"}
    if learner.alphas and "regress" not in tasks:
        yield "--alphas is for regression by ridge, and has no effect here."
    if c and "classify" not in tasks:
        yield "--c is for logistic regression, and has no effect here."


def caveats(split: Split, scheme: Scheme) -> Iterator[str]:
    """What the user asked for, and a reader of the scores must know."""
    if scheme.ignore_groups:
        yield (
            "Groups were ignored, as in the hallucination study's pair-splitting protocol. A row's "
            "twin can train the probe that scores it, so scores read high where twins share a "
            "label, and low, even below chance, where they have opposite ones."
        )
    for name, test in split.tests.items():
        if other_weights(split.train, test):
            yield f"The test set {name} comes from another model or revision than the probes."


def _of_target(used: dict[str, Any], learner: Learner, ignored: bool) -> Iterator[str]:
    task = used["task"]
    if used["positive_class"] is not None:
        task += f", positive class {used['positive_class']} (against {used['classes'][0]})"
    elif used["classes"]:
        task += f" into {listing(used['classes'])}"
    group = f"group {used['group']}" if used["group"] else "no group column"
    group = "groups ignored" if ignored else group
    yield (
        f"Target {used['target']}: {task}; {group}; {used['rows']:,} rows in {used['groups']:,} "
        f"groups and {used['folds']} {used['fold_kind']} folds."
    )
    if used["missing_labels"]:
        yield f"  Left out {used['missing_labels']:,} rows with a missing label."
    if not learner.nested and (not used["classes"] or len(learner.c) > 1):
        yield "  same-folds picks the penalty on the rows it scores: cross-validation reads high."
    for test in used["tests"]:
        notes = {
            "missing_labels": "left out with a missing label",
            "dropped_as_seen": "dropped as also found in training",
            "in_training_groups": "in training groups, predicted by probes that held those out",
        }
        counts = "".join(f"; {test[key]:,} {note}" for key, note in notes.items() if test[key])
        yield f"  Test set {test['name']}: {test['rows']:,} rows{counts}."
        if test["unmatched_groups"]:
            yield (
                f"  Its rows cannot be matched by {listing(test['unmatched_groups'])}, so if they "
                "share groups with training, its scores read high. Give both stores a `word` "
                "column, or name with --group a column that means the same in both."
            )
