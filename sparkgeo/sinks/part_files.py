"""What a task does to write its rows as GeoParquet part files."""

import math
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs
import pyarrow.parquet as pq

from sparkgeo.arrays import Integers
from sparkgeo.batches import Batches, bounded_slices, total_row_sizes
from sparkgeo.errors import InputError, blaming_the_store
from sparkgeo.geometry.native import Native
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.geometry.wkb_types import base_names, types_in
from sparkgeo.operators.derive import Derive, require_unchanged, rounded_outward
from sparkgeo.schema.derived import BOX_SIDES
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.sources.geo_metadata import geo_json
from sparkgeo.sources.location import Location
from sparkgeo.sources.table_format import TableFormat

# A new file's path for now, and its name in the table.
WRITTEN = pa.schema({"staged": pa.string(), "name": pa.string(), "rows": pa.int64()})
# Holds the columns of a table that has no rows.
EMPTY_PART = "part-empty"

_ROW_GROUP_BYTES = 32 << 20
_MOST_FILE_BYTES = 1 << 30
_ROWS_TO_JUDGE_DICTIONARY = 8192


@dataclass(frozen=True)
class PartWriter:
    """`columns` maps the batches' names to the files'. `geo_types` and `readers` use the files'."""

    filesystem: pyarrow.fs.FileSystem
    folder: str
    format: TableFormat
    columns: Mapping[str, str]
    types: pa.Schema
    geo_types: Mapping[str, GeometryType]
    readers: Mapping[str, GeometryReader]
    derive: Derive | None
    claimed: Mapping[str, str]
    native: Native | None
    rows_per_group: int
    write_id: str | None = None

    @cached_property
    def primary(self) -> str | None:
        return max(self.geo_types, key=lambda name: self.geo_types[name].active, default=None)

    @cached_property
    def schema(self) -> pa.Schema:
        types = {name: self.types.field(column).type for column, name in self.columns.items()}
        types |= dict.fromkeys(self.geo_types, pa.binary())
        if self.native and self.primary:
            types[self.primary] = self.native.arrow_type
        return pa.schema([*pa.schema(types), *(self.derive.schema if self.derive else [])])

    def as_they_come(self, task: int, batches: Batches) -> Batches:
        """Yield WRITTEN."""
        batches = filter(len, batches)
        for first in batches:
            groups = self._gathered(chain([first], batches))
            yield self._write_file(f"part-{task:05}", groups)

    def in_order(self, task: int, runs: Iterator[tuple[str, pa.RecordBatch, Integers]]) -> Batches:
        """Yield WRITTEN, for runs of a folder, some rows and the order to take them in."""
        for folder, rows, order in runs:
            yield self._write_file(f"{folder}part-{task:05}", self._even_groups(rows, order))

    def empty(self) -> pa.RecordBatch:
        return self._write_file(EMPTY_PART, iter([]))

    def _gathered(self, batches: Batches) -> Iterator[list[pa.RecordBatch]]:
        """Yield the row groups of one file, leaving any further batches unread."""
        pending, size, written = [], 0, 0
        for batch in batches:
            pending.append(batch)
            size += batch.nbytes
            if size >= _ROW_GROUP_BYTES:
                yield pending
                pending, size, written = [], 0, written + size
                if written >= _MOST_FILE_BYTES:
                    return
        if pending:
            yield pending

    def _even_groups(self, rows: pa.RecordBatch, order: Integers) -> Iterator[list[pa.RecordBatch]]:
        for share in np.array_split(order, math.ceil(len(order) / self.rows_per_group)):
            group = rows.take(share)
            if group.nbytes <= _ROW_GROUP_BYTES:
                yield [group]
            else:
                sizes = total_row_sizes(group.columns, len(group))
                yield from ([group[part]] for part in bounded_slices(sizes))

    def _write_file(self, stem: str, groups: Iterator[list[pa.RecordBatch]]) -> pa.RecordBatch:
        # Each attempt has its own name, and only those that Spark reports are committed.
        token, seen = uuid.uuid4().hex[:16], _Seen()
        tables = (pa.Table.from_batches([self._encode(b, seen) for b in g]) for g in groups)
        first = next(tables, self.schema.empty_table())
        name = f"{stem}-{self.write_id or ''}{token}.parquet"
        path = f"{self.folder}/{name if self.write_id else token}"
        if self.write_id:
            Location(self.filesystem, path, "").make_folder(path.rpartition("/")[0])
        with (
            blaming_the_store(f"write in {self.folder}"),
            self.filesystem.open_output_stream(path) as sink,
            pq.ParquetWriter(sink, self.schema, **self._options(first)) as writer,
        ):
            for table in filter(len, chain([first], tables)):
                writer.write_table(table, row_group_size=len(table))
                seen.rows += len(table)
            crs = self.geo_types[self.primary].crs if self.primary else None
            keys = {"sparkgeo": self.format.to_json(crs, sink.tell())}
            if self.geo_types:
                extent = seen.extent.tolist() if np.isfinite(seen.extent).all() else None
                keys["geo"] = geo_json(self.geo_types, seen.types, self.format.box, extent)
            writer.add_key_value_metadata(keys)
        return pa.record_batch([[path], [name], [seen.rows]], WRITTEN)

    def _encode(self, batch: pa.RecordBatch, seen: "_Seen") -> pa.RecordBatch:
        arrays = {name: batch[column] for column, name in self.columns.items()}
        for name, reader in self.readers.items():
            arrays[name] = reader.to_stored(arrays[name])
            seen.types.setdefault(name, set()).update(types_in(arrays[name]))
        if not (self.derive and self.primary):
            return pa.RecordBatch.from_arrays(list(arrays.values()), schema=self.schema)
        derived = self.derive(arrays[self.primary])
        require_unchanged(batch, self.claimed, self.derive, derived)
        seen.add_boxes(derived[0])
        is_users = self.derive.box_name in self.claimed.values()
        if not is_users and base_names(seen.types[self.primary]) == {"Point"}:
            derived[0] = rounded_outward(derived[0])
        if self.native:
            types = seen.types[self.primary] | {self.native.wkb_type}
            if Native.holding(types, self.readers[self.primary].label) != self.native:
                raise InputError(
                    f"the table holds only GeoArrow {self.native.layout}s, and these rows do not "
                    'fit that. Write it anew with encoding="wkb".'
                )
            arrays[self.primary] = self.native.encode(arrays[self.primary])
            seen.types[self.primary] = {self.native.wkb_type}
        return pa.RecordBatch.from_arrays([*arrays.values(), *derived], schema=self.schema)

    def _options(self, first: pa.Table) -> dict[str, object]:
        """Dictionaries only where values repeat, and no statistics on WKB: both are slow."""
        head, sink = first[:_ROWS_TO_JUDGE_DICTIONARY], pa.BufferOutputStream()
        flat = (
            f for f in self.schema if not (pa.types.is_nested(f.type) or f.name in self.geo_types)
        )
        repeating = [f.name for f in flat if 2 * len(pc.unique(head[f.name])) <= len(head)]
        pq.write_metadata(self.schema, sink)
        leaves = [
            column.path for column in pq.read_metadata(pa.BufferReader(sink.getvalue())).schema
        ]
        sides = (f"{self.derive.box_name}.",) if self.derive else ()
        return {
            "use_dictionary": repeating,
            # Snappy would keep most of the zeros in rounded sides.
            "compression": {
                leaf: "zstd" if leaf.startswith(sides) else "snappy" for leaf in leaves
            },
            "write_statistics": [leaf for leaf in leaves if leaf not in self.geo_types],
            # A stored Arrow schema would hide the keys that are added at the end from PyArrow.
            "store_schema": False,
        }


@dataclass
class _Seen:
    """What a file's footer has to say about the rows in it."""

    rows: int = 0
    types: dict[str, set[int]] = field(default_factory=dict)
    extent: np.ndarray = field(default_factory=lambda: np.full(4, np.nan))

    def add_boxes(self, boxes: pa.StructArray) -> None:
        for at, side in enumerate(BOX_SIDES):
            widen = np.fmin if at < 2 else np.fmax
            self.extent[at] = widen.reduce(boxes.field(side).to_numpy(), initial=self.extent[at])
