"""Zones as a raster sees them: polygons in its own CRS."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import shapely

from sparkgeo.arrays import Objects
from sparkgeo.errors import InputError
from sparkgeo.geometry.crs import describe, full_turn, is_geographic, same_crs
from sparkgeo.geometry.layer import Layer, shapely_to_wkb
from sparkgeo.geometry.longitudes import trim_layer
from sparkgeo.geometry.parts import of_dimension
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.geometry.reprojection import densified, move_box, move_layer, move_onto, move_vertices
from sparkgeo.kernels.shapes import COLLECTION, KIND_NAMES, LINES, NOTHING, POINT, POINTS


@dataclass(frozen=True, kw_only=True)
class ZoneReader(GeometryReader):
    """Reads as `own` does in the CRS `source`, and moves to `target`, where `extent` matters."""

    own: GeometryReader
    source: str
    target: str
    extent: tuple[float, ...]

    def vertices(self, column: pa.Array) -> Layer:
        layer = Layer.of(self.own.decode(column))
        kinds = layer.shapes.kind
        if (flat := np.isin(kinds, (POINT, POINTS, LINES))).any():
            raise InputError(
                f"zones are polygons, and {self.label} holds a "
                f"{KIND_NAMES[kinds[flat][0]]}. Buffer "
                "it, or for points use sg.sample."
            )
        if (same_crs(self.source, self.target) and COLLECTION not in kinds) or layer.wkb is None:
            return layer
        layer = Layer.of(self.own.for_matching(layer))
        if (mixed := layer.shapes.kind == COLLECTION).any():
            shapes = layer.to_shapely(np.flatnonzero(mixed))[:, None]
            layer = layer.replaced(mixed, _areas(shapely.union_all(shapes, axis=1)))
        if same_crs(self.source, self.target) or is_geographic(self.target):
            return move_layer(layer, self.source, self.target)
        rows, moved = (
            np.flatnonzero(layer.shapes.kind != NOTHING),
            np.full(len(layer), None, object),
        )
        shapes = shapely.force_2d(trim_layer(layer).to_shapely(rows))
        # A projection may have no place for the far parts of a zone.
        if (near := move_box(np.array(self.extent), self.target, self.source)) is not None:
            shapes, frame = shapes.copy(), shapely.box(*near)
            is_cut = ~shapely.covers(frame, shapes)
            shapes[is_cut] = _areas(shapely.intersection(shapes[is_cut], frame))
        rows, shapes = rows[~shapely.is_missing(shapes)], shapes[~shapely.is_missing(shapes)]
        if len(rows) and full_turn(self.source):
            frames = np.full(len(rows), shapely.box(*self.extent))
            moved[rows] = move_onto(shapes, self.source, frames, self.target)
        elif len(rows):
            dense = densified(shapes, self.source, self.target)
            moved[rows] = move_vertices(dense, self.source, self.target)
        if shapely.is_missing(moved[rows]).any():
            raise InputError(
                f"a zone in {self.label} reaches where the raster's CRS, {describe(self.target)}, "
                "has no place for it. Clip the zones with sg.overlay first."
            )
        return Layer.from_wkb(shapely_to_wkb(_areas(moved)), layer.invalid_rows)


def _areas(shapes: Objects) -> Objects:
    return of_dimension(shapes, np.full(len(shapes), 2))
