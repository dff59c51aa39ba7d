"""`sg.filter`: a semi join with one geometry."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from sparkgeo.api.result_columns import left_fields
from sparkgeo.api.results import result_of
from sparkgeo.api.signatures import checked
from sparkgeo.errors import InputError
from sparkgeo.geometry.crs import crs_of_srid, crs_text, full_turn
from sparkgeo.geometry.layer import Layer, shapely_to_wkb
from sparkgeo.geometry.longitudes import rectangles
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.matching.columns import Columns
from sparkgeo.plan.logical import JoinCondition, SpatialJoin
from sparkgeo.plan.nodes import Scan
from sparkgeo.plan.options import JoinOptions
from sparkgeo.plan.relation import Relation
from sparkgeo.plan.side import Side
from sparkgeo.planner.crs import count_misplaced, misplacement
from sparkgeo.planner.sides import as_a_pair, side_of
from sparkgeo.schema.geometry_type import GeometryType, with_edges
from sparkgeo.schema.names import Names
from sparkgeo.sources.tables import DriverTable

_READER = GeometryReader("the filter's geometry")


@checked
def filter(
    df: DataFrame,
    geometry: Any,
    predicate: str = "intersects",
    *,
    crs: Any = None,
    edges: str | None = None,
    distance: float | str | None = None,
    unit: str | None = None,
    left_on: Names | None = None,
    left_crs: Any = None,
    invalid: str = "repair",
) -> DataFrame:
    """Return the rows for which `predicate(row, geometry)` holds.

    >>> sg.filter(trips, "POINT (-73.98 40.75)", "dwithin", distance=500, unit="m")

    Args:
        geometry: WKT, GeoJSON, a Shapely geometry or a box (xmin, ymin, xmax, ymax).
        crs: Its CRS, if that is neither the rows' nor given by its own SRID.
        edges: "spherical" if its edges are great circles. They are straight by default.

    The other options are those of `sg.join`, with `df` as its left side.
    """
    options = JoinOptions.among(locals())
    condition = JoinCondition.of(options)
    rows = side_of(df, "left", left_on, left_crs, invalid, as_chips=True)
    crs = crs_text(crs) if crs else crs_of_srid(_srid(geometry)) or rows.crs
    geo_type = with_edges(GeometryType(crs).with_edges_of(_srid(geometry)), edges, "geometry")
    crs = geo_type.crs
    wkb = _as_wkb(geometry, turn := full_turn(crs))
    if turn and misplacement(*count_misplaced(Layer.of(_READER.decode(wkb)), turn)):
        raise InputError(
            "the filter's geometry is taken to be lon/lat, but it is out of range. Put the "
            "longitude first, or give its CRS with sg.filter(..., crs=)."
        )
    window = _window(df.sparkSession, wkb, geo_type, invalid)
    if crs and not rows.crs:
        raise InputError(
            "the filter's geometry has a CRS, and that of the rows is unknown. State it with "
            "left_crs=, or with crs= where they are read."
        )
    rows, window = as_a_pair(rows.using(values=rows.relation.names), window, options)
    node = SpatialJoin(rows, window, condition, "semi", options, index_right=True, is_filter=True)
    return result_of(node, left_fields(rows))


def _srid(geometry: Any) -> int:
    if isinstance(geometry, str | bytes):
        return _READER.one_srid(pa.array([geometry]))
    return int(shapely.get_srid(geometry)) if isinstance(geometry, shapely.Geometry) else 0


def _as_wkb(geometry: Any, turn: float) -> pa.Array:
    if isinstance(geometry, str | bytes):
        return _READER.to_iso_wkb(pa.array([geometry]))
    if not isinstance(geometry, shapely.Geometry):
        try:
            west, south, east, north = box = np.array(geometry, float).reshape(4)
        except (TypeError, ValueError):
            raise InputError(
                f"{str(geometry)[:60]!r} is not a geometry to filter by. Give WKT, a Shapely "
                "geometry or a box (xmin, ymin, xmax, ymax)."
            ) from None
        if not (np.isfinite(box).all() and (west <= east or turn) and south <= north):
            raise InputError(
                f"{tuple(box.tolist())} is not a box: the order is xmin, ymin, xmax, ymax, all "
                "finite. Only in lon/lat may xmin exceed xmax, for a box across the antimeridian."
            )
        [geometry] = rectangles(*np.append(box, turn)[:, None])
        if not geometry.area:
            geometry = shapely.make_valid(geometry, method="structure")
    return shapely_to_wkb(np.array([geometry]))


def _window(spark: SparkSession, wkb: pa.Array, geo_type: GeometryType, invalid: str) -> Side:
    """The planner reads the one row from its source, so the DataFrame itself never runs."""
    fields = {"r0": T.StructField("window", T.BinaryType())}
    relation = Relation(Scan(DriverTable(pa.table({"r0": wkb}))), spark.range(0), "r", fields)
    columns = Columns("r0", replace(_READER, invalid=invalid, edges=geo_type.edges), geo_type.crs)
    return Side("right", relation, geo_type, "r0", columns)
