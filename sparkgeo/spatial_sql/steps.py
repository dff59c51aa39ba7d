"""Carrying out one filter or join of a SELECT, on frames whose columns have unique names."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from sqlglot import exp

from sparkgeo import api
from sparkgeo.api.geometry import add_geometry
from sparkgeo.api.results import narrowed
from sparkgeo.errors import InputError
from sparkgeo.functions.relations import require_plausible
from sparkgeo.functions.values import Geometries
from sparkgeo.geometry.crs import LON_LAT, crs_of_srid, describe, edges_of, is_geographic, same_crs
from sparkgeo.geometry.metric import is_off_globe
from sparkgeo.kernels.shapes import extent
from sparkgeo.plan.side import Side
from sparkgeo.planner.conditions import Pruning
from sparkgeo.planner.looks import first_shapes
from sparkgeo.planner.sides import side_of
from sparkgeo.planner.windows import meeting_any
from sparkgeo.schema.geometry_type import GeometryType, find_geometry
from sparkgeo.schema.types import quoted
from sparkgeo.spark.checkpoints import checkpointed
from sparkgeo.spatial_sql.conditions import Spatial
from sparkgeo.spatial_sql.runner import Runner
from sparkgeo.spatial_sql.scope import column_name, joined_alias
from sparkgeo.spatial_sql.syntax import Node, all_of, is_call, without_parsing
from sparkgeo.spatial_sql.tables import reshaped, with_ctes
from sparkgeo.sql_text.splicing import text_of

_OTHER = "sparkgeo_other"
_TURNED = {"left": "right", "right": "left"}


class Steps:
    def __init__(self, runner: Runner, select: exp.Select) -> None:
        self._runner, self._select, self._count = runner, select, 0

    def fresh_name(self) -> str:
        self._count += 1
        return f"sparkgeo_{self._count}"

    def _query(self, frame: DataFrame, build: Callable[[exp.Select], exp.Select]) -> DataFrame:
        query = build(exp.select("*").from_(self._runner.view(frame, joined_alias(self._select))))
        return self._runner.run(with_ctes(query, self._select))

    def constant(self, node: Node) -> Any:
        return self._runner.constant(node, lambda query: with_ctes(query, self._select))

    def where(self, frame: DataFrame, conditions: list[Node]) -> DataFrame:
        if not conditions:
            return frame
        condition, alias = all_of(conditions), joined_alias(self._select)
        if condition.find(exp.Query, exp.Placeholder, exp.Lambda):
            return self._query(frame, lambda query: query.where(condition))
        # The planner can read this filter even over Spark Connect, which does not show a query.
        for column in condition.find_all(exp.Column):
            if column.table == alias:
                column.set("table", None)
        return frame.where(text_of(self._runner.spelled(condition)))

    def adding(
        self, frame: DataFrame, value: Node, name: str | None = None
    ) -> tuple[DataFrame, str]:
        """Return a frame that has this expression as a column, and that column's name."""
        if name is None and (own := column_name(value)):
            return frame, own
        name = name or self.fresh_name()
        return self._query(frame, lambda query: query.select(exp.alias_(value, name))), name

    def plain_join(
        self, left: DataFrame, right: DataFrame, kind: str, conditions: list[Node]
    ) -> DataFrame:
        condition = all_of(conditions) or exp.true()
        for column in condition.find_all(exp.Column):
            if column.table == joined_alias(self._select) and column.name in right.columns:
                column.set("table", exp.to_identifier(_OTHER))
        kind = f"left {kind}" if kind in ("semi", "anti") else kind
        other = self._runner.view(narrowed(right), _OTHER)
        return self._query(
            narrowed(left), lambda query: query.join(other, on=condition, join_type=kind)
        )

    def _geometry(
        self, frame: DataFrame, value: Any, side: str
    ) -> tuple[DataFrame, dict[str, Any]]:
        """Return a frame that has this geometry, and the options that name it."""
        options: dict[str, Any] = {}
        if found := self._geography(frame, value):
            return found[0], {f"{side}_on": found[1]}
        value, stated = _without_srid(value)
        own = (name := column_name(value)) and GeometryType.of(frame.schema[_spelled(frame, name)])
        if stated and not (own and same_crs(own.crs, stated)):
            options[f"{side}_crs"] = stated
        is_point = is_call(value, "ST_Point", "ST_MakePoint")
        axes = list(map(column_name, value.expressions)) if is_point else []
        if len(axes) == 2 and all(axes):
            return frame, options | {f"{side}_on": axes}
        frame, name = self.adding(frame, value)
        return frame, options | {f"{side}_on": name}

    def _geography(self, frame: DataFrame, value: Any) -> tuple[DataFrame, str] | None:
        """Declare the columns that a call makes a geography of, in place of calling it."""
        if not is_call(value := without_parsing(value), "ST_GeogFromWKB", "ST_GeogPoint"):
            return None
        names = [column_name(without_parsing(each)) or "" for each in value.expressions]
        if not all(names) or GeometryType.of(frame.schema[_spelled(frame, names[0])]):
            return None
        if len(names) == 2 and not is_call(value, "ST_GeogPoint"):
            return None
        name, active = (
            self.fresh_name(),
            {f.name: f.metadata for f in frame.schema if GeometryType.of(f)},
        )
        # Only the join sees this column, so its values need not carry their kind.
        found, geo_type = find_geometry(frame.schema, names, "the query", "")
        frame = add_geometry(frame, found, replace(geo_type, crs=LON_LAT, spherical=True), name)
        return _with_metadata(frame, active), name

    def _distance(
        self, frame: DataFrame, spatial: Spatial, is_constant: bool, on_sphere: bool
    ) -> tuple[DataFrame, dict[str, Any]]:
        if spatial.predicate not in ("dwithin", "nearest") or spatial.amount is None:
            return frame, {}
        in_metres = self.constant(spatial.in_metres) if spatial.in_metres else False
        if not isinstance(in_metres, bool):
            raise InputError("the last argument of ST_DWithin or ST_KNN is true or false.")
        unit = "m" if in_metres or on_sphere else "crs"
        if spatial.predicate == "nearest":
            return frame, {"k": self.constant(spatial.amount), "unit": unit}
        if is_constant and (distance := self.constant(spatial.amount)) is not None:
            return frame, {"distance": distance, "unit": unit}
        amount: Any = exp.cast(spatial.amount, "double")
        if spatial.is_inequality:
            amount = exp.case().when(amount >= 0, amount)
        frame, name = self.adding(frame, amount)
        return frame, {"distance": name, "unit": unit}

    def filter(self, frame: DataFrame, spatial: Spatial) -> DataFrame:
        """`spatial.a` is of the frame, and all else is constant."""
        given, stated = _without_srid(spatial.b)
        names, window = frame.columns, self.constant(given)
        if window is None:
            return frame.where("false")
        frame, options = self._geometry(frame, spatial.a, "left")
        window = Geometries.read(_as_array(window))
        edges = int(edges_of(window.srids[0]))
        on_sphere = bool(edges) or _measures_on_sphere(spatial, frame, "left", options)
        frame, distance = self._distance(frame, spatial, True, on_sphere)
        relabelled = _relabelled(frame, "left", options)
        crs = self._settle_crs(frame, "left", options, distance)
        result = api.filter(
            frame,
            (window.to_arrow() if edges else window.iso_wkb())[0].as_py(),
            spatial.predicate,
            crs=crs and (stated or crs_of_srid(int(window.srids[0]))),
            **options | distance,
        )
        self._check_degrees(spatial, distance, crs)
        result = _with_metadata(result, relabelled)
        return result if result.columns == names else result.select(*map(quoted, names))

    @staticmethod
    def _settle_crs(
        frame: DataFrame, side: str, options: dict[str, Any], distance: dict[str, Any]
    ) -> str | None:
        crs = _side(frame, side, options).geo_type.crs
        if crs is None and distance.get("unit") == "m":
            crs = options[f"{side}_crs"] = LON_LAT
        return crs

    @staticmethod
    def _check_degrees(spatial: Spatial, distance: dict[str, Any], crs: str | None) -> None:
        planar = spatial.predicate == "dwithin" and distance["unit"] == "crs"
        if planar and not spatial.is_inequality and not isinstance(distance["distance"], str):
            require_plausible(float(distance["distance"]), crs)

    def spatial_join(
        self,
        frames: list[DataFrame],
        kind: str,
        spatial: Spatial,
        amount_side: int | None,
        links: list[Node],
        needed: set[str],
        measured: str,
    ) -> DataFrame:
        """Join the frames of `spatial.a` and `spatial.b`. `measured` names a KNN distance.

        `links` are part of the match. After an inner join, the caller tests them again.
        """
        (left, ours), (right, theirs) = (
            self._geometry(*each)
            for each in zip(frames, (spatial.a, spatial.b), ("left", "right"), strict=True)
        )
        sides, options = [left, right], ours | theirs
        on_sphere = any(
            _measures_on_sphere(spatial, *each, options)
            for each in ((left, "left"), (right, "right"))
        )
        sides[amount_side or 0], distance = self._distance(
            sides[amount_side or 0], spatial, amount_side is None, on_sphere
        )
        if links:
            condition = all_of(links).copy()
            for column in condition.find_all(exp.Column):
                if column.table == joined_alias(self._select):
                    column.set("table", None)
            text = text_of(condition)
            options |= {
                "condition": Pruning(text) if kind == "inner" else text,
                "args": self._runner.args,
            }
        left, right = sides
        relabelled = _relabelled(left, "left", options) | _relabelled(right, "right", options)
        systems = [
            self._settle_crs(left, "left", options, distance),
            self._settle_crs(right, "right", options, distance),
        ]
        if systems.count(None) == 1:
            _assume_one_crs(left, right, options, systems)
        self._check_degrees(spatial, distance, systems[0] or systems[1])
        options["columns"] = [name for name in right.columns if name.lower() in needed]
        if spatial.predicate != "nearest":
            rows = api.join(left, right, spatial.predicate, how=kind, **options | distance)
        else:
            rows = api.nearest(left, right, how=kind, **options | distance)
        self._runner.has_joined = True
        brought = options["columns"] if kind not in ("semi", "anti") else []
        names = [*left.columns, *brought, measured]
        wanted = {
            new: old for new, old in zip(names, rows.columns, strict=False) if new.lower() in needed
        }
        rows = reshaped(rows, wanted or {names[0]: rows.columns[0]})
        return _with_metadata(rows, relabelled)

    def outer_by_ids(
        self,
        frames: list[DataFrame],
        kind: str,
        inner: Callable[[list[DataFrame], set[str]], DataFrame],
    ) -> DataFrame:
        """Make an outer, semi or anti join of an inner one, whatever its conditions are."""
        ours, theirs = self.fresh_name(), self.fresh_name()
        left, right = numbered(narrowed(frames[0]), ours), numbered(narrowed(frames[1]), theirs)
        pairs = inner([left, right], {ours, theirs}).select(ours, theirs)
        if kind in ("semi", "anti"):
            return left.join(pairs, ours, kind).drop(ours)
        matched = left.join(pairs, ours, "inner" if kind == "right" else "left")
        return matched.join(right, theirs, kind).drop(ours, theirs)


def numbered(df: DataFrame, name: str) -> DataFrame:
    """Add a column of ids, and hold the rows on the executors so that no retry can change them."""
    return checkpointed(df.select("*", F.monotonically_increasing_id().alias(name)))


def turned_kind(kind: str) -> str:
    return _TURNED.get(kind, kind)


def _without_srid(value: Any) -> tuple[Any, str | None]:
    """Return a geometry without the ST_SetSRID around it, and the CRS that that states."""
    value = without_parsing(value)
    if is_call(value, "ST_SetSRID") and len(value.expressions) == 2:
        srid = value.expressions[1]
        if srid.is_int and not edges_of(srid.to_py()) and (crs := crs_of_srid(srid.to_py())):
            return without_parsing(value.expressions[0]), crs
    return value, None


def _spelled(frame: DataFrame, name: str) -> str:
    return next(own for own in frame.columns if own.lower() == name.lower())


def _relabelled(frame: DataFrame, side: str, options: dict[str, Any]) -> dict[str, Any]:
    """Return the metadata of a column to which a join will give the CRS that is stated for it."""
    if f"{side}_crs" not in options or not isinstance(name := options[f"{side}_on"], str):
        return {}
    return {(name := _spelled(frame, name)): frame.schema[name].metadata}


def _with_metadata(frame: DataFrame, metadata: dict[str, Any]) -> DataFrame:
    for name in metadata.keys() & set(frame.columns):
        frame = frame.withMetadata(name, metadata[name])
    return frame


def _as_array(value: Any) -> pa.Array:
    if hasattr(value, "asDict"):
        value = value.asDict()
    return pa.array([bytes(value) if isinstance(value, bytearray) else value])


def _side(frame: DataFrame, side: str, options: dict[str, Any]) -> Side:
    return side_of(frame, side, options[f"{side}_on"], options.get(f"{side}_crs"))


def _measures_on_sphere(
    spatial: Spatial, frame: DataFrame, side: str, options: dict[str, Any]
) -> bool:
    return spatial.amount is not None and bool(_side(frame, side, options).geo_type.spherical)


def _assume_one_crs(
    left: DataFrame, right: DataFrame, options: dict[str, Any], systems: list[str | None]
) -> None:
    """Take a side with no CRS to be in the other's, as functions do, if its first rows fit that."""
    known, crs = ("left", systems[0]) if systems[0] else ("right", systems[1])
    unknown, frames = _TURNED[known], {"left": left, "right": right}

    def boxes(name: str) -> np.ndarray:
        found = first_shapes(_side(frames[name], name, options)).shapes.box
        return found[found[:, 0] <= found[:, 2]]

    assert crs is not None
    strays = is_off_globe(boxes(unknown))
    looks_like_degrees = 2 * strays.sum() <= len(strays)
    if len(strays) and looks_like_degrees != is_geographic(crs):
        if (
            is_geographic(crs)
            or not meeting_any(boxes(unknown), np.array([extent(boxes(known))])).any()
        ):
            raise InputError(
                f"one geometry of a join is in {describe(crs)}, and the other has no CRS and does "
                "not look to be in that one. State it, as in ST_SetSRID(geometry, 4326)."
            )
    options[f"{unknown}_crs"] = crs
