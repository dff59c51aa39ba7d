"""Each function's rows a second on one core, beside Shapely, pyproj or h3 called directly.

Both go from Arrow to Arrow, with geometry as WKB, as they would in a Python worker.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import h3.api.basic_int as h3
import numpy as np
import pyarrow as pa
import shapely
from pyproj import Geod, Transformer

from benchmarks.inputs import buildings, pickups, tracks
from benchmarks.options import option_parser
from sparkgeo.functions.calls import Call, Constant, evaluate
from sparkgeo.functions.table import FUNCTIONS
from sparkgeo.matching.predicates import PUBLIC_PREDICATES
from sparkgeo.spark.feeds import spare_the_collector

GEOD = Geod(ellps="WGS84")
MERCATOR = Transformer.from_crs(4326, 3857, always_xy=True)
GROUP = 4


def each(work: Callable[..., Any]) -> Callable[..., list[Any]]:
    """For a library call that takes one row at a time. Constants come last."""

    def loop(*arguments: Any) -> list[Any]:
        columns = [a.tolist() for a in arguments if isinstance(a, np.ndarray)]
        constants = arguments[len(columns) :]
        return [work(*row, *constants) for row in zip(*columns, strict=True)]

    return loop


def side(at: int) -> Callable[[np.ndarray], np.ndarray]:
    return lambda shapes: shapely.bounds(shapes)[:, at]


def polyfill(mode: str) -> Callable[..., list[Any]]:
    return each(lambda g, r: h3.h3shape_to_cells_experimental(h3.geo_to_h3shape(g), r, mode))


def hexagon(cell: int) -> shapely.Polygon:
    return shapely.Polygon([corner[::-1] for corner in h3.cell_to_boundary(cell)])


def chips(shapes: np.ndarray, resolution: int) -> np.ndarray:
    cells = polyfill("overlap")(shapes, resolution)
    outlines = [hexagon(cell) for own in cells for cell in own]
    return shapely.intersection(np.repeat(shapes, list(map(len, cells))), outlines)


def metres(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return GEOD.inv(*shapely.get_coordinates(a).T, *shapely.get_coordinates(b).T)[2]


# The bare library's way, or None if it has none; then columns by name, and constants.
CASES: dict[str, tuple[Any, ...]] = {
    "ST_Point": (shapely.points, "x", "y"),
    "ST_MakeEnvelope": (shapely.box, "x", "y", 0.0, 50.0),
    "ST_GeomFromText": (shapely.from_wkt, "wkt"),
    "ST_GeomFromWKB": (lambda shapes: shapes, "polygon"),
    "ST_GeomFromGeoJSON": (shapely.from_geojson, "geojson"),
    "ST_SetSRID": (shapely.set_srid, "polygon", 4326),
    "ST_MakeLine": (lambda *ends: shapely.linestrings(np.stack(list(map(shapely.get_coordinates, ends)), 1)), "point", "other point"),
    "ST_AsText": (partial(shapely.to_wkt, rounding_precision=-1), "polygon"),
    "ST_AsBinary": (lambda shapes: shapes, "polygon"),
    "ST_AsGeoJSON": (shapely.to_geojson, "polygon"),
    "ST_X": (shapely.get_x, "point"),
    "ST_Y": (shapely.get_y, "point"),
    **{f"ST_{name}": (side(at), "polygon") for at, name in enumerate(("XMin", "YMin", "XMax", "YMax"))},
    "ST_Envelope": (shapely.envelope, "polygon"),
    "ST_GeometryType": (shapely.get_type_id, "polygon"),
    "ST_NPoints": (shapely.get_num_coordinates, "polygon"),
    "ST_SRID": (shapely.get_srid, "polygon"),
    "ST_IsEmpty": (shapely.is_empty, "polygon"),
    "ST_IsValid": (shapely.is_valid, "polygon"),
    **{
        "ST_" + name.title().replace("_", ""): (getattr(shapely, name), "polygon", "other polygon")
        for name in (*PUBLIC_PREDICATES, "disjoint")
        if name != "dwithin"
    },
    "ST_DWithin": (shapely.dwithin, "other point", "polygon", 0.001),
    "ST_Distance": (shapely.distance, "other point", "polygon"),
    "ST_DistanceSpheroid": (metres, "point", "other point"),
    "ST_Area": (shapely.area, "polygon"),
    "ST_Length": (shapely.length, "line"),
    "ST_Perimeter": (shapely.length, "polygon"),
    "ST_AreaSpheroid": (each(lambda g: GEOD.geometry_area_perimeter(g)[0]), "polygon"),
    "ST_LengthSpheroid": (each(GEOD.geometry_length), "line"),
    "ST_Buffer": (shapely.buffer, "point", 0.001),
    "ST_Centroid": (shapely.centroid, "polygon"),
    "ST_ConvexHull": (shapely.convex_hull, "line"),
    "ST_Simplify": (partial(shapely.simplify, preserve_topology=False), "line", 0.0005),
    "ST_SimplifyPreserveTopology": (shapely.simplify, "line", 0.0005),
    "ST_MakeValid": (partial(shapely.make_valid, method="structure"), "polygon"),
    "ST_Intersection": (shapely.intersection, "polygon", "other polygon"),
    "ST_Difference": (shapely.difference, "polygon", "other polygon"),
    "ST_Union": (shapely.union, "polygon", "other polygon"),
    "ST_Collect": (shapely.multipolygons, "group"),
    "ST_Transform": (lambda g, *_: shapely.transform(g, MERCATOR.transform, interleaved=False), "polygon", 4326, 3857),
    "ST_Dump": (shapely.get_parts, "polygon"),
    "ST_Subdivide": (None, "polygon", 8),
    "ST_Union_Agg": (partial(shapely.union_all, axis=1), "group"),
    "ST_Collect_Agg": (shapely.multipolygons, "group"),
    "ST_Extent": (lambda groups: shapely.envelope(shapely.multipolygons(groups)), "group"),
    "h3_longlatash3": (each(lambda x, y, r: h3.latlng_to_cell(y, x, r)), "x", "y", 9),
    "h3_pointash3": (lambda g, r: each(h3.latlng_to_cell)(shapely.get_y(g), shapely.get_x(g), r), "point", 9),
    "h3_coverash3": (polyfill("overlap"), "polygon", 10),
    "h3_polyfillash3": (polyfill("center"), "polygon", 10),
    "h3_tessellateaswkb": (chips, "polygon", 10),
    "h3_resolution": (each(h3.get_resolution), "cell"),
    "h3_toparent": (each(h3.cell_to_parent), "cell", 6),
    "h3_ischildof": (each(lambda a, b: h3.cell_to_parent(a, 9) == b), "cell", "other cell"),
    "h3_h3tostring": (each(h3.int_to_str), "cell"),
    "h3_stringtoh3": (each(h3.str_to_int), "cell text"),
    "h3_tochildren": (each(h3.cell_to_children), "cell", 10),
    "h3_kring": (each(h3.grid_disk), "cell", 1),
    "h3_distance": (each(h3.grid_distance), "cell", "other cell"),
    "h3_compact": (each(h3.compact_cells), "cells"),
    "h3_uncompact": (each(h3.uncompact_cells), "cells", 10),
    "h3_boundaryaswkb": (lambda cells: np.array(each(hexagon)(cells)), "cell"),
    "h3_centeraswkb": (lambda cells: shapely.points(np.fliplr(each(h3.cell_to_latlng)(cells))), "cell"),
    "ST_AsQR": (None, "polygon", 0.01),
    "ST_IsLowerLeftInCell": (None, "polygon", "other polygon", "cell", 0.01),
    "ST_QRAsPolygon": (None, "cell", 0.01),
}  # fmt: skip


def make_columns(rng: np.random.Generator, rows: int) -> dict[str, pa.Array]:
    xy = pickups(rng, rows)
    near = xy + rng.normal(0, 0.0005, xy.shape)
    polygons, cells = buildings(rng, xy, 0.0005), each(h3.latlng_to_cell)(*xy.T[::-1], 9)
    columns = {
        "x": xy[:, 0],
        "y": xy[:, 1],
        "point": shapely.to_wkb(shapely.points(xy)),
        "other point": shapely.to_wkb(shapely.points(near)),
        "line": shapely.to_wkb(tracks(rng, rows)),
        "polygon": shapely.to_wkb(polygons),
        "other polygon": shapely.to_wkb(buildings(rng, near, 0.0005)),
        "group": np.resize(shapely.to_wkb(polygons), (rows, GROUP)).tolist(),
        "wkt": shapely.to_wkt(polygons),
        "geojson": shapely.to_geojson(polygons),
        "cell": cells,
        "other cell": each(h3.latlng_to_cell)(*near.T[::-1], 9),
        "cell text": list(map(h3.int_to_str, cells)),
        "cells": [h3.cell_to_children(cell, 10) for cell in cells],
    }
    return {name: pa.array(values) for name, values in columns.items()}


def call_library(work: Callable[..., Any], arguments: list[Any]) -> pa.Array:
    def decoded(column: pa.Array) -> np.ndarray:
        if column.type == pa.list_(pa.binary()):
            return decoded(column.flatten()).reshape(-1, GROUP)
        values = column.to_numpy(zero_copy_only=False)
        return shapely.from_wkb(values) if column.type == pa.binary() else values

    result = work(*(decoded(a) if isinstance(a, pa.Array) else a for a in arguments))
    return pa.array(shapely.to_wkb(result) if isinstance(result[0], shapely.Geometry) else result)


def call_ours(name: str, arguments: list[Any]) -> pa.Array:
    columns = [a for a in arguments if isinstance(a, pa.Array)]
    nodes = tuple(None if isinstance(a, pa.Array) else Constant(a) for a in arguments)
    return evaluate(Call(name.lower(), nodes), columns, len(columns[0]))


def rate(work: Callable[[list[Any]], pa.Array], arguments: list[Any]) -> str:
    work([a[:100] if isinstance(a, pa.Array) else a for a in arguments])
    started = time.perf_counter()
    work(arguments)
    return f"{len(arguments[0]) / (time.perf_counter() - started) / 1000:,.0f}"


def main() -> None:
    options = option_parser(__doc__, list(CASES)).parse_args()
    declared = {f.name for f in FUNCTIONS.values() if not f.alias_of and f.name != "ST_KNN"}
    if unlisted := declared - CASES.keys():
        sys.exit(f"no case for {sorted(unlisted)}")
    columns = make_columns(np.random.default_rng(options.seed), options.points // 1000)
    spare_the_collector()
    print(f"{'thousand rows a second':<30}{'sparkgeo':>10}{'library':>10}")
    for name in options.only:
        work, *names = CASES[name]
        arguments = [columns.get(each, each) for each in names]
        bare = rate(partial(call_library, work), arguments) if work else "none"
        print(f"{name:<30}{rate(partial(call_ours, name), arguments):>10}{bare:>10}", flush=True)


if __name__ == "__main__":
    main()
