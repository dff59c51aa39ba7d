"""The pixel under each point. A pixel's key is its window's number, and then its place there."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import shapely

from sparkgeo.arrays import Floats, Integers
from sparkgeo.batches import Batches
from sparkgeo.errors import InputError
from sparkgeo.geometry.layer import Layer
from sparkgeo.geometry.reprojection import move_points
from sparkgeo.kernels.box_tree import build_rtree
from sparkgeo.kernels.shapes import POINT
from sparkgeo.matching.columns import Columns
from sparkgeo.matching.pairs import Pairs, runs_met
from sparkgeo.rasters.tiles import PixelReader, Raster, has_data, scaled

PLACE_BITS = 26
# So much of a raster stays decoded in each task, which then needs its points in no order.
CACHED_BYTES = 256 << 20


@dataclass(frozen=True)
class Sampler:
    raster: Raster
    columns: Columns

    def keys(self, batches: Batches) -> Iterator[pa.Array]:
        """Yield null for a point outside. One on a pixel's edge is in the later column or row."""
        raster, tiles = self.raster, build_rtree(shapely.bounds(self.raster.outlines))
        for batch in batches:
            found = Layer.of(self.columns.reader.read(batch[0]))
            if not found.holds_only(POINT):
                raise InputError(
                    f"sg.sample takes points, and {self.columns.reader.label} holds other shapes. "
                    "Use sg.zonal_stats, or their centroids."
                )
            xy = np.column_stack(move_points(found.points(), self.columns.crs, raster.crs))
            keys, rows = np.full(len(xy), -1), np.flatnonzero(np.isfinite(xy[:, 0]))
            for shift in (0, raster.turn, -raster.turn) if raster.turn else (0,):
                places, every = xy[rows] + (shift, 0), np.zeros(len(rows), np.int64)
                near = Pairs(np.arange(len(rows)), every)
                if len(raster.tiles) > 1:
                    near = runs_met(
                        tiles.tree, np.tile(places, 2), every, every + len(raster.tiles), 1
                    )
                for leaf, own in _grouped(near.indexed, near.probe):
                    self._place(int(tiles.item[leaf]), places[own], rows[own], keys)
                rows = rows[keys[rows] < 0]
            yield pa.array(keys, mask=keys < 0)

    def _place(self, at: int, xy: Floats, rows: Integers, keys: Integers) -> None:
        tile = self.raster.tiles[at]
        x, y = np.floor(tile.in_pixels(xy)).T
        inside = (x >= 0) & (y >= 0) & (x < tile.size[0]) & (y < tile.size[1])
        across, column = np.divmod(x[inside].astype(np.int64), tile.window[0])
        down, row = np.divmod(y[inside].astype(np.int64), tile.window[1])
        windows = self.raster.first_window[at] + down * tile.across + across
        keys[rows[inside]] = windows << PLACE_BITS | row * tile.window[0] + column

    def values(self, batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        with PixelReader(self.raster, CACHED_BYTES >> 20) as reader:
            for batch in batches:
                keys = batch.fill_null(-1).to_numpy()
                values, known = np.zeros(len(keys), self.raster.dtype), np.zeros(len(keys), bool)
                placed = np.flatnonzero(keys >= 0)
                for window, own in _grouped(keys[placed] >> PLACE_BITS, placed):
                    tile, extent = self.raster.locate(window)
                    row, column = np.divmod(keys[own] & (1 << PLACE_BITS) - 1, tile.window[0])
                    part = np.array([column.min(), row.min(), column.max() + 1, row.max() + 1])
                    pixels, at = (
                        reader.read(tile, np.tile(extent[:2], 2) + part),
                        (row - part[1], column - part[0]),
                    )
                    picked = pixels._replace(
                        values=pixels.values[at],
                        mask=pixels.mask[at] if tile.has_mask else pixels.mask,
                    )
                    values[own], known[own] = scaled(tile, picked.values), has_data(picked)
                yield pa.array(values, mask=~known)


def _grouped(keys: Integers, rows: Integers) -> Iterator[tuple[int, Integers]]:
    encoded = pa.array(keys).dictionary_encode()
    codes = encoded.indices.to_numpy().astype(np.int64)
    first, members = Pairs(codes, rows).by_probe(len(encoded.dictionary))
    for at, key in enumerate(encoded.dictionary.to_pylist()):
        yield key, members[first[at] : first[at + 1]]
