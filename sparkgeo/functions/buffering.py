"""ST_Buffer, in each of the forms that PostGIS and Sedona give it."""

from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from sparkgeo.arrays import Floats, Integers, Objects
from sparkgeo.errors import InputError
from sparkgeo.functions.values import Geometries, by_value
from sparkgeo.geometry.crs import LON_LAT, WGS84, metres_per_unit, same_crs
from sparkgeo.geometry.reprojection import move_vertices

# With so many, a circle is within 4e-9 of its radius. So many edges are a gigabyte of WKB.
_MOST_QUAD_SEGS, _MOST_EDGES = 10_000, 1 << 26
# An edge this long bends by centimetres from one map to another.
_STRAIGHT_EDGE_M = 2000.0
# So far from its centre, an azimuthal map stretches distances by 1%.
_WIDEST_M = 1_500_000.0
_CHOICES = {
    "endcap": {"round": "round", "flat": "flat", "butt": "flat", "square": "square"},
    "join": {"round": "round", "mitre": "mitre", "miter": "mitre", "bevel": "bevel"},
    "side": {"both": 0, "left": 1, "right": -1},
}


def buffered(
    geometry: Geometries, distance: Floats, style: pa.Array | None, parameters: pa.Array | None
) -> Geometries:
    has_flag = style is not None and pa.types.is_boolean(style.type)
    if parameters is not None and not has_flag:
        raise InputError("ST_Buffer takes a fourth argument only after true or false.")
    texts = parameters if has_flag else style
    styles = None if texts is None else texts.dictionary_encode()
    keys = 2 * styles.indices.to_numpy() if styles else np.zeros(len(geometry), np.int64)
    if style is not None and has_flag:
        keys = keys + style.to_numpy(zero_copy_only=False)

    def in_style(rows: Integers, key: int) -> Geometries:
        options = _options(styles.dictionary[key // 2].as_py() if styles else "")
        some, reach = geometry.take(rows).unbroken, distance[rows]
        if not key % 2:
            return some.like(_planar(some.shapes, reach, options))
        some = some.rejoined
        return some.on_earth(lambda own, crs: _on_ground(some.take(own), reach[own], crs, options))

    return by_value(keys, in_style)


def buffered_on_ground(
    geometry: Geometries,
    metres: Floats,
    style: pa.Array | None = None,
    parameters: pa.Array | None = None,
) -> Geometries:
    has_flag = style is None or pa.types.is_boolean(style.type)
    return buffered(
        geometry, metres, pa.repeat(True, len(metres)), parameters if has_flag else style
    )


def _options(style: Any) -> dict[str, Any]:
    options: dict[str, Any] = {"quad_segs": 8, "side": 0}
    text = str(style).strip().removesuffix(".0") if not isinstance(style, str) else style
    for pair in text.lower().split():
        name, _, value = pair.rpartition("=")
        try:
            if name in ("", "quad_segs"):
                options["quad_segs"] = int(value)
            elif name in ("mitre_limit", "miter_limit"):
                options["mitre_limit"] = float(value)
            else:
                shapely_name = {"endcap": "cap_style", "join": "join_style"}.get(name, name)
                options[shapely_name] = _CHOICES[name][value]  # type: ignore[index]
        except (KeyError, ValueError):
            raise InputError(
                f"ST_Buffer has no style {pair!r}. Give true for metres, a count of edges, or text "
                "such as 'quad_segs=4 endcap=flat join=mitre mitre_limit=2 side=left'."
            ) from None
    if (count := abs(options["quad_segs"])) > _MOST_QUAD_SEGS:
        raise InputError(f"ST_Buffer takes a quad_segs up to {_MOST_QUAD_SEGS:,}, not {count:,}.")
    return options


def _planar(shapes: Objects, distance: Floats, options: dict[str, Any]) -> Objects:
    options = dict(options)
    if (
        edges := 4 * options["quad_segs"] * shapely.get_num_geometries(shapes).sum(dtype=int)
    ) > _MOST_EDGES:
        raise InputError(
            f"ST_Buffer would make {edges:,} edges in one batch, and the limit is "
            f"{_MOST_EDGES:,}. Lower quad_segs, or Spark's setting "
            "spark.sql.execution.arrow.maxRecordsPerBatch."
        )
    if (side := options.pop("side")) and (shapely.get_dimensions(shapes) != 1).any():
        raise InputError("ST_Buffer takes side=left or side=right only for lines.")
    return shapely.buffer(shapes, distance * (side or 1), single_sided=bool(side), **options)


def _on_ground(
    geometry: Geometries, metres: Floats, crs: str, options: dict[str, Any]
) -> Geometries:
    """Buffer each shape on an equidistant map of its own, which is exact for a point."""
    shapes = shapely.segmentize(
        shapely.force_2d(geometry.shapes), _STRAIGHT_EDGE_M / metres_per_unit(crs)
    )
    middles = shapely.points(shapely.bounds(shapes).reshape(-1, 2, 2).mean(axis=1))
    lon, lat = shapely.bounds(move_vertices(middles, crs, LON_LAT)).T[:2]
    shapes = move_vertices(shapes, crs, LON_LAT)
    xy, rows = shapely.get_coordinates(shapes, return_index=True)
    bearing, _, reach = WGS84.inv(lon[rows], lat[rows], *xy.T)
    if not (reach <= _WIDEST_M).all():
        raise InputError(
            "ST_Buffer in metres takes a geometry on the globe and up to 3,000 km across. Check "
            "its CRS, or buffer the parts that ST_Subdivide gives."
        )
    flat = reach * np.array([np.sin(np.radians(bearing)), np.cos(np.radians(bearing))])
    grown = _planar(shapely.set_coordinates(shapes, flat.T), metres, options)
    grown = shapely.segmentize(grown, np.maximum(_STRAIGHT_EDGE_M, np.abs(metres) / 4))
    xy, rows = shapely.get_coordinates(grown, return_index=True)
    x, y, _ = WGS84.fwd(lon[rows], lat[rows], np.degrees(np.arctan2(*xy.T)), np.hypot(*xy.T))
    # Longitudes stay beside the shape's own, past 180 if need be.
    x -= 360 * np.round((x - lon[rows]) / 360)
    to_pole = WGS84.inv(lon, lat, lon, np.copysign(90, lat))[2]
    if shapely.intersects_xy(grown, 0, np.copysign(to_pole, lat)).any() or (metres > 1e7).any():
        raise InputError(
            "ST_Buffer in metres cannot go round a pole. Use ST_DWithin(a, b, metres, true), or "
            "ST_Transform to a polar CRS and buffer there."
        )
    grown = shapely.set_coordinates(grown, np.column_stack([x, y]))
    if not same_crs(crs, LON_LAT):
        grown = move_vertices(grown, LON_LAT, crs)
        _require_unbroken(xy, rows, shapely.get_coordinates(grown) * metres_per_unit(crs))
    return geometry.like(grown)


def _require_unbroken(ground: Floats, rows: Integers, drawn: Floats) -> None:
    """No map stretches an edge so far, unless the edge runs off one side and on at the other."""
    if len(drawn) == len(ground):
        true, shown = (np.hypot(*np.diff(xy, axis=0).T) for xy in (ground, drawn))
        if not (shown > 30 * true + 1e6)[np.diff(rows) == 0].any():
            return
    raise InputError(
        "ST_Buffer in metres would run off the edge of the geometry's map. Use ST_Transform to "
        "bring it to 4326 first."
    )
