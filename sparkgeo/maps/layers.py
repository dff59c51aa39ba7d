"""What a map shows: a table's rows, bins of them if they are many, or a plan's partitions."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import shapely
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema

from sparkgeo.arrays import Flags, Floats
from sparkgeo.errors import InputError
from sparkgeo.geometry.layer import shapely_to_wkb
from sparkgeo.geometry.longitudes import may_jump
from sparkgeo.maps.frames import optional, to_geopandas, with_marked_geometry
from sparkgeo.matching.groups import numbered
from sparkgeo.operators.bins import BINS, BinRows
from sparkgeo.plan.explain import Plan
from sparkgeo.plan.profile import Profile
from sparkgeo.plan.side import Side
from sparkgeo.planner.sides import side_of
from sparkgeo.schema.types import quoted
from sparkgeo.spark.feeds import collect_arrow
from sparkgeo.stages.pipelines import pipeline, run

_BINS_ACROSS = 100
_NOTHING = "there is nothing to draw: no row has a geometry."


class MapLayer(NamedTuple):
    """`note` says how the rows were changed to be shown."""

    rows: Any
    column: str | None
    categorical: bool
    note: str = ""
    is_binned: bool = False


def map_layer(
    source: DataFrame | Plan | Profile, column: str | None, max_rows: int, whole_rows: bool
) -> MapLayer:
    if isinstance(source, Plan | Profile):
        return _partitions(source if isinstance(source, Plan) else source.plan)
    df = with_marked_geometry(source)
    side = side_of(df, as_chips=True)
    if column is None and side.geo_type.chips and "is_core" in df.columns:
        df = df.withColumn("cell kind", F.when(F.col("is_core"), "core").otherwise("border"))
        df, column = df.drop("original"), "cell kind"
        side = side_of(df, as_chips=True)
    names = side.find("column", column)
    field = side.relation.fields[names[0]] if names else None
    if field and names[0] == side.geometry_column:
        raise InputError(f"column {field.name!r} is the geometry, which has no colour.")
    numeric = field is not None and isinstance(field.dataType, T.NumericType)
    planned, rows = pipeline(side.relation, [side.columns.geometry]), None
    is_counted = (
        planned.source and planned.source.is_sized and not (planned.conditions or planned.joins)
    )
    if not (is_counted and planned.source and planned.source.rows > max_rows):
        shown = [side.relation.fields[name].name for name in (side.geometry_column or "", *names)]
        rows = to_geopandas(
            (df if whole_rows else df.select(*map(quoted, set(shown)))).limit(max_rows + 1)
        )
    if rows is None or len(rows) > max_rows:
        return _bins(side, names, numeric)
    if (rows := rows[~(rows.geometry.isna() | rows.geometry.is_empty)].copy()).empty:
        raise InputError(_NOTHING)
    if field is not None and not numeric:
        rows[field.name] = rows[field.name].map(str, "ignore")
    shapes, reader, note = rows.geometry.to_numpy().copy(), side.columns.reader, ""
    boxes = shapely.bounds(shapes)
    if (redrawn := bool(reader.edges) | (bool(reader.turn) & may_jump(boxes, reader.turn))).any():
        layer = replace(reader, layout=None, srid=0).as_drawn(shapely_to_wkb(shapes[redrawn]))
        shapes[redrawn] = layer.to_shapely(np.arange(len(layer)))
        rows[rows.geometry.name] = optional("geopandas").GeoSeries(shapes, rows.index, rows.crs)
    if not shapely.get_dimensions(shapes).any():
        if (shifts := _across_180(boxes[:, 0], reader.turn)).any():
            xy, owners = shapely.get_coordinates(shapes, return_index=True)
            xy[:, 0], boxes[:, 0] = xy[:, 0] + shifts[owners], boxes[:, 0] + shifts
            shapes = shapely.set_coordinates(shapely.force_2d(shapes), xy)
            rows[rows.geometry.name] = optional("geopandas").GeoSeries(shapes, rows.index, rows.crs)
        near = _without_strays(boxes[:, :2], np.ones(len(rows)))[0]
        rows, note = rows[near], "" if near.all() else f"{(~near).sum():,} far away are not shown"
    return MapLayer(rows, field.name if field else None, not numeric, note)


def _across_180(x: Floats, turn: float) -> Floats:
    """Return what to add to each longitude so that places on both sides of 180 stay together."""
    shifts = turn * (x < 0)
    return shifts * (2 * np.ptp(x + shifts) < np.ptp(x))


def _without_strays(xy: Floats, weights: Floats) -> tuple[Flags, float]:
    """Flag all but a few far places, such as pickups at (0, 0). Return the width of most, too."""
    ends, share = [], max(0.03, 1.5 / weights.sum() * (weights.sum() >= 20))
    for axis in xy.T:
        totals = np.cumsum(weights[order := np.argsort(axis)])
        ends.append(axis[order[np.searchsorted(totals, totals[-1] * np.array([share, 1 - share]))]])
    reach = float(np.ptp(ends, axis=1).max() or np.ptp(xy, axis=0).max() or 1)
    return (np.abs(xy - np.mean(ends, axis=1)) <= 1.5 * reach).all(axis=1), reach


def _bins(side: Side, names: list[str], numeric: bool) -> MapLayer:
    """Colour each square by its count, its mean, or its commonest category."""
    field = side.relation.fields[names[0]] if names else None
    if field and not isinstance(field.dataType, T.AtomicType):
        raise InputError(
            f"column {field.name!r} holds {field.dataType.simpleString()}, which has no colour."
        )
    count = BinRows(side.columns.reader, bool(field) and not numeric)
    found = collect_arrow(
        run(side.relation, [side.columns.geometry, *names], count, from_arrow_schema(BINS)), BINS
    )
    total, found = (
        int(found["rows"].to_numpy().sum()),
        found.filter(np.isfinite(found["x"].to_numpy())),
    )
    if not len(found):
        raise InputError(_NOTHING)
    xy = np.column_stack([found["x"], found["y"]])
    xy[:, 0] += _across_180(xy[:, 0], side.columns.reader.turn)
    near, reach = _without_strays(xy, found["rows"].to_numpy())
    size, found = 2.0 ** np.round(np.log2(reach / _BINS_ACROSS)), found.filter(near)
    corners = np.floor(xy[near] / size) * size + 0.0
    squares, firsts = numbered([pa.array(axis) for axis in corners.T], len(found), True)
    rows, known, sums = (np.bincount(squares, found[name]) for name in ("rows", "known", "total"))
    values: dict[str, Any] = {"rows": rows.astype(int)}
    if field and numeric:
        values[f"mean {field.name}"] = sums / np.where(known, known, np.nan)
    elif field:
        kinds, members = numbered(
            [pa.array(squares), found["category"].combine_chunks()], len(found), True
        )
        by_count, commonest = members[np.argsort(np.bincount(kinds, found["rows"]))], firsts.copy()
        commonest[squares[by_count]] = by_count
        values[f"commonest {field.name}"] = found["category"].take(commonest).to_pylist()
    boxes = shapely.box(*corners[firsts].T, *(corners[firsts] + size).T)
    note = f"{total:,} rows, binned into squares of {size:.3g}"
    if left_out := total - int(rows.sum()):
        note += f"; {left_out:,} with no place or far away are not shown"
    frame = optional("geopandas").GeoDataFrame(values, geometry=boxes, crs=side.crs)
    return MapLayer(frame, list(values)[-1], count.categorical, note, is_binned=True)


def _partitions(plan: Plan) -> MapLayer:
    if plan.cells is None:
        raise InputError(
            'only a join routed by cell has partitions to draw. Pass strategy="partitioned".'
        )
    cells = plan.cells
    values = {
        "partition": cells.partition[cells.first_slot[:-1]],
        "salted over": np.diff(cells.first_slot),
    }
    rows = optional("geopandas").GeoDataFrame(
        values, geometry=shapely.box(*cells.boxes.T), crs=plan.plane
    )
    return MapLayer(rows, "partition", True, f"{cells.partitions} partitions, over {plan.routing}")
