"""Where the indexed shapes of a partitioned join lie, so that other points skip the shuffle."""

from dataclasses import dataclass

import numpy as np

from sparkgeo.arrays import Flags, Floats, Integers, frozen
from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.geometry.longitudes import is_past_the_edge, lapped_rows, reach_of
from sparkgeo.kernels.box_filter import mark_set, set_boxes
from sparkgeo.kernels.shapes import NOTHING

# With more rows, gathering the words costs the driver too much, and 32 MB of them fill up.
MOST_ROWS, _MOST_SIDE_BITS = 8_000_000, 11
MOST_BYTES_PER_ROW = 36
_CELLS_ACROSS, _WRITES_PER_ROW = 3, 64


@dataclass(frozen=True)
class RuntimeFilter:
    """A Bloom filter of places: a point that it does not hold is in no shape's box."""

    scale: float
    side_bits: int
    words: Integers

    @classmethod
    def empty(cls, scale: float, rows: int) -> "RuntimeFilter":
        side_bits = min((rows.bit_length() + 1) // 2 + 1, _MOST_SIDE_BITS)
        return cls(scale, side_bits, np.zeros(1 << 2 * side_bits, np.int64))

    @staticmethod
    def scale_for(some: Layer) -> float | None:
        """Return the cells to a unit that suit shapes like these."""
        boxes = _boxes_of(some)
        size = np.median((boxes[:, 2:] - boxes[:, :2]).max(axis=1)) if len(boxes) else 0
        return float(_CELLS_ACROSS / size) if 1e-100 < size < 1e100 else None

    def add(self, shapes: Layer, turn: float) -> bool:
        """Return False if they are too large to be worth it. The filter is then of no use."""
        boxes = reach_of(_boxes_of(shapes), turn)
        if turn and is_past_the_edge(boxes, turn, 0).any():
            boxes = lapped_rows(boxes, turn)[0]
        # A repair may round a vertex outward.
        boxes = boxes + np.abs(boxes) * (2.0**-44 * np.array([-1, -1, 1, 1]))
        most = _WRITES_PER_ROW * len(boxes) + len(self.words) // 16
        return set_boxes(boxes, self.scale, self.side_bits, self.words, most) >= 0

    def to_bytes(self) -> bytes:
        used = np.flatnonzero(self.words)
        return self.words[used].tobytes() + used.astype(np.int32).tobytes()

    def merge(self, other: memoryview) -> None:
        count = len(other) // 12
        used = np.frombuffer(other, np.int32, count, 8 * count)
        self.words[used] |= np.frombuffer(other, np.int64, count)

    def holds(self, points: Points) -> Flags:
        held = np.empty(len(points.x), bool)
        x, y = map(frozen, points)
        mark_set(x, y, self.scale, self.side_bits, frozen(self.words), held)
        return held


def _boxes_of(layer: Layer) -> Floats:
    return layer.shapes.box.compress(layer.shapes.kind != NOTHING, axis=0)
