"""From an Arrow column to valid geometries, under the caller's policy for bad ones."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from sparkgeo.arrays import Flags, Integers, Objects, frozen
from sparkgeo.errors import InputError
from sparkgeo.geometry.arcs import drawn, drawn_vertex_counts
from sparkgeo.geometry.buffers import binary_array, binary_parts, present
from sparkgeo.geometry.crs import ORIENTED, crs_of_srid, edges_of, full_turn
from sparkgeo.geometry.encodings import EWKT_SRID, UnparsedError, geoarrow_to_wkb, normalise
from sparkgeo.geometry.layer import Layer, Points, shapely_to_wkb
from sparkgeo.geometry.longitudes import (
    OVERLAP,
    crossed_rings,
    cut,
    has_jumps,
    is_past_the_edge,
    trim_layer,
    wrap_layer,
    wrap_points,
)
from sparkgeo.geometry.wkb_types import row_types
from sparkgeo.kernels.shapes import NOTHING, vertex_counts
from sparkgeo.kernels.validity import prove_valid
from sparkgeo.kernels.wkb import FAULTS, read_points, read_shapes, read_srids, write_srids

log = logging.getLogger("sparkgeo")

# GEOS holds this many vertices at a time, which also shares the work among threads.
_VERTICES_PER_CHECK = 100_000
MIXED_EDGES = (
    "would mix spherical and planar edges, or oriented rings and others. Give both one kind with "
    "edges=, or with ST_TessellateGeom or ST_TessellateGeog."
)


@dataclass(frozen=True)
class GeometryReader:
    """`label` names the column in messages; `invalid` is "repair", "error" or "skip".

    It is None, which repairs, where the call has no such option for a message to advise.
    `srid` is set where the CRS was taken from the first values, and the others must agree.
    `turn` is 360 degrees where x is a longitude, which `read` then takes to be periodic.
    `edges` is SPHERICAL, perhaps with ORIENTED, for shapes that are to be drawn along their arcs.
    """

    label: str
    layout: str | None = None
    invalid: str | None = None
    srid: int = 0
    turn: float = 0
    edges: int = 0

    def read(self, column: pa.Array, threads: int = 1) -> Points | Layer:
        """Return geometries as joins see them: Points if every row is one or null, or a Layer."""
        return self.for_matching(self.decode(column), threads)

    def for_matching(self, decoded: Points | Layer, threads: int = 1) -> Points | Layer:
        if isinstance(decoded, Points):
            return wrap_points(decoded, self.turn)
        valid = self.make_valid(self._without_jumps(decoded, OVERLAP), threads)
        return wrap_layer(valid, self.turn)

    def as_drawn(self, column: pa.Array) -> Layer:
        """Return valid geometries at their own longitudes, to make results from."""
        layer = self.make_valid(self._without_jumps(Layer.of(self.decode(column)), 0))
        return trim_layer(layer) if self.edges else layer

    def beyond_the_edge(self, decoded: Points | Layer) -> Points | Layer | None:
        """Return the rows that lie past the map's edge, left there, and nulls for the others."""
        if isinstance(decoded, Points):
            if (wrapped := wrap_points(decoded, self.turn)) is decoded:
                return None
            moved = np.abs(wrapped.x - decoded.x) > 0
            return Points(frozen(np.where(moved, decoded.x, np.nan)), decoded.y)
        if not self.turn or not (past := is_past_the_edge(decoded.shapes.box, self.turn)).any():
            return None
        return self.make_valid(self._without_jumps(decoded.only(past), 0))

    def _without_jumps(self, layer: Layer, overlap: float) -> Layer:
        if self.edges or not (jumping := has_jumps(layer, self.turn)).any():
            return layer
        given = layer.to_shapely(np.flatnonzero(jumping), on_invalid="fix")
        shapes = np.array([cut(shape, self.turn, -self.turn / 2, overlap) for shape in given])
        crossed = dict(crossed_rings(given, self.turn))
        if crossed and self.invalid != "repair":
            shapes[list(crossed)] = self._replace(np.array(list(crossed.values())))
        return layer.replaced(jumping, shapes, len(crossed))

    def decode(self, column: pa.Array) -> Points | Layer:
        return self.along_arcs(self.vertices(column))

    def along_arcs(self, decoded: Points | Layer) -> Points | Layer:
        if not self.edges or isinstance(decoded, Points):
            return decoded
        oriented = bool(self.edges & ORIENTED)
        return drawn(decoded, oriented, lambda rings: self._replace(rings)[0] is not None)

    def drawn_bytes(self, column: pa.Array) -> Integers:
        """Return the size of each spherical shape, once it is drawn."""
        decoded = self.vertices(column)
        if isinstance(decoded, Points):
            return np.zeros(len(column), np.int64)
        return 16 * drawn_vertex_counts(decoded)

    def vertices(self, column: pa.Array) -> Points | Layer:
        """Return the geometries as they are written."""
        if self.srid:
            self.one_srid(column)
        wkb = self._normalise(column)
        if isinstance(wkb, Points):
            return Points(frozen(wkb.x), frozen(wkb.y))
        offsets, data = binary_parts(wkb)
        valid, x, y = present(wkb), np.empty(len(wkb)), np.empty(len(wkb))
        if read_points(offsets, data, valid, x, y):
            return Points(frozen(x), frozen(y))
        shapes, faults = read_shapes(offsets, data, valid)
        if faults.any() and self.invalid != "skip":
            row = int(np.flatnonzero(faults)[0])
            value = wkb[row].as_py()
            raise InputError(
                f"{self.label} holds corrupt WKB ({len(value)} bytes, starting "
                f"{value[:12].hex()}): {FAULTS[faults[row]]}. Fix the value, or filter out its row."
                + self._advice
            )
        if self.turn:
            self.require_its_edges(wkb)
        return Layer(shapes, wkb, int(np.count_nonzero(faults)))

    def require_its_edges(self, column: pa.Array) -> None:
        if not self.edges and (srids := self.srids(column)).any() and edges_of(srids).any():
            raise InputError(
                f"{self.label} is said to be planar, and holds geographies. Say which it is with "
                "sg.with_geometry(..., edges=)."
            )

    def make_valid(self, layer: Layer, threads: int = 1) -> Layer:
        """Return the layer itself if it is valid, or else one with invalid rows replaced."""
        valid = np.empty(len(layer), bool)
        prove_valid(layer.shapes, lambda: layer.edges, valid, threads)
        if valid.all():
            return layer
        unproven = np.flatnonzero(~valid)
        share = np.cumsum(vertex_counts(layer.shapes)[unproven]) // _VERTICES_PER_CHECK
        groups = np.split(unproven, np.flatnonzero(np.diff(share)) + 1)
        with ThreadPoolExecutor(threads) as pool:
            valid[unproven] = np.concatenate(list(pool.map(lambda g: _is_valid(layer, g), groups)))
        invalid = np.flatnonzero(~valid)
        if not len(invalid):
            return layer
        replacements = self._replace(layer.to_shapely(invalid, on_invalid="fix"))
        return layer.replaced(~valid, replacements, len(invalid))

    def to_stored(self, column: pa.Array) -> pa.Array:
        """As `to_iso_wkb`, for a file that will state this reader's kind of edge."""
        if pa.types.is_binary(column.type):
            self.require_its_edges(column)
        return self.to_iso_wkb(column)

    def to_iso_wkb(self, column: pa.Array) -> pa.Array:
        """Return the column as GeoParquet stores it, unrepaired."""
        if pa.types.is_nested(column.type):
            return geoarrow_to_wkb(column, self.layout, self.label)
        if self.srid:
            self.one_srid(column)
        wkb = self._normalise(column)
        if isinstance(wkb, Points):
            return wkb.to_wkb()
        if isinstance(decoded := self.vertices(wkb), Layer) and decoded.invalid_rows:
            wkb = pc.if_else(pa.array(decoded.shapes.kind == NOTHING), None, wkb)
        types, is_iso = row_types(wkb)
        if not (other := ~is_iso).any():
            return wkb
        if isinstance(decoded, Points) and types.max() == 1:
            return pc.if_else(wkb.is_valid(), decoded.to_wkb(), None)
        values = wkb.filter(other).to_numpy(zero_copy_only=False)
        rewritten = shapely_to_wkb(shapely.from_wkb(values, on_invalid="fix"))
        return pc.replace_with_mask(wkb, pa.array(other), rewritten)

    def with_srid(self, srid: int, column: pa.Array) -> pa.Array:
        """Return EWKB with a geography's SRID, or for 0, with each value's own in the plane.

        What cannot be read stays so, for a later call to judge.
        """
        own = replace(self, invalid="skip").srids(column)
        own -= edges_of(own)
        for number in np.unique(own[own > 0]).tolist() if srid else ():
            if full_turn(crs_of_srid(number)) != 360:
                raise InputError(
                    f"spherical edges need lon/lat in degrees, and {self.label} holds a value with "
                    f"SRID {number}. Use ST_Transform first."
                )
        if pa.types.is_nested(column.type):
            axes = column.flatten()[:2] if pa.types.is_struct(column.type) else [column]
            is_whole = np.logical_and.reduce(list(map(present, axes)))
            column = pc.if_else(is_whole, geoarrow_to_wkb(column, self.layout, self.label), None)
        wkb = normalise(column, None, self.label, lenient=True)
        wkb = wkb.to_wkb() if isinstance(wkb, Points) else wkb
        if wkb.null_count > column.null_count and pa.types.is_string(column.type):
            is_blank = pc.equal(pc.ascii_trim_whitespace(column), "")
            wkb = pc.coalesce(wkb, pc.if_else(is_blank, None, column).cast(pa.binary()))
        offsets, data = binary_parts(wkb)
        ends = np.empty(len(offsets), np.int64)
        out = np.empty(offsets[-1] - offsets[0] + 4 * len(wkb), np.uint8)
        write_srids(offsets, data, np.full(len(own), srid) if srid else own, ends, out)
        return binary_array(ends, out, present(wkb))

    def report(self, invalid_rows: int) -> None:
        if invalid_rows:
            done = "Skipped" if self.invalid == "skip" else "Repaired"
            log.warning("%s %d invalid geometries in %s.", done, invalid_rows, self.label)

    def srids(self, column: pa.Array) -> Integers:
        """Return the SRID that each EWKB or EWKT value carries, or 0."""
        srids = np.zeros(len(column), np.int64)
        if not pa.types.is_nested(column.type) and not isinstance(
            wkb := self._normalise(column), Points
        ):
            read_srids(*binary_parts(wkb), srids)
        if pa.types.is_string(column.type):
            found = pc.struct_field(pc.extract_regex(column, EWKT_SRID), "srid")
            srids += found.cast(pa.int64()).fill_null(0).to_numpy()
        return srids

    def one_srid(self, column: pa.Array) -> int:
        """Return the SRID of those values that carry one, or 0."""
        srids = np.append(self.srids(column), self.srid)
        if (others := srids[(srids != srids.max()) & (srids != 0)]).size:
            if edges_of(others[0]) != edges_of(srids.max()):
                raise InputError(f"{self.label} {MIXED_EDGES}")
            raise InputError(
                f"{self.label} carries different SRIDs ({others[0]} and {srids.max()}). Bring them "
                "into one with ST_Transform."
            )
        return int(srids.max())

    def _normalise(self, column: pa.Array) -> Points | pa.Array:
        try:
            return normalise(column, self.layout, self.label, lenient=self.invalid == "skip")
        except UnparsedError as error:
            raise InputError(f"{error}{self._advice}") from None

    @property
    def _advice(self) -> str:
        return ' With invalid="skip", such rows match nothing.' if self.invalid else ""

    def _replace(self, invalid: Objects) -> Objects:
        if self.invalid == "error":
            reason = shapely.is_valid_reason(invalid[0])
            if reason in (None, "Valid Geometry"):
                reason = "a ring is not closed, or a path is too short"
            raise InputError(
                f"{self.label} holds an invalid geometry: {reason}. "
                'Pass invalid="repair" to test against a repaired copy, or invalid="skip".'
            )
        if self.invalid == "skip":
            return np.full(len(invalid), None, object)
        repaired: Objects = shapely.make_valid(invalid, method="structure")
        return repaired


def _is_valid(layer: Layer, rows: Integers) -> Flags:
    valid: Flags = shapely.is_valid(layer.to_shapely(rows, on_invalid="ignore"))
    return valid
