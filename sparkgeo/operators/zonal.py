"""Zonal statistics: each pair of a raster's window and a zone gives partial totals."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Floats, Integers, frozen
from sparkgeo.batches import Batches, assemble, regroup
from sparkgeo.geometry.crs import LON_LAT, metres_per_unit
from sparkgeo.geometry.datums import transformer
from sparkgeo.kernels.coverage import Outlines, Pixels, tally_classes, total_values
from sparkgeo.kernels.density import place_in_space
from sparkgeo.matching.search import Search
from sparkgeo.operators.aggregate import distinct_chunks, zone_rows
from sparkgeo.operators.join import KEY
from sparkgeo.operators.totals import COUNT
from sparkgeo.rasters.tiles import PixelReader, Raster, Tile, has_data, scaled

COVER, VALUE, AREA = "cover", "value", "area_m2"
STATES = (COVER, "total", "average", "squares", "least", "most")
# A pixel's area is interpolated over so many metres, to about a part in a million.
_AREA_STEP_M = 10_000
_Part = tuple[Integers, dict[str, np.ndarray]]


@dataclass(frozen=True)
class ZonalRows:
    """Emits KEY and COUNT with STATES, or if `categorical`, with VALUE, COVER and AREA.

    The probe side's one value is the window's number. Zones follow, as in an aggregate.
    """

    raster: Raster
    categorical: bool
    schema: pa.Schema

    def __call__(self, search: Search, batches: Batches) -> Batches:
        with PixelReader(self.raster) as reader:
            yield from regroup(self._totals(search, batches, reader))
        yield from zone_rows(search, self.schema)

    def _totals(self, search: Search, batches: Batches, reader: PixelReader) -> Batches:
        outlines, changes = Outlines.of(search.matcher.index.layer.shapes), np.zeros((0, 0))
        for part, pairs in distinct_chunks(search, batches):
            numbers = part[search.query.probe.values[0]].to_numpy()
            first, matched = pairs.by_probe(len(part))
            for row in np.flatnonzero(np.diff(first)):
                tile, extent = self.raster.locate(numbers[row])
                zones = matched[first[row] : first[row + 1]].astype(np.int64)
                shifts, extent = self._reached(tile, extent, outlines.shapes.box[zones])
                if not shifts:
                    continue
                if changes.shape != (tile.window[1], tile.window[0] + 1):
                    changes = np.zeros((tile.window[1], tile.window[0] + 1))
                pixels, find = (
                    reader.read(tile, extent),
                    self._classes if self.categorical else _states,
                )
                for shift in shifts:
                    for owners, columns in find(
                        outlines, zones, tile, extent, shift, pixels, changes
                    ):
                        named = {
                            name: pa.array(each).cast(self.schema.field(name).type, False)
                            for name, each in columns.items()
                        }
                        named |= {
                            KEY: search.indexed_copies.keys(owners),
                            COUNT: pa.repeat(1, len(owners)),
                        }
                        yield assemble(self.schema, len(owners), named)

    def _reached(self, tile: Tile, extent: Integers, boxes: Floats) -> tuple[list[float], Integers]:
        """Return the turns at which zones meet a window, and the part of it that they reach."""
        box, turn = np.append(boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)), self.raster.turn
        shifts, ends = list[float](), list[Floats]()
        for shift in (0.0, -turn, turn) if turn else (0.0,):
            corners = tile.in_pixels(box[[[0, 1], [2, 1], [2, 3], [0, 3]]] - [shift, 0])
            low = np.maximum(np.floor(corners.min(axis=0)), extent[:2])
            high = np.minimum(np.ceil(corners.max(axis=0)), extent[2:])
            if (low < high).all():
                shifts, ends = [*shifts, float(shift)], [*ends, low, high]
        return shifts, np.append(np.min(ends, 0), np.max(ends, 0)).astype(int) if ends else extent

    def _classes(
        self,
        outlines: Outlines,
        zones: Integers,
        tile: Tile,
        extent: Integers,
        shift: float,
        pixels: Pixels,
        changes: Floats,
    ) -> Iterator[_Part]:
        values, known = pixels.values, has_data(pixels)
        if values.dtype.itemsize == 1:
            classes, codes = (
                np.arange(256, dtype=np.uint8).view(values.dtype),
                values.view(np.uint8),
            )
        else:
            encoded = pa.array(values.ravel() + 0).dictionary_encode()
            classes, codes = encoded.dictionary.to_numpy(), encoded.indices.to_numpy()
        codes = np.where(known, codes.reshape(values.shape), np.int32(-1)).astype(
            np.int32, copy=False
        )
        given = tile.frame(extent[:2], shift), codes, self._pixel_areas(tile, extent), changes
        totals, out, at = (
            np.zeros((len(classes), 2)),
            np.empty((len(classes) + 8 * len(zones), 4)),
            0,
        )
        while at < len(zones):
            at, count = tally_classes(outlines, zones, at, *given, totals, out)
            owners, code, cover, area = out[:count].T.copy()
            yield (
                owners.astype(np.int64),
                {VALUE: scaled(tile, classes[code.astype(int)]), COVER: cover, AREA: area},
            )

    def _pixel_areas(self, tile: Tile, extent: Integers) -> Floats:
        """Return square metres on the ground, for each row at even steps along it."""
        size, crs = extent[2:] - extent[:2], self.raster.crs
        metres = size * np.hypot(*tile.affine[:, :2]) * metres_per_unit(crs)
        knots = np.minimum(metres // _AREA_STEP_M + 2, size.clip(2)).astype(int)
        if self.raster.turn and not tile.affine[1, 0]:
            knots[0] = 2
        columns, rows = (np.linspace(0.5, n - 0.5, k) for n, k in zip(size, knots, strict=True))
        centres = np.dstack(np.meshgrid(columns, rows)).reshape(-1, 1, 2) + extent[:2]
        around = tile.on_map(centres + np.array([[-1, 0], [1, 0], [0, -1], [0, 1]]) / 20).reshape(
            -1, 2
        )
        places, xyz = (
            np.column_stack(transformer(crs, LON_LAT).transform(*around.T)),
            np.empty((len(around), 3)),
        )
        place_in_space(frozen(places), xyz)
        west, east, north, south = xyz.reshape(-1, 4, 3).transpose(1, 0, 2)
        areas = 100 * np.linalg.norm(np.cross(east - west, south - north), axis=1)
        # Off the edge of a world map, a pixel has its nominal area.
        nominal = abs(np.linalg.det(tile.affine[:, :2])) * metres_per_unit(crs) ** 2
        areas = np.where(np.isfinite(areas), areas, nominal).reshape(len(rows), len(columns))
        return np.column_stack(
            [np.interp(np.arange(size[1]) + 0.5, rows, each) for each in areas.T]
        )


def _states(
    outlines: Outlines,
    zones: Integers,
    tile: Tile,
    extent: Integers,
    shift: float,
    pixels: Pixels,
    changes: Floats,
) -> Iterator[_Part]:
    total_values(
        outlines,
        zones,
        tile.frame(extent[:2], shift),
        pixels,
        changes,
        out := np.empty((len(zones), 6)),
    )
    cover, total, squares, least, most, origin = out[out[:, 0] > 0].T
    with np.errstate(invalid="ignore"):
        spread = (squares - total**2 / cover).clip(0) * tile.scale**2
    total, ends = (
        (total + origin * cover) * tile.scale + tile.offset * cover,
        scaled(tile, np.array([least, most])),
    )
    states = cover, total, total / cover, spread, ends.min(axis=0), ends.max(axis=0)
    yield zones[out[:, 0] > 0], dict(zip(STATES, states, strict=True))
