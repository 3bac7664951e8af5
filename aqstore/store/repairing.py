"""What a writer that resumes or repairs a store can keep of it, and what it cannot make again."""

from pathlib import Path

from aqstore.errors import AqstoreError, listing
from aqstore.store.files import ROWS, Seal, table_file
from aqstore.store.manifest import Manifest, Segment
from aqstore.store.places import Folder
from aqstore.store.recipe import labelled
from aqstore.store.segment_writer import read_records, record_path, save_record
from aqstore.store.verification import Sealed, segment_files, sound


def whole_segments(folder: Path, manifest: Manifest) -> dict[int, Segment]:
    claimed = dict(enumerate(manifest.segments)) if manifest.finished else read_records(folder)
    return {
        number: segment
        for number, segment in claimed.items()
        if sound(Folder(folder), segment_files(Folder(folder), manifest, number, segment))
    }


def labelled_rows(manifest: Manifest, number: int) -> Seal | None:
    """The seal of a segment's table of rows, if it has labels, which no data set gives."""
    if not (manifest.labels and manifest.segments):
        return None
    return manifest.segments[number].files[table_file(ROWS, number)]


def require_recomputable(folder: Path, manifest: Manifest, lacking: list[int]) -> None:
    seals = {table_file(ROWS, number): labelled_rows(manifest, number) for number in lacking}
    if manifest.appended and manifest.span(lacking[-1]).stop > manifest.first_rows:
        lost, again = "rows that were appended to it", "append"
    elif not sound(Folder(folder), [Sealed(name, seal) for name, seal in seals.items() if seal]):
        lost, again = f"its labels ({listing(labelled(manifest.labels))})", "label"
    else:
        return
    raise AqstoreError(
        f"{folder} is damaged in {lost}, which this command cannot compute. Nothing was changed; "
        "`aqstore verify` names the files. Restore them from a copy, or extract with --overwrite "
        f"and {again} anew."
    )


def keep_records(folder: Path, whole: dict[int, Segment]) -> None:
    """Leave records of these segments, and of no others."""
    recorded = read_records(folder)
    for number in recorded.keys() - whole.keys():
        record_path(folder, number).unlink()
    for number, segment in whole.items():
        if recorded.get(number) != segment:
            save_record(folder, number, segment)
