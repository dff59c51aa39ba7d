"""A raster as a source: a row for each of its windows, with its number and its outline."""

import math
import os
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from sparkgeo.batches import Batches
from sparkgeo.errors import InputError
from sparkgeo.geometry.layer import shapely_to_wkb
from sparkgeo.rasters.tiles import Raster
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.sources.listing import missing
from sparkgeo.sources.location import Location, shown
from sparkgeo.sources.opened import Opened
from sparkgeo.sources.paths import local_path, matches, visible_files
from sparkgeo.sources.pieces import frame_of_pieces
from sparkgeo.spark.session import parallelism

_WINDOWS = pa.schema({"window": pa.int64(), "geometry": pa.binary()})
_SUFFIXES = (".tif", ".tiff", ".vrt")
# A task takes about ten seconds over so many pixels.
_PIXELS_PER_TASK = 2_000_000_000
# Tasks take turns at runs of windows, so that zones in one corner still keep them all busy.
_WINDOWS_PER_RUN, _WINDOWS_PER_BATCH = 8, 1 << 14


def open_raster(given: str | os.PathLike[str], band: int) -> Raster:
    """`given` is a file, or a folder or glob of GeoTIFF tiles."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"raster= is the path of a file or folder, not a {type(given).__name__}.")
    path = os.fspath(given)
    if local_path(path) is None:
        is_file = path.lower().partition("?")[0].endswith(_SUFFIXES)
        names = [] if is_file else Location.of(path).visible_files()
        files = (
            [path]
            if is_file
            else [f"{path.rstrip('/')}/{name}" for name in names if _is_tile(name)]
        )
    elif found := matches(path):
        is_file = len(found) == 1 and found[0].is_file()
        files = [str(f) for each in found for f in visible_files(each) if is_file or _is_tile(f)]
    else:
        raise missing(path)
    if not files:
        raise InputError(f"{shown(path)} holds no .tif or .tiff file.")
    return Raster.open(files, band)


def _is_tile(name: str | Path) -> bool:
    return Path(name).suffix.lower() in _SUFFIXES[:2]


def windows_of(spark: SparkSession, raster: Raster) -> Opened:
    cores, runs = parallelism(spark), -(-int(raster.first_window[-1]) // _WINDOWS_PER_RUN)
    tasks = min(cores * math.ceil(raster.pixels / (cores * _PIXELS_PER_TASK)), runs)
    pieces = [partial(_windows, raster, task, tasks) for task in range(tasks)]
    return frame_of_pieces(
        spark, pieces, _WINDOWS, {"geometry": GeometryType(raster.crs, points=False)}, False
    )


def _windows(raster: Raster, task: int, tasks: int) -> Batches:
    count = int(raster.first_window[-1])
    starts = np.arange(task * _WINDOWS_PER_RUN, count, tasks * _WINDOWS_PER_RUN)
    numbers = (starts[:, None] + np.arange(_WINDOWS_PER_RUN)).ravel()
    for at in range(0, len(numbers := numbers[numbers < count]), _WINDOWS_PER_BATCH):
        some = numbers[at : at + _WINDOWS_PER_BATCH]
        yield pa.record_batch([some, shapely_to_wkb(raster.window_outlines(some))], _WINDOWS)
