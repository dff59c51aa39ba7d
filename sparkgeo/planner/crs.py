"""The rules for two sides whose coordinate systems differ or are unknown."""

import logging
from collections.abc import Callable
from functools import partial

import numpy as np

from sparkgeo.arrays import Integers
from sparkgeo.errors import InputError
from sparkgeo.geometry.crs import LON_LAT, describe, horizontal, same_crs
from sparkgeo.geometry.datums import require_known_shift, require_surface, transformer
from sparkgeo.geometry.layer import Layer
from sparkgeo.geometry.metric import Metric, is_off_globe
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.kernels.shapes import NOTHING, extent

log = logging.getLogger("sparkgeo")

# Adds up a count over all of a side's geometries.
Tally = Callable[[Callable[[Layer], Integers]], Integers]


def require_comparable(left_crs: str | None, right_crs: str | None) -> None:
    if (left_crs is None) != (right_crs is None):
        unknown, known = ("left", right_crs) if left_crs is None else ("right", left_crs)
        raise InputError(
            f"the CRS of the {unknown} side is unknown, while the other side is in "
            f"{describe(known)}. State it with {unknown}_crs=, or with crs= where it is read."
        )
    if left_crs and right_crs:
        require_surface(left_crs)
        require_surface(right_crs)
        if not same_crs(left_crs, right_crs):
            require_known_shift(left_crs, right_crs)


def require_meeting(left_crs: str | None, right_crs: str | None, plane: str | None) -> None:
    """A guess that moves both sides alike does no harm. Any other is refused."""
    if (
        left_crs
        and right_crs
        and plane
        and not same_crs(left_crs, right_crs)
        and horizontal(left_crs).datum != horizontal(right_crs).datum
    ):
        for crs in (left_crs, right_crs):
            if not same_crs(crs, plane):
                require_known_shift(crs, plane)


def check_shared_plane(sides: list[Layer]) -> None:
    """Look for signs that two sides with no stated CRS are not in one plane."""
    a, b = (extent(side.shapes.box) for side in sides)
    both_have_rows = a[0] <= a[2] and b[0] <= b[2]
    if both_have_rows and (a[2] < b[0] or b[2] < a[0] or a[3] < b[1] or b[3] < a[1]):
        log.warning(
            "Neither side has a CRS, and the extents of the rows seen so far do not meet: "
            "%s and %s. If they are in different systems, pass left_crs= and right_crs=.",
            a,
            b,
        )


def describe_meeting(left_crs: str | None, right_crs: str | None, plane: str | None) -> str:
    if left_crs is None:
        return "both sides are taken to be in one plane"
    sides = {"left": left_crs, "right": right_crs}
    moved = [
        f"the {name} side from {describe(crs)}"
        for name, crs in sides.items()
        if not same_crs(crs, plane)
    ]
    if not moved:
        return f"both sides are in {describe(plane)}"
    return f"transforming {' and '.join(moved)} to {describe(plane)} for the test"


def require_measurable(metric: Metric, left_crs: str | None, right_crs: str | None) -> None:
    if metric.on_ground and None in (left_crs, right_crs):
        raise InputError(
            f"unit={metric.unit!r} is distance on the ground, and the CRS is unknown. State it "
            'with crs= in sg.read or sg.with_geometry, or use unit="crs".'
        )
    if metric.on_ground:
        for crs in (left_crs, right_crs):
            transformer(crs or LON_LAT, LON_LAT)
    elif not same_crs(left_crs, right_crs):
        raise InputError(
            f'unit="crs" could mean {describe(left_crs)} or {describe(right_crs)}, as the two '
            'sides differ. Use unit="m".'
        )


def count_misplaced(layer: Layer, turn: float) -> Integers:
    """Count the lon/lat rows, those out of range, and those that would fit with x and y swapped."""
    boxes = layer.shapes.box[layer.shapes.kind != NOTHING] * (360 / turn)
    # A box may be drawn generously round the world, or round a pole.
    nearest = np.clip(0, boxes[:, :2], boxes[:, 2:])
    off, off_if_swapped = (is_off_globe(np.tile(xy, 2)) for xy in (nearest, nearest[:, ::-1]))
    return np.array([len(boxes), off.sum(), (off & ~off_if_swapped).sum()])


def misplacement(rows: int, off: int, swapped: int) -> str | None:
    """Return what is plainly wrong with a side that has these counts."""
    if 2 * swapped > rows:
        return (
            "has latitudes beyond 90 degrees in most rows, so its latitude is plainly longitude. "
            "Swap x and y: x is always the longitude."
        )
    if off > 0.9 * rows:
        return (
            "is said to be lon/lat, but its coordinates are out of range. State its true CRS, with "
            "crs= where it is read or in sg.with_geometry."
        )
    return None


def require_lon_lat(reader: GeometryReader, first: Callable[[], Layer], tally: Tally) -> None:
    """A sorted table may begin with its strays, so only a count of every row can refuse it."""
    count = partial(count_misplaced, turn=reader.turn)
    if reader.turn and misplacement(*count(first())) and (problem := misplacement(*tally(count))):
        raise InputError(f"{reader.label} {problem}")
