"""What a Parquet footer's statistics say about each row group."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from sparkgeo.arrays import Floats
from sparkgeo.schema.derived import BOX_SIDES

_ANYWHERE = (-np.inf, -np.inf, np.inf, np.inf)


def leaf_chunks(footer: pq.FileMetaData, leaves: Sequence[str]) -> list[list[Any]] | None:
    """Return each row group's metadata for these dotted leaf columns, if the file has them."""
    paths = [column.path for column in footer.schema]
    if any(paths.count(leaf) != 1 for leaf in leaves):
        return None
    numbers = [paths.index(leaf) for leaf in leaves]
    groups = (footer.row_group(number) for number in range(footer.num_row_groups))
    return [[group.column(number) for number in numbers] for group in groups]


def group_bounds(footer: pq.FileMetaData, leaf: str) -> list[tuple[Any, Any]]:
    """Return the least and greatest value of each row group, or None for both."""
    bounds: list[tuple[Any, Any]] = [(None, None)] * footer.num_row_groups
    for at, [chunk] in enumerate(leaf_chunks(footer, [leaf]) or []):
        if (found := chunk.statistics) and found.has_min_max:
            # Old writers let NaN in, which spoils both.
            if found.min == found.min and found.max == found.max:
                bounds[at] = found.min, found.max
    return bounds


def group_boxes(footer: pq.FileMetaData, leaves: Sequence[str]) -> Floats:
    """`leaves` are the four sides of a covering, or one GEOMETRY column."""
    boxes = np.tile(_ANYWHERE, (footer.num_row_groups, 1))
    for box, chunks in zip(boxes, leaf_chunks(footer, leaves) or [], strict=False):
        if len(chunks) == 1:
            native = getattr(chunks[0], "geo_statistics", None)
            sides = np.array([getattr(native, side, None) for side in BOX_SIDES], float)
        else:
            found = [chunk.statistics for chunk in chunks]
            if not all(each and each.has_min_max for each in found):
                continue
            # Another writer may leave a geometry's box null. A point's x and y cannot be.
            if leaves[0] != leaves[2] and _lacks_boxes(footer, found):
                continue
            sides = np.array([found[0].min, found[1].min, found[2].max, found[3].max], float)
        # West beyond east means across the antimeridian.
        if sides[0] <= sides[2] and sides[1] <= sides[3]:
            box[:] = sides
    return boxes


def _lacks_boxes(footer: pq.FileMetaData, statistics: list[Any]) -> bool:
    ours = b"sparkgeo" in (footer.metadata or {})
    return not ours and any(each.null_count != 0 for each in statistics)
