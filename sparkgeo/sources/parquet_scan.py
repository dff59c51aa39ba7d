"""Parquet files as a source: their row groups, and what the footers say of each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
from pyspark.sql import types as T

from sparkgeo.arrays import Flags, Floats, Integers
from sparkgeo.expr.kernels import as_array
from sparkgeo.expr.statistics import is_disputed, may_fail, may_hold
from sparkgeo.expr.tree import Call, Column, Expr, references, stored_path
from sparkgeo.partition.folders import folder_values
from sparkgeo.schema.types import arrow_type
from sparkgeo.sources.base import Source
from sparkgeo.sources.row_groups import (
    MASK,
    POSITION,
    Convert,
    Logged,
    ParquetFile,
    RowGroup,
    RowGroupReader,
    leaf_count,
)
from sparkgeo.sources.statistics import group_bounds, group_boxes

# A Python task costs about 20 ms to start, and reads this much in about 0.5 s.
_BYTES_PER_TASK = 512 << 20


@dataclass(frozen=True, eq=False)
class ParquetScan(Source):
    """A pinned list of files. `readable` columns come out as Spark would give them.

    `coverings` has the four leaf columns that bound each geometry column. `listed` are the folders
    that were read whole, and any files that were left unopened.
    """

    filesystem: pyarrow.fs.FileSystem
    footers: dict[ParquetFile, pq.FileMetaData]
    readable: frozenset[str]
    coverings: Mapping[str, Sequence[str]]
    convert: Convert
    folder_columns: frozenset[str] = frozenset()
    spark_reads: bool = True
    is_table: bool = False
    listed: frozenset[str] = frozenset()
    kept: frozenset[RowGroup] | None = None
    masks: Mapping[ParquetFile, Integers] = field(default_factory=dict)
    masked_by: str = ""
    # For a Delta or Iceberg table, by path: what its log says, and each field's dotted path there.
    logged: Mapping[str, Logged] = field(default_factory=dict)
    stored_paths: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # The files whose boxes may be stale, as another engine wrote them.
    unvouched: frozenset[str] = frozenset()
    # What has been worked out from each footer, shared by every narrowed copy.
    known: dict[Any, dict[ParquetFile, Any]] = field(default_factory=dict)

    def __str__(self) -> str:
        every = sum(footer.num_row_groups for footer in self.footers.values())
        files = len({group.file for group in self.groups})
        mask = f", masked by Spark for {self.masked_by}" if self.masked_by else ""
        return f"{self.parts:,} of {every:,} row groups in {files:,} Parquet files{mask}"

    @property
    def parts(self) -> int:
        return len(self.groups)

    @property
    def rows(self) -> int:
        return sum(group.rows for group in self.groups)

    @cached_property
    def files(self) -> frozenset[str]:
        return self.listed | {file.path for file in self.footers}

    @cached_property
    def groups(self) -> list[RowGroup]:
        every = (
            group
            for groups in self._of_each_file("rows", self._groups_of).values()
            for group in groups
        )
        return [g for g in every if g.rows and (self.kept is None or g in self.kept)]

    def _groups_of(self, file: ParquetFile, footer: pq.FileMetaData) -> list[RowGroup]:
        counts = np.array([footer.row_group(n).num_rows for n in range(footer.num_row_groups)], int)
        starts = np.append(0, np.cumsum(counts))
        if file.path in self.logged:
            counts -= np.diff(np.searchsorted(self.logged[file.path].deleted, starts))
        groups = zip(counts.tolist(), starts.tolist(), strict=False)
        return [RowGroup(file, number, *group) for number, group in enumerate(groups)]

    def _stored(self, file: ParquetFile, path: str) -> str:
        """Return a field's dotted path in a file, or nothing if the file lacks it."""
        return self.stored_paths[file.path].get(path, "") if self.stored_paths else path

    def _of_each_file(self, key: Any, find: Callable[..., Any]) -> dict[ParquetFile, Any]:
        if key not in self.known:
            self.known[key] = {file: find(file, footer) for file, footer in self.footers.items()}
        return self.known[key]

    def _of_each_group(self, key: Any, find: Callable[..., Any]) -> list[Any]:
        found = self._of_each_file(key, find)
        return [found[group.file][group.number] for group in self.groups]

    def only(self, wanted: Flags) -> "ParquetScan":
        return replace(self, kept=frozenset(compress(self.groups, wanted)))

    def where(self, conditions: Sequence[Expr]) -> "ParquetScan":
        wanted = np.ones(self.parts, bool)
        for condition in conditions:
            columns = {
                part.name: part.type for part in condition.walk() if isinstance(part, Column)
            }
            if columns and self.folder_columns.issuperset(columns):
                values = {name: self._folder_values(name, kind) for name, kind in columns.items()}
                met = condition.evaluate(pa.record_batch(values))
            else:
                met = may_hold(condition, self.statistics)
            verdicts = as_array(met, self.parts, pa.bool_())
            wanted &= verdicts.fill_null(True).to_numpy(zero_copy_only=False)
        return self if wanted.all() else self.only(wanted)

    def masked(self, masks: Mapping[ParquetFile, Integers], by: str) -> "ParquetScan":
        """`masks` has a bit for each row, in words of 64, of the files that have any rows left."""

        def has_rows(group: RowGroup) -> bool:
            words = slice(group.start // 64, (group.start + group.rows) // 64 + 1)
            return group.file in masks and bool(masks[group.file][words].any())

        left = self.only(np.array(list(map(has_rows, self.groups)), bool))
        return replace(left, masks=masks, masked_by=by)

    def statistics(
        self, path: tuple[str, ...], kind: T.DataType
    ) -> tuple[pa.Array, pa.Array] | None:
        if path[0] in self.folder_columns:
            return (self._folder_values(path[0], kind),) * 2
        try:
            found = self._of_each_group(
                path, lambda file, footer: group_bounds(footer, self._stored(file, ".".join(path)))
            )
            low, high = (pa.array([each[at] for each in found], arrow_type(kind)) for at in (0, 1))
        except (ValueError, OverflowError, pa.ArrowException):  # cut text, or a far date
            return None
        return low, high

    def _folder_values(self, name: str, kind: T.DataType) -> pa.Array:
        if self.logged:
            values = [self.logged[group.file.path].constants[name] for group in self.groups]
            return pa.array(values).cast(arrow_type(kind))
        texts = [folder_values(group.file.path).get(name) for group in self.groups]
        return pa.array(texts, pa.string()).cast(arrow_type(kind))

    def obstacle(self, expr: Expr) -> str | None:
        for name in references([expr]):
            if name not in self.readable and name not in (POSITION, MASK):
                return f"the stored column {name}, which PyArrow would not read as Spark does"
        if self.spark_reads and is_disputed(expr, self.statistics):
            return f"{expr}, where Spark's reader has its own view of NaN and -0.0"
        return (
            f"{expr}, which may overflow or divide by zero"
            if may_fail(expr, self.statistics)
            else None
        )

    def boxes(self, geometry: Expr) -> Floats | None:
        """Return each row group's box from its statistics, boundless where they fall short."""
        leaves = self.coverings.get(".".join(stored_path(geometry) or ()))
        if isinstance(geometry, Call) and geometry.function == "struct":
            axes = [a.args[0] if getattr(a, "function", "") == "cast" else a for a in geometry.args]
            paths = [stored_path(axis) for axis in axes[:2]]
            leaves = [".".join(path) for path in paths if path] * 2 if all(paths) else None
        if not leaves or self.folder_columns.intersection(leaves):
            return None
        is_covering = leaves[0] not in leaves[1:] and len(leaves) > 1

        def of_file(file: ParquetFile, footer: pq.FileMetaData) -> Floats:
            is_stale = is_covering and file.path in self.unvouched
            return group_boxes(footer, ["" if is_stale else self._stored(file, n) for n in leaves])

        found = self._of_each_group(("box", *leaves), of_file)
        return np.array(found).reshape(-1, 4)

    def reader(self, schema: pa.Schema) -> RowGroupReader:
        masks = self.masks if MASK in schema.names else {}
        return RowGroupReader(
            self.filesystem,
            self.groups,
            schema,
            self.folder_columns,
            self.convert,
            masks,
            self.logged,
        )

    def size(self, names: Sequence[str]) -> int:
        return int(self._sizes(names).sum())

    def split(self, names: Sequence[str], cores: int) -> list[range]:
        """Share the row groups, in order, among whole waves of tasks."""
        sizes = self._sizes(names)
        tasks = cores * np.ceil(sizes.sum() / (_BYTES_PER_TASK * cores))
        task_of = (np.cumsum(sizes) - sizes / 2) * tasks // max(sizes.sum(), 1)
        starts = np.flatnonzero(np.diff(task_of, prepend=-1)).tolist()
        return [range(*bounds) for bounds in pairwise([*starts, len(sizes)])]

    def _sizes(self, names: Sequence[str]) -> Integers:
        found = zip(
            self.groups,
            self._of_each_group("sizes", lambda _, footer: _column_sizes(footer)),
            strict=True,
        )
        sizes = (sum(s.get(self._stored(g.file, n), 8 * g.rows) for n in names) for g, s in found)
        return np.fromiter(sizes, np.int64)


def _column_sizes(footer: pq.FileMetaData) -> list[dict[str, int]]:
    owners = [f.name for f in footer.schema.to_arrow_schema() for _ in range(leaf_count(f.type))]
    found = []
    for group in map(footer.row_group, range(footer.num_row_groups)):
        found.append(sizes := dict.fromkeys(owners, 0))
        for leaf, name in enumerate(owners):
            sizes[name] += max(group.column(leaf).total_uncompressed_size, 8 * group.num_rows)
    return found
