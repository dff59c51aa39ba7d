"""Which side to index, and whether it can be broadcast."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from sparkgeo.partition.sampling import ROW_OVERHEAD

# Streaming a point is far cheaper than streaming a polygon, so points are indexed only when
# they are this many times smaller.
_POINT_PENALTY = 20
# Polygons under this size are indexed without a look at the points that they meet.
_SMALL = 64 << 20
_FIRST_LOOK_ROWS = 50_000


@dataclass(frozen=True)
class Size:
    """A side's size, or a lower bound on it if not `complete`."""

    rows: int
    bytes: int
    geometry_bytes: int
    points: bool
    complete: bool = True
    # The rows, if measuring them has brought them to the driver.
    table: pa.Table | None = field(default=None, compare=False)

    @property
    def indexed_bytes(self) -> int:
        return self.bytes + ROW_OVERHEAD * self.rows

    @property
    def cost(self) -> int:
        return self.indexed_bytes * (_POINT_PENALTY if self.points else 1)

    def __str__(self) -> str:
        holds = "points" if self.points else "shapes"
        return (
            f"{'' if self.complete else 'over '}{self.rows:,} {holds}, {self.bytes / 1e6:,.1f} MB"
        )


class Candidate(NamedTuple):
    """`measure` looks at no more than so many rows. `points` is what is known without a look."""

    measure: Callable[[int | None], Size]
    limit: int
    points: bool | None


class Choice(NamedTuple):
    side: str
    fits: bool
    sizes: dict[str, Size]


def choose_indexed_side(candidates: Mapping[str, Candidate]) -> Choice:
    """Pick the cheapest side that fits its limit, or else the cheapest. Ties go to the first."""
    sizes: dict[str, Size] = {}

    def fits(side: str) -> bool:
        return sizes[side].indexed_bytes <= candidates[side].limit

    def cost(side: str) -> tuple[bool, int]:
        return not fits(side), sizes[side].cost

    looked_again = set()
    for side in sorted(candidates, key=lambda side: candidates[side].points is True):
        rows = _FIRST_LOOK_ROWS
        if sizes and not any(map(fits, sizes)):  # it is this one or none, so a first look is wasted
            rows = max(rows, candidates[side].limit // ROW_OVERHEAD + 1)
            looked_again.add(side)
        size = sizes[side] = candidates[side].measure(rows)
        if size.complete and not size.points and size.indexed_bytes <= _SMALL and fits(side):
            # Only a side that is known to hold shapes too is worth measuring against this one.
            if all(other in sizes or c.points is not False for other, c in candidates.items()):
                break
    while not sizes[best := min(sizes, key=cost)].complete and fits(best):
        # Past this it would not fit, or would cost more than a side that does.
        rivals = (s.cost for side, s in sizes.items() if s.complete and fits(side))
        penalty = _POINT_PENALTY if sizes[best].points else 1
        most = min([candidates[best].limit, *(rival // penalty for rival in rivals)])
        # Tasks stop at their own share, so rows that lie unevenly may need a full count.
        most_rows = None if best in looked_again else most // ROW_OVERHEAD + 1
        sizes[best] = candidates[best].measure(most_rows)
        looked_again.add(best)
    return Choice(best, fits(best), sizes)


def cheaper_side(sizes: Mapping[str, Size]) -> str:
    return min(sizes, key=lambda side: sizes[side].cost)


def describe_sizes(sizes: Mapping[str, Size]) -> str:
    return "; ".join(f"{side}: {size}" for side, size in sorted(sizes.items()))
