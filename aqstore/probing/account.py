"""What a run says before it starts."""

from collections.abc import Iterator
from typing import Any

from aqstore.errors import listing


def account(used: dict[str, Any], nested: bool) -> Iterator[str]:
    """What a target's scores rest on, in words, from its `Design.describe`."""
    task = used["task"]
    if used["positive_class"] is not None:
        task += f", positive class {used['positive_class']} (against {used['classes'][0]})"
    elif used["classes"]:
        task += f" into {listing(used['classes'])}"
    group = f"group {used['group']}" if used["group"] else "no group column"
    yield (
        f"Target {used['target']}: {task}; {group}; {used['rows']:,} rows in {used['groups']:,} "
        f"groups and {used['folds']} {used['fold_kind']} folds."
    )
    if used["missing_labels"]:
        yield f"  Left out {used['missing_labels']:,} rows with a missing label."
    if not nested and not used["classes"]:
        yield "  same-folds picks the penalty on the rows it scores: cross-validated R² reads high."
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
