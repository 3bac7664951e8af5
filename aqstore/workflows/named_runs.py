"""The probe runs that `compare`, `report` and `explore` are given, and what each is called."""

from collections.abc import Iterable
from os import PathLike

from aqstore.analysis.samples import Run
from aqstore.errors import AqstoreError, listing
from aqstore.probing.results import Results, open_results
from aqstore.store.selection import Names, comma_parts

Given = str | PathLike[str] | Results


def listed(results: Given | Iterable[Given], purpose: str) -> list[Given]:
    """One or several. `purpose` ends the error for none."""
    given = [results] if isinstance(results, str | PathLike | Results) else list(results)
    if not given:
        raise AqstoreError(f"Give the results folders to {purpose}.")
    return given


def named_runs(results: Iterable[Given], names: Names | None) -> dict[str, Run]:
    """By `names`, or else by the parts of their paths that tell them apart."""
    opened = [open_results(own) for own in results]
    return dict(zip(_labels(opened, names), map(Run.of, opened), strict=True))


def _labels(runs: list[Results], given: Names | None) -> list[str]:
    if given is None:
        labels = [run.path.name for run in runs]
        if len(set(labels)) < len(runs):  # as in a study, where the last folder is the data set
            paths = [run.path.parts for run in runs]
            shared = set(paths[0]).intersection(*paths)
            labels = ["/".join(p for p in path if p not in shared) or path[-1] for path in paths]
    else:
        labels = [
            *map(str.strip, comma_parts(given) if isinstance(given, str) else map(str, given))
        ]
    if not len(labels) == len(set(labels)) == len(runs):
        raise AqstoreError(
            f"The {len(runs)} runs need {len(runs)} different names, and have {listing(labels)}. "
            "Give --names one for each."
        )
    return labels
