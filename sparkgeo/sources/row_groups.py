"""Reading Parquet row groups with PyArrow, on the driver or inside a task."""

import mmap
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs
import pyarrow.parquet as pq
from pyspark import TaskContext

from sparkgeo.arrays import Integers
from sparkgeo.batches import BATCH_BYTES, Batches
from sparkgeo.errors import InputError, StoreError, blaming_the_store, one_line
from sparkgeo.partition.folders import folder_values
from sparkgeo.sources.evolution import Found, evolve

# Two columns that any table has: a row's number among those read, and its bit of a row mask.
POSITION, MASK = "sparkgeo_position", "sparkgeo_mask"

_ROWS_PER_BATCH = 1 << 17
_FIRST_BATCH_ROWS = 64
# From these days on, counted from 1970, Spark's old calendar agrees with today's.
_SAME_DATES_FROM, _SAME_TIMES_FROM = -141_427, -25_567

# Gives a stored column, which it is told the name of, in the type in which Spark would hold it.
Convert = Callable[[pa.Array, str], pa.Array]


class ParquetFile(NamedTuple):
    """`size` and `modified` pin the file as it was when its footer was read."""

    path: str
    size: int
    modified: int | None

    @classmethod
    def of(cls, info: pyarrow.fs.FileInfo) -> "ParquetFile":
        return cls(info.path, info.size, info.mtime_ns)


class Logged(NamedTuple):
    """What a table's log says of one of its files.

    `columns` and `constants` go by the table's names. `deleted` are rows' numbers, in order.
    """

    columns: Mapping[str, Found]
    constants: Mapping[str, Any]
    deleted: Integers


class RowGroup(NamedTuple):
    file: ParquetFile
    number: int
    # Less those that a table's log has deleted.
    rows: int
    # The number of its first row in its file.
    start: int


@dataclass(frozen=True)
class RowGroupReader:
    """Reads some columns of a table whose rows are numbered through its row groups in turn."""

    filesystem: pyarrow.fs.FileSystem
    groups: list[RowGroup]
    schema: pa.Schema
    folder_columns: frozenset[str]
    convert: Convert
    masks: Mapping[ParquetFile, Integers] = field(default_factory=dict)
    logged: Mapping[str, Logged] = field(default_factory=dict)

    @cached_property
    def first_rows(self) -> Integers:
        return np.cumsum([0, *(group.rows for group in self.groups)])

    def __call__(self, numbers: range) -> Batches:
        position = int(self.first_rows[numbers.start])
        for file, members in groupby(
            self.groups[numbers.start : numbers.stop], lambda group: group.file
        ):
            try:
                with blaming_the_store(f"read {file.path}"):
                    for batch in self._read_file(file, list(members), position):
                        yield batch
                        position += len(batch)
            except StoreError:
                raise
            except FileNotFoundError:
                raise InputError(
                    f"{file.path} has changed or gone since it was opened. Read it again."
                ) from None
            except (OSError, pa.ArrowInvalid) as error:
                raise InputError(
                    f"{file.path} is damaged ({one_line(error)}). Restore or remove it."
                ) from None

    def read_contents(self, files: Batches) -> Batches:
        """Read whole files, given as rows of their paths and bytes."""
        for paths, contents in (batch.columns for batch in files):
            for path, content in zip(paths.to_pylist(), contents, strict=True):
                file = _opened(pa.BufferReader(content.as_buffer()))
                for group in range(file.num_row_groups):
                    yield from (
                        self._batch(arrays) for _, arrays in self._decode(file, path, group)
                    )

    def _read_file(self, pinned: ParquetFile, groups: list[RowGroup], position: int) -> Batches:
        if ParquetFile.of(self.filesystem.get_file_info(pinned.path)) != pinned:
            raise FileNotFoundError
        pages = _mapped(self.filesystem, pinned.path)
        with (
            pa.BufferReader(pages)
            if pages
            else self.filesystem.open_input_file(pinned.path) as stream
        ):
            file = _opened(stream)
            for group in groups:
                start = group.start
                if pages:
                    pages.madvise(mmap.MADV_DONTNEED)  # or they would count as the worker's memory
                for rows, arrays in self._decode(file, pinned.path, group.number):
                    first, start = start, start + rows
                    if pinned.path in self.logged:
                        rows, arrays = _undeleted(self.logged[pinned.path], first, rows, arrays)
                    if POSITION in self.schema.names:
                        arrays[POSITION] = pa.array(np.arange(position, position + rows))
                    if MASK in self.schema.names:
                        bits = [None, pa.py_buffer(self.masks[pinned])]
                        arrays[MASK] = pa.Array.from_buffers(pa.bool_(), rows, bits, offset=first)
                    if rows:
                        yield self._batch(arrays)
                    position += rows

    def _batch(self, arrays: dict[str, pa.Array]) -> pa.RecordBatch:
        plain = (getattr(arrays[name], "storage", arrays[name]) for name in self.schema.names)
        typed = [array.cast(kind) for array, kind in zip(plain, self.schema.types, strict=True)]
        return pa.RecordBatch.from_arrays(typed, schema=self.schema)

    def _decode(
        self, file: pq.ParquetFile, path: str, group: int
    ) -> Iterator[tuple[int, dict[str, pa.Array]]]:
        """Yield the stored columns, those that folders give, and nulls for any that it lacks."""
        stored, values = file.schema_arrow.names, folder_values(path)
        spellings = {name.lower(): name for name in stored} | {name: name for name in stored}
        columns, constants, logged = {}, {}, self.logged.get(path)
        for name, kind in zip(self.schema.names, self.schema.types, strict=True):
            if logged and name in logged.columns:
                columns[name] = logged.columns[name].stored
            elif logged and name not in (POSITION, MASK):
                constants[name] = pa.array([logged.constants.get(name)]).cast(kind)[0]
            elif name in self.folder_columns:
                constants[name] = pa.array([values.get(name)], pa.string()).cast(kind)[0]
            elif spelling := spellings.get(name) or spellings.get(name.lower()):
                columns[name] = spelling
            elif name not in (POSITION, MASK):
                constants[name] = pa.scalar(None, kind)
        is_julian, wanted = has_julian_dates(file.metadata), list(columns.values())
        for batch in file.iter_batches(_FIRST_BATCH_ROWS, [group], wanted, use_threads=False):
            # A footer understates repeated values, so batches are sized by what comes out.
            fitting = len(batch) * BATCH_BYTES // max(batch.nbytes, 1)
            file.reader.set_batch_size(max(min(fitting, _ROWS_PER_BATCH), 1))
            arrays = {n: self._converted(batch[s], n, logged) for n, s in columns.items()}
            if is_julian and any(map(_is_ancient, arrays.values())):
                raise InputError(
                    f"{path} has dates before 1582, or times before 1900, in the "
                    "calendar of Spark 2. Read it with spark.read and write it again."
                )
            yield len(batch), arrays | {n: pa.repeat(v, len(batch)) for n, v in constants.items()}

    def _converted(self, values: pa.Array, name: str, logged: Logged | None) -> pa.Array:
        if logged is None:
            return self.convert(values, name)
        kind = self.schema.field(name).type
        return evolve(values, logged.columns[name], kind, lambda leaf: self.convert(leaf, name))


def _undeleted(
    logged: Logged, first: int, rows: int, arrays: dict[str, pa.Array]
) -> tuple[int, dict[str, pa.Array]]:
    deleted = logged.deleted[slice(*np.searchsorted(logged.deleted, [first, first + rows]))]
    if not len(deleted):
        return rows, arrays
    kept = np.delete(np.arange(rows), deleted - first)
    return len(kept), {name: values.take(kept) for name, values in arrays.items()}


def _mapped(filesystem: pyarrow.fs.FileSystem, path: str) -> mmap.mmap | None:
    """A task maps a file on its own disk, which reads large values three times as fast.

    Network mounts, whose device number is 0, page in slowly. A file that is cut while it is mapped
    ends the process, so the driver does not risk it.
    """
    if filesystem.type_name != "local" or TaskContext.get() is None:
        return None
    with Path(path).open("rb") as file:
        is_on_disk = os.major(os.fstat(file.fileno()).st_dev) != 0
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_on_disk else None


def _opened(stream: pa.NativeFile) -> pq.ParquetFile:
    buffer = 0 if isinstance(stream, pa.BufferReader) else 1 << 20
    # In nanoseconds, Spark's INT96 timestamps would overflow after the year 2262.
    return pq.ParquetFile(
        stream, pre_buffer=False, buffer_size=buffer, coerce_int96_timestamp_unit="us"
    )


def has_julian_dates(footer: pq.FileMetaData) -> bool:
    """Spark's own reader shifts the dates that its old versions wrote in the Julian calendar."""
    metadata = footer.metadata or {}
    legacy = any(key.startswith(b"org.apache.spark.legacy") for key in metadata)
    return bool(legacy or metadata.get(b"org.apache.spark.version", b"3") < b"3")


def _is_ancient(values: pa.Array) -> bool:
    if pa.types.is_struct(values.type):
        return any(map(_is_ancient, values.flatten()))
    if pa.types.is_nested(values.type):
        return _is_ancient(values.values)
    if not (pa.types.is_date(values.type) or pa.types.is_timestamp(values.type)):
        return False
    first = _SAME_DATES_FROM if pa.types.is_date(values.type) else _SAME_TIMES_FROM
    return bool((pc.min(values.cast(pa.date32()).cast(pa.int32())).as_py() or 0) < first)


def leaf_count(kind: pa.DataType) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(leaf_count(kind.field(i).type) for i in range(kind.num_fields)) or 1
