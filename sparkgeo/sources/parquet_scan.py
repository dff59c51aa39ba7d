"""Reading Parquet row groups with PyArrow, on the driver or inside a task."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress, groupby, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs
import pyarrow.parquet as pq

from sparkgeo.arrays import Flags, Floats, Integers
from sparkgeo.batches import BATCH_BYTES, Batches
from sparkgeo.errors import InputError, StoreError, blaming_the_store, one_line
from sparkgeo.partition.folders import folder_values
from sparkgeo.sources.base import Recipe, follow_recipes, stored_columns
from sparkgeo.sources.statistics import group_boxes

_ROWS_PER_BATCH = 1 << 16
_FIRST_BATCH_ROWS = 64
# A Python task costs about 20 ms to start, and reads this much in about 0.5 s.
_BYTES_PER_TASK = 512 << 20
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


class RowGroup(NamedTuple):
    file: ParquetFile
    number: int
    rows: int


@dataclass(frozen=True)
class RowGroupReader:
    """Reads some columns of a table whose rows are numbered through its row groups in turn."""

    filesystem: pyarrow.fs.FileSystem
    groups: list[RowGroup]
    recipes: Sequence[Recipe]
    schema: pa.Schema
    folder_columns: frozenset[str]
    convert: Convert

    @cached_property
    def first_rows(self) -> Integers:
        return np.cumsum([0, *(group.rows for group in self.groups)])

    def read(self, numbers: range) -> Batches:
        position = int(self.first_rows[numbers.start])
        for file, members in groupby(
            self.groups[numbers.start : numbers.stop], lambda group: group.file
        ):
            try:
                with blaming_the_store(f"read {file.path}"):
                    for batch in self._read_file(file, [group.number for group in members]):
                        yield follow_recipes(batch, self.recipes, self.schema, position)
                        position += len(batch)
            except StoreError:
                raise
            except FileNotFoundError:
                raise InputError(
                    f"{file.path} has changed or gone since sg.read opened it. Read it again."
                ) from None
            except (OSError, pa.ArrowInvalid) as error:
                raise InputError(
                    f"{file.path} is damaged ({one_line(error)}). Restore or remove it."
                ) from None

    def read_contents(self, files: Batches) -> Batches:
        """Read whole files, given as rows of their paths and bytes."""
        for paths, contents in (batch.columns for batch in files):
            for path, content in zip(paths.to_pylist(), contents, strict=True):
                for batch in self._decode(pa.BufferReader(content.as_buffer()), path, None):
                    yield follow_recipes(batch, self.recipes, self.schema)

    def _read_file(self, pinned: ParquetFile, groups: list[int]) -> Batches:
        if ParquetFile.of(self.filesystem.get_file_info(pinned.path)) != pinned:
            raise FileNotFoundError
        with self.filesystem.open_input_file(pinned.path) as stream:
            yield from self._decode(stream, pinned.path, groups)

    def _decode(self, stream: pa.NativeFile, path: str, groups: list[int] | None) -> Batches:
        """Yield the stored columns, those that folders give, and nulls for any that it lacks."""
        names, values = stored_columns(self.recipes), folder_values(path)
        kinds = dict(zip(self.recipes, self.schema.types, strict=True))
        # In nanoseconds, Spark's INT96 timestamps would overflow after the year 2262.
        file = pq.ParquetFile(
            stream, pre_buffer=False, buffer_size=1 << 20, coerce_int96_timestamp_unit="us"
        )
        stored = file.schema_arrow.names
        spellings = {name.lower(): name for name in stored} | {name: name for name in stored}
        columns, constants = {}, {}
        for name in names:
            kind, spelling = kinds.get(name, pa.float64()), spellings.get(name)
            if name in self.folder_columns:
                constants[name] = pa.array([values.get(name)], pa.string()).cast(kind)[0]
            elif spelling := spelling or spellings.get(name.lower()):
                columns[name] = spelling
            else:
                constants[name] = pa.scalar(None, kind)
        is_julian = has_julian_dates(file.metadata)
        for group in range(file.num_row_groups) if groups is None else groups:
            for batch in file.iter_batches(
                _FIRST_BATCH_ROWS, [group], list(columns.values()), use_threads=False
            ):
                # A footer understates repeated values, so batches are sized by what comes out.
                fitting = len(batch) * BATCH_BYTES // max(batch.nbytes, 1)
                file.reader.set_batch_size(max(min(fitting, _ROWS_PER_BATCH), 1))
                arrays = {n: self.convert(batch[s], n) for n, s in columns.items()}
                if is_julian and any(map(_is_ancient, arrays.values())):
                    raise InputError(
                        f"{path} has dates before 1582, or times before 1900, in the "
                        "calendar of Spark 2. Read it with spark.read and write it again."
                    )
                arrays |= {n: pa.repeat(value, len(batch)) for n, value in constants.items()}
                yield pa.record_batch(arrays) if arrays else batch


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


@dataclass(frozen=True)
class ParquetScan:
    """Storage for a pinned list of files. `readable` columns come out as Spark would give them.

    `coverings` has the four leaf columns that bound each geometry column. `spark_reads` is false
    where only PyArrow can open the files. `listed` are the folders that were read whole.
    """

    filesystem: pyarrow.fs.FileSystem
    footers: dict[ParquetFile, pq.FileMetaData]
    readable: frozenset[str]
    coverings: Mapping[str, Sequence[str]]
    convert: Convert
    folder_columns: frozenset[str] = frozenset()
    spark_reads: bool = True
    listed: tuple[str, ...] = ()
    kept: frozenset[RowGroup] | None = None

    @property
    def rows(self) -> int:
        return sum(group.rows for group in self.groups)

    @property
    def sources(self) -> set[str]:
        """The files, and with a final slash the folders that were read whole."""
        return {file.path for file in self.footers} | {f"{folder}/" for folder in self.listed}

    @cached_property
    def groups(self) -> list[RowGroup]:
        every = (
            RowGroup(file, number, footer.row_group(number).num_rows)
            for file, footer in self.footers.items()
            for number in range(footer.num_row_groups)
        )
        return [g for g in every if g.rows and (self.kept is None or g in self.kept)]

    def only(self, wanted: Flags) -> "ParquetScan":
        return replace(self, kept=frozenset(compress(self.groups, wanted)))

    def boxes(self, geometry: Recipe) -> Floats | None:
        """Return each row group's box from its statistics, boundless where they fall short."""
        if isinstance(geometry, tuple):
            leaves = [*geometry, *geometry] if self.can_read([geometry]) else None
        else:
            leaves = list(self.coverings.get(geometry, [])) or None
        if leaves is None:
            return None
        found = [group_boxes(footer, leaves) for footer in self.footers.values()]
        by_file = dict(zip(self.footers, found, strict=True))
        return np.array([by_file[g.file][g.number] for g in self.groups]).reshape(-1, 4)

    def can_read(self, recipes: Sequence[Recipe]) -> bool:
        return self.readable.issuperset(stored_columns(recipes))

    def size(self, recipes: Sequence[Recipe]) -> int:
        return int(self._sizes(recipes).sum())

    def reader(self, recipes: Sequence[Recipe], schema: pa.Schema) -> RowGroupReader:
        return RowGroupReader(
            self.filesystem, self.groups, recipes, schema, self.folder_columns, self.convert
        )

    def collect(self, recipes: Sequence[Recipe], schema: pa.Schema, limit: int) -> pa.Table | None:
        reader, size = self.reader(recipes, schema), 0

        def read(number: int) -> list[pa.RecordBatch]:
            nonlocal size
            batches = []
            for batch in reader.read(range(number, number + 1)):
                size += batch.nbytes
                if size > limit:
                    raise MemoryError
                batches.append(batch)
            return batches

        try:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                return pa.Table.from_batches(
                    chain(*pool.map(read, range(len(reader.groups)))), schema
                )
        except MemoryError:
            return None

    def split(self, recipes: Sequence[Recipe], cores: int) -> list[range]:
        """Share the row groups, in order, among whole waves of tasks."""
        sizes = self._sizes(recipes)
        tasks = cores * np.ceil(sizes.sum() / (_BYTES_PER_TASK * cores))
        task_of = (np.cumsum(sizes) - sizes / 2) * tasks // max(sizes.sum(), 1)
        starts = np.flatnonzero(np.diff(task_of, prepend=-1)).tolist()
        return [range(*bounds) for bounds in pairwise([*starts, len(sizes)])]

    def _sizes(self, recipes: Sequence[Recipe]) -> Integers:
        names = stored_columns(recipes)
        return np.array(
            [
                sum(sizes.get(n, 8 * g.rows) for n in names)
                for g, sizes in self._column_sizes.items()
            ],
            np.int64,
        )

    @cached_property
    def _column_sizes(self) -> dict[RowGroup, dict[str, int]]:
        found: dict[RowGroup, dict[str, int]] = {}
        for file, members in groupby(self.groups, lambda group: group.file):
            footer = self.footers[file]
            owners = [
                f.name for f in footer.schema.to_arrow_schema() for _ in range(leaf_count(f.type))
            ]
            for group in members:
                sizes = found[group] = dict.fromkeys(owners, 0)
                columns = footer.row_group(group.number)
                for leaf, name in enumerate(owners):
                    sizes[name] += max(columns.column(leaf).total_uncompressed_size, 8 * group.rows)
        return found


def leaf_count(kind: pa.DataType) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(leaf_count(kind.field(i).type) for i in range(kind.num_fields)) or 1
