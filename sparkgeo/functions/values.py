"""A batch of geometries as functions pass it along, converted only as far as each needs."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from sparkgeo.arrays import Flags, Floats, Integers, Objects, frozen
from sparkgeo.errors import InputError
from sparkgeo.geometry.buffers import from_records, present
from sparkgeo.geometry.crs import (
    LON_LAT,
    SPHERICAL,
    crs_of_srid,
    describe,
    edges_of,
    full_turn,
    same_crs,
)
from sparkgeo.geometry.encodings import normalise
from sparkgeo.geometry.layer import Layer, Points, box_sides, shapely_to_wkb
from sparkgeo.geometry.longitudes import (
    has_jumps,
    in_one_piece,
    is_past_the_edge,
    is_stray,
    trim_layer,
    wrap_shapes,
)
from sparkgeo.geometry.reader import MIXED_EDGES, GeometryReader
from sparkgeo.geometry.wkb_types import row_types
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.schema.labels import label_in
from sparkgeo.spark.lineage.functions import TAGGED

_VALUE, _WITNESS = TAGGED
# Begins the name of a witness to a column from which the value was made.
SOURCE = "sparkgeo_source"

_READER = GeometryReader("a function's argument")
# Values this large are often a zone repeated by a join, and are then decoded only once.
_BYTES_WORTH_SHARING = 256
# Beyond even a stray longitude.
_MOST_DEGREES = 1000
# No plane is this far from lon/lat by chance: most put their origin 100 km or more away.
_FAR_FROM_DEGREES = 10_000


def turn_of(number: int) -> float:
    """An SRID that PROJ does not know is some plane of the user's own."""
    try:
        return full_turn(crs_of_srid(number))
    except InputError:
        return 0


def turns_of(srids: Integers) -> Floats:
    return np.asarray(by_value(srids, lambda rows, n: np.full(len(rows), turn_of(n), float)))


class Distinct:
    """Geometries given in one form, with the others made on demand."""

    def __init__(self, given: Points | pa.Array | Objects) -> None:
        self._given = given
        self._matched: dict[float, Layer] = {}

    @cached_property
    def wkb(self) -> pa.Array:
        """Sound, and of any flavour."""
        given = self._given
        if isinstance(given, pa.Array):
            _ = self.decoded
            return given
        return given.to_wkb() if isinstance(given, Points) else shapely_to_wkb(given)

    @property
    def has_shapes(self) -> bool:
        """Whether GEOS holds them already."""
        return isinstance(self._given, np.ndarray) or "shapes" in vars(self)

    @property
    def iso_wkb(self) -> pa.Array:
        return _READER.to_iso_wkb(self.wkb) if isinstance(self._given, pa.Array) else self.wkb

    @cached_property
    def decoded(self) -> Points | Layer:
        given = self._given
        if isinstance(given, Points):
            return Points(frozen(given.x), frozen(given.y))
        return _READER.decode(given if isinstance(given, pa.Array) else self.wkb)

    @cached_property
    def valid(self) -> Layer:
        return _READER.make_valid(Layer.of(self.decoded))

    def for_matching(self, turn: float) -> Layer:
        """Return the geometries as a join sees them, in a CRS with this `full_turn`."""
        if turn and turn not in self._matched:
            self._matched[turn] = Layer.of(replace(_READER, turn=turn).for_matching(self.decoded))
        return self._matched[turn] if turn else self.valid

    def beyond_the_edge(self, turn: float) -> Points | Layer | None:
        return replace(_READER, turn=turn).beyond_the_edge(self.decoded)

    @cached_property
    def shapes(self) -> Objects:
        if isinstance(self._given, np.ndarray):
            return self._given
        if self.flat_points:
            return shapely.points(*self.flat_points, handle_nan="skip")
        with np.errstate(invalid="ignore"):
            return shapely.from_wkb(self.wkb.to_numpy(zero_copy_only=False), on_invalid="fix")

    @cached_property
    def flat_points(self) -> Points | None:
        """The coordinates, if they are all that there is to know."""
        if isinstance(self._given, np.ndarray) or not isinstance(self.decoded, Points):
            return None
        flat = isinstance(self._given, Points) or row_types(self.wkb)[0].max(initial=0) <= 1
        return self.decoded if flat else None


@dataclass(frozen=True)
class Geometries:
    """Row i is `distinct`'s geometry `picks[i]`, or null if that is -1."""

    distinct: Distinct
    picks: Integers
    srids: Integers

    @classmethod
    def of(cls, given: Points | pa.Array | Objects, srids: Integers | int) -> "Geometries":
        rows = len(given.x if isinstance(given, Points) else given)
        picks = np.arange(rows)
        if not isinstance(given, Points):
            picks[
                ~present(given) if isinstance(given, pa.Array) else shapely.is_missing(given)
            ] = -1
        return cls(Distinct(given), picks, np.broadcast_to(srids, rows))

    @classmethod
    def read(cls, column: pa.Array) -> "Geometries":
        column, geo_type = untagged(column)
        if srid := geo_type.get(SOURCE):
            return cls.read(column).defaulting_to(srid)
        if pa.types.is_null(column.type):
            column = column.cast(pa.binary())
        fields = [field.name for field in column.type] if pa.types.is_struct(column.type) else []
        stated = _srid_of(geo_type)
        if "wkb" in fields:  # Spark's own GEOMETRY
            srids = (
                pc.struct_field(column, "srid").fill_null(0).to_numpy() if "srid" in fields else 0
            )
            if b"geography" in (column.type.field("wkb").metadata or {}):
                srids = srids + np.int64(SPHERICAL)
            return cls.of(pc.struct_field(column, "wkb"), stated or srids)
        if fields == ["x", "y"]:
            points = normalise(column, None, _READER.label, lenient=False)
            whole = np.logical_and(*map(present, column.flatten()))
            return cls.of(points, stated).take(np.where(whole, np.arange(len(whole)), -1))
        if pa.types.is_nested(column.type):
            return cls.of(
                replace(_READER, layout=geo_type.get("layout")).to_iso_wkb(column), stated
            )
        if column.type not in (pa.binary(), pa.string(), pa.large_binary(), pa.large_string()):
            raise InputError(f"a function was given {column.type} where it needs a geometry.")
        if column.nbytes < _BYTES_WORTH_SHARING * len(column):
            return cls._parsed(column, stated)
        shared = column.dictionary_encode()
        return cls._parsed(shared.dictionary, stated).take(shared.indices.fill_null(-1).to_numpy())

    @classmethod
    def _parsed(cls, column: pa.Array, stated: int) -> "Geometries":
        parsed = normalise(column, None, _READER.label, lenient=False)
        if isinstance(parsed, Points) or edges_of(stated):
            return cls.of(parsed, stated)
        carried = _READER.srids(parsed if stated else column)
        if stated and carried.max(initial=0) < SPHERICAL:
            return cls.of(parsed, stated)
        # Spark's union labels all its rows as its first part, and a geography stays one.
        return cls.of(parsed, np.where(edges_of(carried), carried, stated) if stated else carried)

    def defaulting_to(self, srid: int) -> "Geometries":
        return replace(self, srids=np.where(self.srids != 0, self.srids, srid))

    def __len__(self) -> int:
        return len(self.picks)

    @property
    def present(self) -> Flags:
        return self.picks >= 0

    def take(self, rows: Integers) -> "Geometries":
        """Row -1 is a null."""
        return Geometries(
            self.distinct, np.append(self.picks, -1)[rows], np.append(self.srids, 0)[rows]
        )

    @property
    def shapes(self) -> Objects:
        return np.append(self.distinct.shapes, np.array([None]))[self.picks]

    @property
    def repaired(self) -> Objects:
        """Return the shapes as joins see them, for operations that fail on invalid ones."""
        if not self.distinct.valid.invalid_rows:
            return self.shapes
        return shapely.make_valid(self.shapes, method="structure")

    @property
    def sides(self) -> list[Floats]:
        return [side[self.picks] for side in box_sides(self.distinct.decoded)]

    def on_map(self, crs: str | None) -> Layer:
        """Return each row's valid geometry, at longitudes from -180 to 180 if it has any."""
        return trim_layer(self.distinct.for_matching(full_turn(crs))).take(self.picks)

    @property
    def jumps(self) -> Flags:
        """The rows that are known to be in lon/lat, and jump across the map."""
        found = np.zeros(len(self), bool)
        if self.srids.any() and isinstance(layer := self.distinct.decoded, Layer):
            turns = turns_of(self.srids)
            for turn in np.unique(turns).tolist():
                found |= has_jumps(layer, turn)[self.picks] & (turns == turn)
        return found & (edges_of(self.srids) == 0)

    @property
    def unbroken(self) -> "Geometries":
        """The same geometries, with each that jumps redrawn in one piece."""
        if not (jumps := self.jumps).any():
            return self
        shapes, turns = self.shapes, turns_of(self.srids)
        shapes[jumps] = list(map(in_one_piece, shapes[jumps], turns[jumps]))
        return self.like(shapes)

    @property
    def rejoined(self) -> "Geometries":
        """The same geometries, with each that is cut at 180 in one piece that runs past it."""
        west, _, east, _ = shapely.bounds(shapes := self.shapes).T
        rows = np.flatnonzero((east - west > 180) & (turns_of(self.srids) == 360))
        whole = wrap_shapes(self.take(rows).repaired, 360, 0) if len(rows) else shapes[rows]
        is_narrower = np.diff(shapely.bounds(whole)[:, ::2])[:, 0] < (east - west)[rows]
        shapes[rows[is_narrower]] = whole[is_narrower]
        return self.like(shapes)

    def beside(self, other: "Geometries") -> tuple[Objects, Objects]:
        """Return both sides' valid shapes, with the other's at the longitudes that these use."""
        srids = shared_srids(self.srids, other.srids)
        a, b = (replace(each, srids=srids).unbroken.repaired for each in (self, other))
        turns = turns_of(srids)
        for turn in np.unique(turns[turns > 0]).tolist():
            ours, theirs = shapely.bounds(a), shapely.bounds(b)
            rows = is_past_the_edge(ours, turn) | is_past_the_edge(theirs, turn)
            rows &= (turns == turn) & ~is_stray(np.nan_to_num(theirs), turn) & ~np.isnan(ours[:, 0])
            west = np.where(
                is_past_the_edge(ours, turn), (ours[:, 0] + ours[:, 2] - turn) / 2, -turn / 2
            )
            b[rows] = wrap_shapes(b[rows], turn, west[rows])
        return a, b

    def like(self, given: Points | Objects) -> "Geometries":
        return Geometries.of(given, self.srids)

    def on_earth(self, work: Callable[[Integers, str], Any]) -> Any:
        """Call `work` for the rows of each CRS. Those with none are in lon/lat, if they can be."""

        def in_crs(rows: Integers, number: int) -> Any:
            if not number:
                self.take(rows).require_degrees()
            return work(rows, crs_of_srid(number) or LON_LAT)

        return by_value(self.srids, in_crs)

    def require_degrees(self) -> None:
        farthest = np.abs(self.sides).max(axis=0)
        if (farthest > _MOST_DEGREES).any() and not (farthest <= _MOST_DEGREES).any():
            raise InputError(
                "a function needs to know where on Earth a geometry is, and this one has no SRID "
                "and is not in lon/lat. State its CRS, as in ST_SetSRID(geometry, 2263)."
            )

    def to_arrow(self) -> pa.Array:
        """Return EWKB, which carries the CRS from one function to the next, or WKB if unknown."""
        srids = np.maximum(self.srids, 0)
        if not srids.any():
            return self.iso_wkb()
        if (points := self.distinct.flat_points) is None or not srids[self.present].all():
            shapes = shapely.set_srid(self.shapes, srids.astype(np.int32))
            return pa.array(shapely.to_wkb(shapes, include_srid=True, byte_order=1), pa.binary())
        records = np.empty(len(self), "u1,<u4,<u4,<f8,<f8")
        records["f0"], records["f1"], records["f2"] = 1, 1 | 1 << 29, srids
        records["f3"], records["f4"] = points.take(self.picks)
        return from_records(records, self.present)

    def iso_wkb(self) -> pa.Array:
        wkb = self.distinct.iso_wkb
        if np.array_equal(self.picks, np.arange(len(wkb))):
            return wkb
        return wkb.take(pa.array(self.picks, mask=~self.present))


@dataclass(frozen=True)
class GeometryLists:
    """An array of geometries for each row, without its nulls."""

    lists: pa.Array
    members: Geometries

    @classmethod
    def read(cls, column: pa.Array) -> "GeometryLists":
        column, geo_type = untagged(column)
        members = Geometries.read(column.flatten()).defaulting_to(geo_type.get(SOURCE, 0))
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        offsets = np.append(0, np.cumsum(members.present))[np.append(0, np.cumsum(lengths))]
        places = np.flatnonzero(members.present)
        lists = pa.ListArray.from_arrays(offsets.astype(np.int32), places, mask=column.is_null())
        return cls(lists, members)

    @property
    def present(self) -> Flags:
        return pc.list_value_length(self.lists).fill_null(0).to_numpy() > 0

    def __len__(self) -> int:
        return len(self.lists)

    def take(self, rows: Integers) -> "GeometryLists":
        return replace(self, lists=self.lists.take(rows))

    def flattened(self) -> tuple[Geometries, Integers, Integers]:
        """Return the members, the row of each, and each row's SRID."""
        members = self.members.take(self.lists.flatten().to_numpy())
        owners = pc.list_parent_indices(self.lists).to_numpy()
        srids = np.zeros(len(self), np.int64)
        srids[owners[members.srids != 0]] = members.srids[members.srids != 0]
        shared_srids(members.srids, srids[owners])
        return members, owners, srids


def tagged(call: Callable[..., Any], geometry: Any, sources: Sequence[Any] = ()) -> Any:
    """Spell a struct of a geometry and a null whose type carries the column's metadata.

    The optimiser may swap a column for one with other metadata, but not change a literal's type.
    For an expression, `sources` are structs of the columns whose values it passes on.
    """
    named = [part for at, source in enumerate(sources) for part in (f"{SOURCE}{at}", source)]
    shown = call("named_struct", *named or (_VALUE, geometry))
    witness = call("if", False, call("array", shown), None)
    return call("named_struct", _VALUE, geometry, _WITNESS, witness)


def untagged(column: pa.Array) -> tuple[pa.Array, dict[str, Any]]:
    geo_type: dict[str, Any] = {}
    while pa.types.is_struct(column.type) and column.type.names == [_VALUE, _WITNESS]:
        shown, column = column.type.field(1).type.value_type, column.flatten()[0]
        if shown.names == [_VALUE]:
            geo_type = _geo_type_of(shown.field(0)) or geo_type
            continue
        for srid in (_srid_of(_geo_type_of(field.type.field(0))) for field in shown):
            shared_srids(np.array([geo_type.get(SOURCE, 0)]), np.array([srid]))
            geo_type = {SOURCE: srid} if srid else geo_type
    return column, geo_type


def _geo_type_of(field: pa.Field) -> dict[str, Any]:
    stored = (field.metadata or {}).get(b"SPARK::metadata::json", "{}")
    return label_in(json.loads(stored), "sparkgeo")


def _srid_of(geo_type: dict[str, Any]) -> int:
    return 0 if SOURCE in geo_type else GeometryType(**geo_type).srid


def shared_srids(a: Integers, b: Integers) -> Integers:
    """A geometry whose CRS is unknown is taken to be in the other's."""
    mixed = (a != b) & (a != 0) & (b != 0)
    for pair in np.unique(np.column_stack([a[mixed], b[mixed]]), axis=0).tolist():
        if edges_of(pair[0]) != edges_of(pair[1]):
            raise InputError(f"a function {MIXED_EDGES}")
        if same_crs(*map(crs_of_srid, pair)):
            continue
        ours, theirs = (describe(crs_of_srid(number)) for number in pair)
        raise InputError(
            f"a function was given geometries in mixed CRSs, {ours} and {theirs}. Bring one into "
            "the other's with ST_Transform."
        )
    return np.where(a != 0, a, b)


def require_one_plane(a: Geometries, b: Geometries, sees_columns: bool) -> None:
    """Refuse to take a geometry with no CRS to be in the other's, where it plainly is not."""
    for near, far in ((a, b), (b, a)):
        ours, theirs = int(near.srids[0]), int(far.srids[0])
        if ours and (theirs or not turn_of(ours)):
            continue
        if not (ours or theirs) and sees_columns:
            continue  # both are in a plane of the user's own
        first = np.arange(min(len(a), 8))
        if _lie_apart(near.take(first), far.take(first)) and _lie_apart(near, far):
            raise InputError(
                "a function was given one geometry that looks like lon/lat and one that does not, "
                "and cannot see the CRS of both. State each, as in ST_SetSRID(geometry, 2263)."
            )


def _lie_apart(degrees: Geometries, plane: Geometries) -> bool:
    x0, y0, x1, y1 = plane.sides
    gaps = np.maximum.reduce([x0, y0, -x1, -y1])
    if not (gaps > _FAR_FROM_DEGREES).any() or (gaps <= _FAR_FROM_DEGREES).any():
        return False
    sizes = np.abs(np.column_stack(degrees.sides))
    # Whole numbers, such as the origin's, are no sign of lon/lat.
    return bool((sizes % 1 > 0).any() and not (sizes > [360, 90, 360, 90]).any())


def by_value(values: Integers | Floats, work: Callable[[Integers, Any], Any]) -> Any:
    """Call `work(rows, value)` for each distinct value, and put its results back in row order."""
    if values.min() == values.max():
        return work(np.arange(len(values)), values[0].item())
    groups = [np.flatnonzero(values == value) for value in np.unique(values)]
    parts = [work(rows, values[rows[0]].item()) for rows in groups]
    order = np.argsort(np.concatenate(groups))
    if isinstance(parts[0], Geometries):
        shapes, srids = (
            np.concatenate([getattr(p, n) for p in parts]) for n in ("shapes", "srids")
        )
        return Geometries.of(shapes[order], srids[order])
    return pa.concat_arrays(list(map(pa.array, parts))).take(order)


def by_systems(a: Integers, b: Integers, work: Callable[[Integers, int, int], Any]) -> Any:
    """Call `work(rows, srid, other_srid)` for each pair of SRIDs."""
    pairs = np.maximum(a, 0).astype(np.int64) << 32 | np.maximum(b, 0)
    return by_value(pairs, lambda rows, pair: work(rows, *divmod(pair, 1 << 32)))


def lists_of(values: pa.Array | Integers, owners: Integers, rows: int) -> pa.Array:
    """Gather values, which are in the order of their owners, into a list for each row."""
    offsets = np.searchsorted(owners, np.arange(rows + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values)
