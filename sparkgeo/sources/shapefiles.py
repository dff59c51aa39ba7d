"""What GDAL would lose of a Shapefile: rows where its parts disagree, long numbers, odd dates."""

import struct
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkgeo.batches import Batches
from sparkgeo.errors import InputError
from sparkgeo.sources.datasets import Dataset, size_of
from sparkgeo.sources.field_types import DECLARED

_SHX_HEADER_BYTES, _SHX_ROW_BYTES, _DBF_FIELD_BYTES = 100, 8, 32
# GDAL reads whole numbers in wider fields as doubles.
_WIDEST_INTEGER = 18


def _parts(shp: Dataset) -> dict[str, Any]:
    found = {PurePath(part.name).suffix.lower(): part for part in shp.parts()}
    return {suffix: found[suffix] for suffix in (".shp", ".shx", ".dbf") if suffix in found}


def require_whole(shp: Dataset) -> None:
    """GDAL reads a cut Shapefile without complaint, dropping rows or shapes."""
    counts = {}
    for suffix, part in _parts(shp).items():
        with part.open("rb") as file:
            header = file.read(28).ljust(28, b"\xff")
        rows, header_bytes, row_bytes = struct.unpack_from("<IHH", header, 4)
        [words] = struct.unpack_from(">I", header, 24)
        if size_of(part) < (header_bytes + rows * row_bytes if suffix == ".dbf" else 2 * words):
            raise InputError(
                f"{part} cannot be read: it is shorter than its header says. Copy it again."
            )
        counts[suffix] = (
            rows if suffix == ".dbf" else (2 * words - _SHX_HEADER_BYTES) // _SHX_ROW_BYTES
        )
    for suffix, content in ((".dbf", "attributes"), (".shx", "index")):
        if suffix not in counts:
            raise InputError(
                f"{shp} has no {suffix} file beside it, which holds its {content}. Copy that too."
            )
    if counts[".dbf"] != counts[".shx"]:
        raise InputError(
            f"{shp} has {counts['.shx']:,} shapes but its .dbf has {counts['.dbf']:,} records, so "
            "they cannot be paired. Copy or export all its files again."
        )


def with_exact_fields(shp: Dataset, batches: Batches) -> Batches:
    """Replace dates and long numbers with their text in the .dbf. Column 0 numbers the records."""
    with _parts(shp)[".dbf"].open("rb") as file:
        header_bytes, row_bytes = struct.unpack_from("<HH", file.read(_DBF_FIELD_BYTES), 8)
        fields = list(_inexact_fields(file.read(header_bytes - _DBF_FIELD_BYTES)))
        for batch in batches:
            if not fields:
                yield batch
                continue
            numbers = batch[0].to_numpy()
            first, last = (int(numbers[0]), int(numbers[-1])) if len(batch) else (0, -1)
            file.seek(header_bytes + first * row_bytes)
            records = np.frombuffer(file.read((last + 1 - first) * row_bytes), np.uint8)
            exact = batch
            for at, span, declared in fields:
                cells = records.reshape(-1, row_bytes)[numbers - first, span]
                field = pa.field(batch.schema.names[at], pa.string(), metadata={DECLARED: declared})
                exact = exact.set_column(at, field, _texts(cells, declared))
            yield exact


def _inexact_fields(descriptors: bytes) -> Iterator[tuple[int, slice, str]]:
    """Yield each field's column, its place in a record and its type."""
    start, whole = 1, len(descriptors) - len(descriptors) % _DBF_FIELD_BYTES
    layouts = struct.iter_unpack("<c10xc4xBB14x", descriptors[:whole])
    for at, (initial, kind, width, decimals) in enumerate(layouts, 1):
        if initial == b"\r":
            return
        if kind == b"D" or (kind == b"N" and width > _WIDEST_INTEGER and not decimals):
            yield at, slice(start, start + width), "Date" if kind == b"D" else "Integer64"
        start += width


def _texts(cells: np.ndarray, declared: str) -> pa.Array:
    padded = np.ascontiguousarray(cells).view(f"S{cells.shape[1]}").ravel()
    texts = pc.ascii_trim_whitespace(pa.array(padded, pa.binary()).cast(pa.string()))
    nothing = pc.match_substring_regex(texts, r"^0*$" if declared == "Date" else r"^\**$")
    if declared == "Date":
        texts = pc.replace_substring_regex(texts, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
        texts = pc.replace_substring_regex(texts, r"^(\d\d)/(\d\d)/(\d{4})$", r"\3-\1-\2")
    return pc.if_else(nothing, None, texts)
