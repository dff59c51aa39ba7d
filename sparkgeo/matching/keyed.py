"""Candidates by place, equal keys and a range at once, so that none of them only filters."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Floats, Integers
from sparkgeo.kernels.span_tree import ENDLESS, SpanTree, build_span_tree, search_spans, with_spans
from sparkgeo.matching.columns import Columns
from sparkgeo.matching.groups import Groups
from sparkgeo.matching.pairs import Pairs

_PAIRS_PER_CHUNK = 1 << 18


def spans_of(rows: pa.RecordBatch, columns: Columns) -> tuple[Floats, Floats]:
    if columns.span is None:
        return np.full(len(rows), -ENDLESS), np.full(len(rows), ENDLESS)
    low, high = columns.span(rows)
    return low.clip(-ENDLESS, ENDLESS), high.clip(-ENDLESS, ENDLESS)


@dataclass(frozen=True)
class KeyedIndex:
    tree: SpanTree
    groups: Groups
    rows: int
    # Whether a row has several boxes, as at the antimeridian.
    has_copies: bool

    @classmethod
    def build(
        cls,
        boxes: Floats,
        owners: Integers,
        rows: pa.RecordBatch,
        columns: Columns,
        reach: float = 0,
    ) -> "KeyedIndex":
        """`boxes` cover the rows `owners`. `reach` is about how wide a probe's box will be."""
        groups = Groups.of([rows[key] for key in columns.keys], len(rows))
        solid, owners = _solid(boxes, owners, groups.codes, rows, columns)
        size = reach, columns.span.width if columns.span else 0.0
        return cls(
            build_span_tree(solid, owners, groups.codes[owners], groups.count, size),
            groups,
            len(rows),
            bool((np.diff(owners) <= 0).any()),
        )

    def candidates(
        self, boxes: Floats, owners: Integers, batch: pa.RecordBatch, columns: Columns
    ) -> Iterator[tuple[int, int, Pairs]]:
        """Yield consecutive runs of probe rows, each with distinct pairs in order of row."""
        codes = self.groups.find([batch[key] for key in columns.keys], len(batch))
        if (np.diff(owners) < 0).any():
            order = np.argsort(owners, kind="stable")
            boxes, owners = boxes[order], owners[order]
        solid, owners = _solid(boxes, owners, codes, batch, columns)
        has_copies = not np.diff(owners).all() or self.has_copies
        found, groups = Pairs.empty(_PAIRS_PER_CHUNK + 3 * len(self.tree.item) + 1), codes[owners]
        at = start = 0
        while start < len(batch):
            at, count = search_spans(self.tree, solid, owners, groups, at, _PAIRS_PER_CHUNK, *found)
            stop = int(owners[at]) if at < len(owners) else len(batch)
            pairs = found.keep(slice(count))
            yield start, stop, pairs.distinct(self.rows) if has_copies else pairs
            start = stop


def _solid(
    boxes: Floats, owners: Integers, codes: Integers, rows: pa.RecordBatch, columns: Columns
) -> tuple[Floats, Integers]:
    """Return the boxes, with their ranges, of the rows that can match at all."""
    low, high = (end[owners] for end in spans_of(rows, columns))
    solid = with_spans(boxes.clip(-ENDLESS, ENDLESS), low, high)
    kept = (codes[owners] >= 0) & ~np.isnan(low) & (boxes[:, 0] <= boxes[:, 2])
    return (solid, owners) if kept.all() else (solid[kept], owners[kept])
