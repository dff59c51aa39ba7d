"""One band of a raster's files, cut into windows of whole blocks."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
import shapely

from sparkgeo.arrays import Floats, Integers, Objects
from sparkgeo.errors import InputError, extra_module
from sparkgeo.geometry.crs import crs_text, describe, full_turn, same_crs
from sparkgeo.kernels.coverage import Frame, Pixels

# A read costs about as much as decoding 20,000 pixels, so small blocks are read in squares.
_WINDOW_SIDE = 512
# One block is decoded whole, and then needs about 20 bytes a pixel.
_MOST_BLOCK_PIXELS = 1 << 25
_CACHE_MB = 64


@dataclass(frozen=True)
class Tile:
    """One file. `affine` turns (column, row, 1) into x and y. Sizes are columns, then rows."""

    path: str
    size: tuple[int, int]
    window: tuple[int, int]
    affine: Floats
    dtype: np.dtype
    nodata: float | None
    has_mask: bool
    scale: float
    offset: float

    @property
    def across(self) -> int:
        return -(-self.size[0] // self.window[0])

    @property
    def windows(self) -> int:
        return self.across * -(-self.size[1] // self.window[1])

    def extents(self, windows: Integers) -> Integers:
        """Return each window's first column and row, and the ends of both."""
        starts = np.column_stack(np.divmod(windows, self.across)[::-1]) * self.window
        return np.hstack([starts, np.minimum(starts + self.window, self.size)])

    def on_map(self, pixels: Floats | Integers) -> Floats:
        return np.asarray(pixels @ self.affine[:, :2].T + self.affine[:, 2])

    def in_pixels(self, xy: Floats) -> Floats:
        (a, b, x), (d, e, y) = self.affine
        if b or d:
            return np.asarray((xy - (x, y)) @ np.linalg.inv(self.affine[:, :2]).T)
        return (xy - (x, y)) / (a, e)

    def outlines(self, extents: Floats | Integers) -> Objects:
        return shapely.polygons(self.on_map(extents[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]))

    def frame(self, corner: Integers, shift: float) -> Frame:
        (x, y), (a, b, d, e) = self.on_map(corner), np.linalg.inv(self.affine[:, :2]).ravel()
        return x + shift, y, a, b, d, e


@dataclass(frozen=True)
class Raster:
    """Its windows are numbered through all of its tiles."""

    tiles: tuple[Tile, ...]
    crs: str
    band: int

    @classmethod
    def open(cls, paths: Sequence[str], band: int) -> "Raster":
        with ThreadPoolExecutor(16) as pool, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Dataset has no geotransform")
            tiles, systems = zip(*pool.map(lambda path: _tile(path, band), paths), strict=True)
        for path, crs in zip(paths, systems, strict=True):
            if not same_crs(systems[0], crs):
                raise InputError(
                    f"the tiles are in different CRSs: {paths[0]} in {describe(systems[0])}, and "
                    f"{path} in {describe(crs)}. Take each CRS's tiles by themselves."
                )
        inner = [
            tile.outlines(np.array([[0.01, 0.01, *np.subtract(tile.size, 0.01)]]))[0]
            for tile in tiles
        ]
        tree = shapely.STRtree(inner)
        for shift in {0, full_turn(systems[0])}:
            moved = shapely.transform(inner, partial(np.add, (shift, 0)))
            for a, b in tree.query(moved, "intersects").T:
                if a < b or shift:
                    raise InputError(
                        f"the tiles {paths[a]} and {paths[b]} overlap{' at 180' * bool(shift)}, so "
                        "a place there has two values. Leave one out, or make one mosaic of them "
                        "with gdalbuildvrt."
                    )
        return cls(tiles, systems[0], int(band))

    @cached_property
    def first_window(self) -> Integers:
        return np.cumsum([0, *(tile.windows for tile in self.tiles)])

    @cached_property
    def outlines(self) -> Objects:
        return np.array([tile.outlines(np.array([[0, 0, *tile.size]]))[0] for tile in self.tiles])

    @property
    def pixels(self) -> int:
        return sum(tile.size[0] * tile.size[1] for tile in self.tiles)

    @property
    def turn(self) -> float:
        return full_turn(self.crs)

    @property
    def dtype(self) -> np.dtype:
        """The type of its values, once they are scaled."""
        is_scaled = any((tile.scale, tile.offset) != (1, 0) for tile in self.tiles)
        is_whole = all(np.can_cast(tile.dtype, np.int64) for tile in self.tiles)
        return np.dtype(np.int64 if is_whole and not is_scaled else np.float64)

    def locate(self, window: int) -> tuple[Tile, Integers]:
        at = int(np.searchsorted(self.first_window, window, "right")) - 1
        return self.tiles[at], self.tiles[at].extents(np.array([window - self.first_window[at]]))[0]

    def window_outlines(self, windows: Integers) -> Objects:
        owners, found = (
            np.searchsorted(self.first_window, windows, "right") - 1,
            np.empty(len(windows), object),
        )
        for at in np.unique(owners):
            own = windows[owners == at] - self.first_window[at]
            found[owners == at] = self.tiles[at].outlines(self.tiles[at].extents(own))
        # A wide strip must not be taken to jump across the map.
        return shapely.segmentize(found, self.turn / 4) if self.turn else found


@contextlib.contextmanager
def _blaming(path: str) -> Iterator[None]:
    try:
        yield
    except extra_module("rasterio.errors", "raster").RasterioIOError as error:
        raise InputError(
            f"{path} is not a whole raster: it may have been cut short "
            f"({error.__cause__ or error})."
        ) from None


def _tile(path: str, band: int) -> tuple[Tile, str]:
    with _blaming(path), extra_module("rasterio", "raster").open(path) as file:
        if isinstance(band, bool) or not isinstance(band, Integral) or not 1 <= band <= file.count:
            raise InputError(f"band={band!r} is not from 1 to {file.count}, the bands of {path}.")
        if not file.crs or file.transform.is_identity or file.transform.is_degenerate:
            raise InputError(
                f"{path} has no CRS, or no place on the map. Set them with `rio edit-info`."
            )
        at, crs = (band := int(band)) - 1, crs_text(file.crs.to_wkt())
        size = _columns_on_globe(file.width, file.transform, full_turn(crs)), file.height
        if "complex" in file.dtypes[at]:
            raise InputError(f"{path} holds complex numbers. Write their modulus to a band first.")
        rows, columns = file.block_shapes[at]
        if rows * columns > _MOST_BLOCK_PIXELS:
            raise InputError(
                f"{path} has blocks of over {_MOST_BLOCK_PIXELS:,} pixels. Make it a COG."
            )
        # A file that is cut short has lost its last block.
        file.read(band, window=((size[1] - 1, size[1]), (size[0] - 1, size[0])))
        columns *= max(_WINDOW_SIDE // columns, 1)
        rows *= max(_WINDOW_SIDE**2 // (columns * rows), 1)
        tile = Tile(
            path,
            size,
            (columns, rows),
            np.array(file.transform[:6]).reshape(2, 3),
            np.dtype(file.dtypes[at]),
            file.nodatavals[at],
            _needs_mask({flag.name for flag in file.mask_flag_enums[at]}, file.nodatavals[at]),
            file.scales[at],
            file.offsets[at],
        )
        return tile, crs


def _columns_on_globe(width: int, place: Any, turn: float) -> int:
    """A grid with pixels centred on both -180 and 180 has that column twice."""
    around = turn / abs(place.a) if turn and not (place.b or place.d) else 0
    return min(width, round(around)) if around and abs(around - round(around)) < 0.01 else width


def _needs_mask(flags: set[str], nodata: float) -> bool:
    """Comparing with nodata is faster, but only GDAL knows -3.40282e38 for the least float."""
    is_rounded = "nodata" in flags and (abs(nodata) >= 1 << 24 or nodata % 1 > 0)
    return is_rounded or not flags & {"all_valid", "nodata"}


class PixelReader(contextlib.ExitStack):
    """Serves one task, and keeps a few files open."""

    def __init__(self, raster: Raster, cache_mb: int = _CACHE_MB) -> None:
        super().__init__()
        self._rasterio, self._band = extra_module("rasterio", "raster"), raster.band
        self.enter_context(self._rasterio.Env(GDAL_CACHEMAX=cache_mb << 20))
        self._files: dict[str, Any] = {}
        self.callback(lambda: [file.close() for file in self._files.values()])

    def read(self, tile: Tile, extent: Integers) -> Pixels:
        left, top, right, bottom = extent.tolist()
        with _blaming(tile.path):
            if tile.path not in self._files:
                if len(self._files) > 16:
                    self._files.pop(next(iter(self._files))).close()
                self._files[tile.path] = self._rasterio.open(tile.path)
            file, window = self._files[tile.path], ((top, bottom), (left, right))
            mask = file.read_masks(self._band, window=window) if tile.has_mask else _NO_MASK
            return Pixels(file.read(self._band, window=window), mask, _as_stored(tile))


_NO_MASK = np.empty((0, 0), np.uint8)


def _as_stored(tile: Tile) -> np.ndarray:
    """Return the nodata value in the band's type, unless no pixel could have it."""
    if tile.nodata is None:
        return np.empty(0, tile.dtype)
    with np.errstate(all="ignore"):
        stored = np.array([tile.nodata]).astype(tile.dtype)
    return stored if tile.dtype.kind == "f" or stored[0] == tile.nodata else stored[:0]


def has_data(pixels: Pixels) -> np.ndarray:
    found = pixels.values == pixels.values
    found &= pixels.values != pixels.nodata[0] if len(pixels.nodata) else True
    return np.asarray(found & (pixels.mask > 0) if len(pixels.mask) else found)


def scaled(tile: Tile, values: np.ndarray) -> np.ndarray:
    is_plain = (tile.scale, tile.offset) == (1, 0)
    return values if is_plain else values.astype(float) * tile.scale + tile.offset
