"""Writes a report and its figures, over nothing but their earlier selves."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from aqstore.errors import AqstoreError
from aqstore.reporting.exhibits import Exhibit, Section
from aqstore.reporting.rendering import as_files
from aqstore.store.files import write_sealed

OPENING = b"<!doctype html>\n<!-- aqstore-report -->"
INDEX, FORMAT = "figures.json", "aqstore-figures"


def require_free(out: Path) -> None:
    if out.is_file():
        with out.open("rb") as file:
            if file.read(len(OPENING)) == OPENING:
                return
    if out.exists():
        raise AqstoreError(f"{out} exists, and is not a report. Choose another --out.")


def earlier_figures(folder: Path) -> dict[str, dict[str, str]]:
    """The files that reports have written here, each with its title and caption."""
    try:
        index = json.loads((folder / INDEX).read_bytes())
        if index["format"] == FORMAT:
            return index["files"]
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, LookupError, TypeError):
        pass
    raise AqstoreError(f"{folder} is a file, or has another {INDEX}. Choose another --figures.")


def save_figures(folder: Path, sections: Sequence[Section]) -> None:
    known, contents, about = earlier_figures(folder), {}, {}
    for stem, section, exhibit in _named(sections):
        for suffix, content in as_files(exhibit).items():
            contents[name := f"{stem}.{suffix}"] = content
            about[name] = {"of": section.title, "title": exhibit.title, "caption": exhibit.caption}
    if taken := [name for name in contents if name not in known and (folder / name).exists()]:
        raise AqstoreError(f"No report wrote {folder / taken[0]}. Choose another --figures.")
    # The index comes first, so that what an interrupted run leaves is known as a report's.
    index = json.dumps({"format": FORMAT, "files": known | about}, indent=1)
    for name, content in ({INDEX: index.encode()} | contents).items():
        write_sealed(folder / name, content)


def _named(sections: Sequence[Section]) -> Iterator[tuple[str, Section, Exhibit]]:
    seen = Counter[str]()
    for section in sections:
        for exhibit in section.exhibits:
            seen[stem := f"{_slug(section.title)}--{_slug(exhibit.title)}"] += 1
            yield stem + f"--{seen[stem]}" * (seen[stem] > 1), section, exhibit


def _slug(title: str) -> str:
    slug = re.sub(r"\W+", "-", title.replace("²", "2").casefold())
    return slug.encode()[:100].decode(errors="ignore").strip("-") or "untitled"
