"""Transformations between CRSs, by a published datum shift wherever there is one."""

import functools
from typing import Any, NamedTuple

from pyproj import Transformer
from pyproj.exceptions import ProjError

from sparkgeo.errors import InputError
from sparkgeo.geometry.crs import LON_LAT, WGS84, describe, horizontal, parse, published


class Transformation(NamedTuple):
    """x is always easting or longitude. `guessed` means that a datum shift is left out."""

    steps: tuple[Transformer, ...]
    guessed: bool = False

    def transform(self, *axes: Any) -> Any:
        for step in self.steps:
            axes = step.transform(*axes)
        return axes

    def invert(self, x: Any, y: Any) -> Any:
        for step in reversed(self.steps):
            x, y = step.transform(x, y, direction="INVERSE")
        return x, y


def transformer(source: str, target: str) -> Transformation:
    """Return the transformation of x and y alone."""
    require_surface(source)
    require_surface(target)
    return transformer_with_heights(source, target)


@functools.lru_cache(maxsize=16)
def transformer_with_heights(source: str, target: str) -> Transformation:
    """Return a transformation that also takes a geocentric CRS, and then needs z."""
    if direct := published(source, target):
        return Transformation((direct,))
    steps, guessed = [], False
    # Most datums have a published shift to WGS84, if not to each other.
    for crs, start, end in ((source, source, LON_LAT), (target, LON_LAT, target)):
        step = published(start, end)
        guessed |= step is None and _has_a_datum(crs)
        try:
            steps.append(
                step or Transformer.from_crs(horizontal(start), horizontal(end), always_xy=True)
            )
        except ProjError:
            raise InputError(
                f"PROJ knows no way from {describe(source)} to {describe(target)}. "
                "Check both, and correct a wrong one with crs= in sg.read or sg.with_geometry."
            ) from None
    return Transformation(tuple(steps), guessed)


def _has_a_datum(crs: str) -> bool:
    """Maps on a sphere, or on WGS84's ellipsoid with no datum named, use WGS84's lon/lat."""
    datum, ellipsoid = horizontal(crs).datum, horizontal(crs).ellipsoid
    if datum is None or ellipsoid is None or not ellipsoid.inverse_flattening:
        return False
    unnamed = datum.name.lower().removeprefix("d_").startswith(("unknown", "not spec", "not_spec"))
    return not (unnamed and abs(ellipsoid.semi_minor_metre - WGS84.b) < 0.01)


def require_surface(crs: str) -> None:
    if parse(crs).is_geocentric:
        raise InputError(
            f"{describe(crs)} is geocentric, so x and y alone do not place a point. Bring the "
            "geometry to lon/lat first, with ST_Transform(geometry, 4326)."
        )


def require_known_shift(source: str, target: str) -> None:
    if transformer_with_heights(source, target).guessed:
        raise InputError(
            f"PROJ has no published datum shift from {describe(source)} to {describe(target)}, "
            "and its ballpark guess can be hundreds of metres off. Install PROJ's grids for the "
            "area on every machine, or state a CRS that holds the shift, with crs= where the data "
            "is read: a PROJ string with +towgs84=, which is 0,0,0 if the datums agree."
        )
