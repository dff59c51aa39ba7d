"""One pass over a table before it is written: its size, its types and a sample of its places."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Integers
from sparkgeo.batches import Batches, assemble, total_row_sizes
from sparkgeo.geometry.layer import box_sides
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.geometry.wkb_types import types_in
from sparkgeo.partition.folders import folders_of

# A sampled row stands for `bytes`. Each task adds one row that has only `rows` and `types`.
SURVEY = pa.schema(
    {
        **dict.fromkeys(("x", "y", "width", "bytes"), pa.float64()),
        "folder": pa.int64(),
        "rows": pa.int64(),
        "types": pa.list_(pa.int64()),
    }
)

# A task keeps one to two times this many, which sizes a file to about 3%.
_SAMPLE_ROWS = 4000
_DERIVED_BYTES = 40


def folder_hashes(batch: pa.RecordBatch, columns: Mapping[str, str]) -> Integers:
    codes, folders = folders_of(batch, columns)
    return np.array([zlib.crc32(folder.encode()) for folder in folders], np.int64)[codes]


@dataclass(frozen=True)
class SurveyRows:
    """`size` names a column of row sizes, where the batches lack some of the table's columns."""

    geometry: str | None
    reader: GeometryReader
    folders: Mapping[str, str]
    size: str | None = None

    def __call__(self, batches: Batches) -> Batches:
        random, step, rows = np.random.default_rng(0), 1.0, 0
        types: set[int] = set()
        sample = SURVEY.empty_table().append_column("priority", pa.array([], pa.float64()))
        for batch in batches:
            rows += len(batch)
            wkb = self._wkb(batch)
            types |= types_in(wkb)
            sizes = _DERIVED_BYTES + (
                batch[self.size].to_numpy()
                if self.size
                else total_row_sizes(batch.columns, len(batch))
            )
            # Priority sampling: the rows above a rising bar are a sample in proportion to size.
            priorities = sizes / (1 - random.random(len(batch)))
            drawn = np.flatnonzero(priorities > step)
            found = self._describe(batch.take(drawn), wkb.take(drawn), sizes[drawn])
            found = found.append_column("priority", pa.array(priorities[drawn]))
            sample = pa.concat_tables([sample, pa.table(found)])
            if len(sample) > 2 * _SAMPLE_ROWS:
                priorities = sample["priority"].to_numpy()
                step = float(np.partition(priorities, -_SAMPLE_ROWS)[-_SAMPLE_ROWS])
                sample = sample.filter(priorities > step).combine_chunks()
        stands_for = pa.array(np.maximum(sample["bytes"].to_numpy(), step))
        sample = sample.set_column(SURVEY.get_field_index("bytes"), "bytes", stands_for)
        yield from sample.select(SURVEY.names).combine_chunks().to_batches()
        yield pa.RecordBatch.from_pylist([{"rows": rows, "types": sorted(types)}], SURVEY)

    def _wkb(self, batch: pa.RecordBatch) -> pa.Array:
        if self.geometry is None:
            return pa.nulls(len(batch), pa.binary())
        return self.reader.to_iso_wkb(batch[self.geometry])

    def _describe(self, batch: pa.RecordBatch, wkb: pa.Array, sizes: Integers) -> pa.RecordBatch:
        west, south, east, north = box_sides(GeometryReader(self.reader.label).decode(wkb))
        columns = {
            "x": west / 2 + east / 2,
            "y": south / 2 + north / 2,
            "width": np.maximum(east - west, north - south),
            "bytes": sizes.astype(float),
            "folder": folder_hashes(batch, self.folders),
        }
        return assemble(SURVEY, len(batch), {name: pa.array(c) for name, c in columns.items()})
