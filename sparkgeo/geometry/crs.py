"""Coordinate reference systems, carried as text: an authority code where one is exact."""

import functools
import math
import zlib
from typing import Any

import numpy as np
from pyproj import CRS, Geod, Transformer
from pyproj.exceptions import CRSError, ProjError

from sparkgeo.errors import InputError

LON_LAT = "OGC:CRS84"
WGS84 = Geod(ellps="WGS84")

# The WGS84 ellipsoid's largest radius of curvature, which makes distances upper bounds.
EARTH_RADIUS_M = 6_399_594.0
# Its smallest, which makes angles upper bounds.
LEAST_RADIUS_M = 6_335_439.0

# A CRS with no code is numbered from here by a digest of its text, alike in every process.
FIRST_PRIVATE_SRID = 1 << 30
PRIVATE_SRIDS: dict[int, str] = {}
# Added to the SRID of a geography, and of one whose rings have their inside on the left.
SPHERICAL, ORIENTED = 1 << 29, 1 << 28


def crs_text(given: Any, argument: str = "crs") -> str:
    """Accept whatever pyproj does, and return the form that is kept in column metadata."""
    try:
        crs = CRS.from_user_input(given)
    except CRSError:
        raise InputError(
            f"{argument}={str(given)[:80]!r} is not a coordinate system that PROJ knows. "
            "Give a code such as 'EPSG:4326', or WKT or PROJJSON."
        ) from None
    if identifier := crs.to_json_dict().get("id"):
        code = f"{identifier['authority']}:{identifier['code']}"
        try:
            if parse(code).equals(crs, ignore_axis_order=True):
                return _remembered(code)
        except CRSError:
            pass
    return _remembered(crs.to_wkt())


def _private_srid(crs: str) -> int:
    return FIRST_PRIVATE_SRID + zlib.crc32(crs.encode()) % FIRST_PRIVATE_SRID


def _remembered(crs: str) -> str:
    """Any CRS that this process meets may come back to it as a number in a function's result."""
    return PRIVATE_SRIDS.setdefault(_private_srid(crs), crs) and crs


def number_of(crs: str | None) -> int:
    """Return the SRID under which values carry a CRS: its code, or else a private number."""
    return 0 if crs is None else srid_of(crs) or _private_srid(_remembered(crs))


def edges_of(srids: Any) -> Any:
    """Return the part of each SRID that is SPHERICAL or ORIENTED."""
    return srids & (SPHERICAL | ORIENTED) * ((srids >= SPHERICAL) & (srids < FIRST_PRIVATE_SRID))


@functools.lru_cache(maxsize=64)
def crs_of_srid(srid: int) -> str | None:
    """Return the CRS of a PostGIS, Spark or Esri identifier; zero or less means unknown."""
    if (srid := srid - int(edges_of(srid))) <= 0:
        return None
    if srid >= FIRST_PRIVATE_SRID:
        if srid not in PRIVATE_SRIDS:
            raise InputError(
                "a function's result is in a CRS that has no EPSG code and that this session has "
                "not been told of. State it with sg.with_geometry(..., crs=)."
            )
        return PRIVATE_SRIDS[srid]
    try:
        return crs_text(f"EPSG:{srid}")
    except InputError:
        return crs_text(f"ESRI:{srid}")


@functools.lru_cache(maxsize=64)
def srid_of(crs: str) -> int | None:
    """Return the number that `crs_of_srid` would turn back into this CRS, if there is one."""
    if parse(crs).equals(LON_LAT, ignore_axis_order=True):
        return 4326
    authority, code = parse(crs).to_authority(min_confidence=90) or ("", "")
    return int(code) if authority in ("EPSG", "ESRI") else None


@functools.lru_cache(maxsize=64)
def parse(crs: str) -> CRS:
    return CRS.from_user_input(crs)


@functools.lru_cache(maxsize=64)
def horizontal(crs: str) -> CRS:
    """Return a CRS without its heights. A geocentric one has none to drop."""
    return parse(crs) if parse(crs).is_geocentric else parse(crs).to_2d()


@functools.lru_cache(maxsize=64)
def published(source: str, target: str) -> Transformer | None:
    """Return PROJ's transformation, unless it has none or would have to guess a datum shift."""
    try:
        return Transformer.from_crs(
            horizontal(source), horizontal(target), always_xy=True, allow_ballpark=False
        )
    except ProjError:
        return None


@functools.lru_cache(maxsize=256)
def same_crs(a: str | None, b: str | None) -> bool:
    """Whether x and y mean the same in both, whatever their heights, axis order and spelling."""
    if a is None or b is None or a == b:
        return a == b
    if horizontal(a).equals(horizontal(b), ignore_axis_order=True):
        return True
    # A positive accuracy marks a change of datum, even one that moves nothing.
    if (step := published(*sorted((a, b)))) is None or step.accuracy > 0:
        return False
    if step.definition.startswith("proj=noop"):
        return True
    # Spellings of one projection may round its parameters differently.
    places = np.array([[4e5, 6e5, 5e5], [3e5, 4e5, 9e5]])
    both_projected = parse(a).is_projected and parse(b).is_projected and step.accuracy == 0
    return both_projected and np.allclose(step.transform(*places), places, rtol=0, atol=1e-3)


def describe(crs: str | None) -> str:
    return "unknown" if crs is None else crs if len(crs) < 24 else parse(crs).name


def is_geographic(crs: str) -> bool:
    return parse(crs).is_geographic


def metres_per_unit(crs: str) -> float:
    """Return a unit's nominal length, or for angles the most ground that one unit covers."""
    factor: float = parse(crs).axis_info[0].unit_conversion_factor
    return factor * EARTH_RADIUS_M if is_geographic(crs) else factor


@functools.lru_cache(maxsize=64)
def full_turn(crs: str | None) -> float:
    """Return 360 degrees in the units of a geographic CRS, or 0 for any other."""
    if crs is None or not is_geographic(crs):
        return 0
    return round(math.tau / float(parse(crs).axis_info[0].unit_conversion_factor), 6)
