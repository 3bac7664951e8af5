"""The arrays in a stranger's file, known by their headers until their values are asked for."""

import io
import json
import math
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from safetensors import safe_open

from aqstore.console import byte_size
from aqstore.errors import AqstoreError
from aqstore.store.places.local import LOCAL_HEADER

NPY_HEADER_BYTES, SAFETENSORS_HEADER_BYTES = 2**14, 2**23
BLOCK_BYTES = 2**22
SAFETENSORS_TYPES = {"BF16": "<u2", "BOOL": "?"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "fiu" for size in (1, 2, 4, 8)
}


@dataclass(frozen=True)
class Tensor:
    """Raw values from `offset` in `path`, or if they are packed, in what `unpack` writes."""

    name: str
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int = 0
    fortran: bool = False
    bfloat16: bool = False  # held as 16-bit integers, as NumPy has no such type
    unpack: Callable[[IO[bytes]], None] | None = None
    check: Callable[[], None] | None = None

    def __str__(self) -> str:
        return f"{self.name} {self.shape}"

    @property
    def is_float(self) -> bool:
        return self.bfloat16 or self.dtype.kind == "f"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def ready(self, scratch: Path) -> "Tensor":
        """The same values, checked and fit to be read in any order."""
        with reading(self.path):
            if self.check:
                self.check()
            if not self.unpack:
                return self
            with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as file:
                self.unpack(file)
        return replace(self, path=Path(file.name), unpack=None)

    def read(self, index: Any = ...) -> np.ndarray:
        # Mapped anew each time, so that the pages read do not add up in this process.
        order: Any = "F" if self.fortran else "C"
        values = np.memmap(self.path, self.dtype, "r", self.offset, self.shape, order)[index]
        if self.bfloat16:  # the upper half of a float32
            return np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        return np.array(values, self.dtype.newbyteorder("="))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (AqstoreError, PermissionError):
        raise
    except Exception as error:  # each format has errors of its own
        raise AqstoreError(
            f"{path} cannot be read as {path.suffix}: {error}\n"
            "Check that it is whole, and that its suffix is right."
        ) from error


def _npy(name: str, path: Path, file: IO[bytes], size: int) -> Tensor:
    head = io.BytesIO(file.read(NPY_HEADER_BYTES))  # NumPy would read any length that is claimed
    formats = np.lib.format
    first = formats.read_magic(head) == (1, 0)
    read_header = formats.read_array_header_1_0 if first else formats.read_array_header_2_0
    shape, fortran, dtype = read_header(head)
    tensor = Tensor(name, path, shape, dtype, head.tell(), fortran)
    held = size - tensor.offset
    if min(shape, default=0) < 0 or (tensor.nbytes != held and not dtype.hasobject):
        raise ValueError(f"{tensor} claims {tensor.nbytes:,} bytes and has {held:,}.")
    return tensor


def read_npy(path: Path) -> list[Tensor]:
    with path.open("rb") as file:
        return [_npy(path.stem, path, file, path.stat().st_size)]


def read_npz(path: Path) -> list[Tensor]:
    with zipfile.ZipFile(path) as archive, path.open("rb") as raw:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        if sum(member.compress_size for member in members) > path.stat().st_size:
            raise ValueError("its members claim more bytes than it has.")
        return [_member(path, archive, raw, member) for member in members]


def _member(
    path: Path, archive: zipfile.ZipFile, raw: IO[bytes], member: zipfile.ZipInfo
) -> Tensor:
    deflated = member.compress_type == zipfile.ZIP_DEFLATED
    if not deflated and member.compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{member.filename} is not compressed as NumPy does it.")
    if not deflated and member.file_size != member.compress_size:
        raise ValueError(f"{member.filename} claims {byte_size(member.file_size)} that it lacks.")
    with archive.open(member) as file:
        tensor = _npy(member.filename.removesuffix(".npy"), path, file, member.file_size)
    if deflated:
        return replace(tensor, unpack=partial(_read_through, path, member))
    raw.seek(member.header_offset)
    start = sum(LOCAL_HEADER.unpack(raw.read(LOCAL_HEADER.size))) + raw.tell()
    return replace(tensor, offset=start + tensor.offset, check=partial(_read_through, path, member))


def _read_through(path: Path, member: zipfile.ZipInfo, out: IO[bytes] | None = None) -> None:
    """To its end, which is where zipfile checks a member's CRC."""
    size = 0
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        while block := file.read(BLOCK_BYTES):
            size += out.write(block) if out else len(block)
    if size != member.file_size:
        raise ValueError(f"{member.filename} is cut short.")


def read_safetensors(path: Path) -> list[Tensor]:
    with path.open("rb") as file:
        if (size := int.from_bytes(file.read(8), "little")) > SAFETENSORS_HEADER_BYTES:
            raise ValueError(f"it claims a header of {size:,} bytes.")
        # The library holds every shape and offset to the file's size, but has no bfloat16 for
        # NumPy and keeps the offsets to itself.
        with safe_open(path, "numpy") as checked:
            names, header = checked.keys(), json.loads(file.read(size))
    return [_entry(name, path, header[name], 8 + size) for name in names]


def _entry(name: str, path: Path, entry: dict[str, Any], start: int) -> Tensor:
    dtype = np.dtype(SAFETENSORS_TYPES.get(entry["dtype"], "V1"))
    offset = start + entry["data_offsets"][0]
    return Tensor(name, path, tuple(entry["shape"]), dtype, offset, False, entry["dtype"] == "BF16")
