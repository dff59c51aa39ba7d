"""Small results as one CSV, GeoJSON or GeoPackage file, written by the driver."""

import contextlib
import itertools
import json
import re
import sqlite3
import tempfile
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.fs
import shapely
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.errors import InputError, require_choice
from sparkgeo.geometry.buffers import one_array
from sparkgeo.geometry.crs import LON_LAT
from sparkgeo.geometry.reprojection import move_wkb
from sparkgeo.geometry.wkb_types import HAS_M, types_in
from sparkgeo.schema.derived import without_derived
from sparkgeo.schema.names import free_name
from sparkgeo.schema.types import arrow_schema
from sparkgeo.sinks.storable import Storable
from sparkgeo.sinks.target import already_exists
from sparkgeo.sources.formats import VECTOR_TIERS
from sparkgeo.sources.location import Location, shown
from sparkgeo.spark.feeds import collect_arrow
from sparkgeo.stages.pipelines import frame

MOST_ROWS = 2_000_000

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_GEOJSON = (".geojson", ".json")
_WRITTEN = (*_DELIMITERS, *_GEOJSON, ".gpkg")
_UNWRITTEN = {".gz", ".zip", ".xlsx", ".xls"}.union(*VECTOR_TIERS).difference(_WRITTEN)
_JOURNALS = ("-wal", "-journal")
_NESTED = (T.StructType, T.ArrayType, T.MapType)
_ROWS_AT_ONCE = 10_000
# Enough for any double to read back as it was. Trailing zeros are not written.
_WKT_DECIMALS = 24
_EXACT_JSON = {
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}
_GDAL_TYPES = (T.IntegralType, T.FloatType, T.DoubleType, T.BooleanType, T.DateType, T.StringType)
_LAYER_NAME = re.compile(r"(?i)(?!gpkg|sqlite_|rtree_)\w")
_STARTS_A_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def _suffix(path: str) -> str:
    return PurePosixPath(shown(path)).suffix.lower()


def is_single_file(path: str) -> bool:
    return _suffix(path) in (*_WRITTEN, *_UNWRITTEN)


def check_single_file(path: str, mode: str) -> Location:
    if _suffix(path) in _UNWRITTEN:
        raise InputError(
            f"sg.write does not write {_suffix(path)}. End the path in .parquet, .csv, .geojson "
            "or .gpkg."
        )
    require_choice(f"for a {_suffix(path)} file, mode", mode, ("error", "overwrite"))
    target = Location.of(path)
    kind = target.filesystem.get_file_info(target.path).type
    if kind == pyarrow.fs.FileType.Directory:
        raise InputError(f"{target.label} is a folder, so it will not be overwritten.")
    if kind == pyarrow.fs.FileType.File and mode == "error":
        raise already_exists(target.label)
    if kind == pyarrow.fs.FileType.File and _suffix(path) == ".gpkg":
        _require_one_layer(target)
    return target


def write_single_file(rows: Storable, path: str, mode: str) -> int:
    target, suffix = check_single_file(path, mode), _suffix(path)
    for name, geo_type in rows.geo_types.items():
        if geo_type.spherical and not geo_type.points:
            raise InputError(
                f"column {name!r} has spherical edges, and a {suffix} file cannot say so. Write "
                "GeoParquet, or draw the arcs as straight edges with ST_TessellateGeom."
            )
    if suffix in _GEOJSON and rows.primary and rows.crs is None:
        raise InputError(
            "GeoJSON is always lon/lat, and this geometry's CRS is unknown. State it with crs= "
            "where it is read, or write .gpkg or .csv."
        )
    table = _collect(rows, suffix)
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, PurePosixPath(target.path).name)
        try:
            if suffix in _DELIMITERS:
                _write_csv(table, draft, _DELIMITERS[suffix])
            elif suffix in _GEOJSON:
                _write_geojson(table, draft, rows)
            else:
                _write_geopackage(table, draft, rows)
            # A file may have appeared while the rows were collected.
            _publish(draft, check_single_file(path, mode))
        except OSError as error:
            raise InputError(
                f"cannot write {target.label}: {' '.join(str(error).split())}. Nothing there was "
                f"changed. Make room there and in {tempfile.gettempdir()}, or choose another path."
            ) from None
    return len(table)


def _collect(rows: Storable, suffix: str) -> pa.Table:
    """Return the rows under the user's names. Only a layer's own geometry stays WKB."""
    fields = without_derived(rows.fields) if rows.primary else rows.fields
    plain = frame(rows.relation, [rows.readable[name] for name in fields])
    columns = [
        F.col(rows.readable[name]) if field.name in rows.geo_types else _plain(name, field, suffix)
        for name, field in fields.items()
    ]
    plain = plain.select(*columns).toDF(*fields).limit(MOST_ROWS + 1)
    table = collect_arrow(plain, arrow_schema(plain.schema))
    if len(table) > MOST_ROWS:
        raise InputError(
            f"a {suffix} file is for results of up to {MOST_ROWS:,} rows. Write GeoParquet."
        )
    arrays = dict(
        zip((f.name for f in fields.values()), map(one_array, table.columns), strict=True)
    )
    for name, reader in rows.readers.items():
        arrays[name] = reader.to_stored(arrays[name])
        if suffix in _DELIMITERS or name != rows.primary_name:
            shapes = shapely.from_wkb(arrays[name].to_numpy(zero_copy_only=False), on_invalid="fix")
            arrays[name] = pa.array(shapely.to_wkt(shapes, _WKT_DECIMALS), pa.string())
    return pa.table(arrays)


def _plain(name: str, field: T.StructField, suffix: str) -> Column:
    """Turn what the format has no type for into text."""
    kind = field.dataType
    if isinstance(kind, _NESTED):
        return F.to_json(name, _EXACT_JSON)
    if isinstance(kind, T.BinaryType):
        return F.hex(name)
    timed = isinstance(kind, T.TimestampType | T.TimestampNTZType)
    kept = isinstance(kind, _GDAL_TYPES) or timed
    kept |= suffix in _DELIMITERS and isinstance(kind, T.DecimalType)
    return F.col(name) if kept else F.col(name).cast("string")


def _write_csv(table: pa.Table, file: Path, delimiter: str) -> None:
    def as_text(values: pa.Array) -> pa.Array:
        if not pa.types.is_string(values.type):
            return values
        return pc.replace_substring_regex(values, _STARTS_A_FORMULA, r"'\1")

    names = as_text(pa.array(table.column_names)).to_pylist()
    table = pa.table([as_text(column) for column in table.columns], names)
    pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(delimiter=delimiter))


def _write_geojson(table: pa.Table, file: Path, rows: Storable) -> None:
    """GDAL's writer would round numbers and times, parse text as JSON and overlook a full disk."""
    geometry = rows.primary_name
    nested = [f.name for f in rows.fields.values() if isinstance(f.dataType, _NESTED)]
    nested = [name for name in nested if name not in rows.geo_types]
    shapes: Any = itertools.repeat(None)
    if geometry:
        wkb = move_wkb(one_array(table[geometry]), rows.crs, LON_LAT)
        if any(kind & HAS_M for kind in types_in(wkb)):
            raise InputError("GeoJSON has no place for M values. Write .gpkg, .csv or GeoParquet.")
        shapes = shapely.from_wkb(wkb.to_numpy(zero_copy_only=False), on_invalid="fix")
    names = [name for name in table.column_names if name != geometry]
    columns = [_json_values(table[name], name, name in nested) for name in names]
    with file.open("w", encoding="utf-8") as out:
        out.write('{"type": "FeatureCollection", "features": [')
        for number, shape, *values in zip(range(len(table)), shapes, *columns, strict=False):
            properties = json.dumps(dict(zip(names, values, strict=True)), ensure_ascii=False)
            out.write(
                f'{"," if number else ""}\n{{"type": "Feature", "properties": {properties}, '
                f'"geometry": {shapely.to_geojson(shape) or "null"}}}'
            )
        out.write("\n]}\n")


def _json_values(column: pa.ChunkedArray, name: str, nested: bool) -> Iterator[Any]:
    if pa.types.is_floating(column.type):
        if pc.any(pc.is_inf(column)).as_py():
            raise InputError(f"GeoJSON has no infinity, which {name!r} holds. Write .gpkg or .csv.")
        column = pc.if_else(pc.is_nan(column), None, column)
    elif pa.types.is_temporal(column.type):
        column = _iso_text(column)
    for start in range(0, len(column), _ROWS_AT_ONCE):
        for value in column.slice(start, _ROWS_AT_ONCE).to_pylist():
            yield json.loads(value) if nested and value else value


def _iso_text(times: pa.ChunkedArray) -> pa.ChunkedArray:
    text = pc.replace_substring(times.cast(pa.string()), " ", "T")
    return pc.replace_substring_regex(text, r"\.0{6}(Z?)$", r"\1")


def _write_geopackage(table: pa.Table, file: Path, rows: Storable) -> None:
    import pyogrio

    for at, column in enumerate(table.columns):
        # Its own type for times stops at milliseconds.
        if pa.types.is_timestamp(column.type) and pc.max(pc.microsecond(column)).as_py():
            table = table.set_column(at, table.column_names[at], _iso_text(column))
    geometry, names = rows.primary_name, table.column_names
    layer = file.stem if _LAYER_NAME.match(file.stem) else f"layer_{file.stem}"
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.write_arrow(
                table,
                file,
                layer=layer,
                driver="GPKG",
                geometry_name=geometry,
                geometry_type=geometry and "Unknown",
                crs="EPSG:4326" if rows.crs == LON_LAT else rows.crs,
                layer_options={"FID": free_name("fid", names), "GEOMETRY_NAME": geometry or "geom"},
            )
        # GDAL does not report what fails as it commits and closes the file.
        with contextlib.closing(sqlite3.connect(file)) as database:
            quoted = layer.replace('"', '""')
            [count] = database.execute(f'SELECT count(*) FROM "{quoted}"').fetchone()
            # The last thing that it writes is the triggers of the spatial index.
            indexed = database.execute(
                "SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND name LIKE 'rtree%'"
            ).fetchall()
            [verdict] = database.execute("PRAGMA quick_check").fetchone()
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, sqlite3.Error) as error:
        raise OSError(error) from None
    if (count, verdict) != (len(table), "ok") or (geometry and not indexed):
        raise OSError("the draft is incomplete")


def _require_one_layer(target: Location) -> None:
    """A GeoPackage is a database, which may hold other tables and rasters, or be in use."""
    for journal in target.filesystem.get_file_info([target.path + end for end in _JOURNALS]):
        if journal.size:
            raise InputError(
                f"{target.label} is open in another program, or was not closed, so it will not be "
                "overwritten. Close it there, or choose another path."
            )
    with tempfile.TemporaryDirectory() as folder:
        file = Path(target.path) if target.is_local else Path(folder, "old.gpkg")
        if not target.is_local:
            pyarrow.fs.copy_files(target.path, str(file), source_filesystem=target.filesystem)
        try:
            address = f"{file.as_uri()}?immutable=1"
            with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
                [layers] = database.execute("SELECT count(*) FROM gpkg_contents").fetchone()
        except sqlite3.Error as error:
            if not file.stat().st_size:
                return
            raise InputError(
                f"{target.label} cannot be read as a GeoPackage ({error}), so it will not be "
                "overwritten. Remove it, or choose another path."
            ) from None
    if layers > 1:
        raise InputError(f"{target.label} has other layers, so it will not be overwritten.")


def _publish(draft: Path, target: Location) -> None:
    """Copy beside the target and then rename, so that a failure leaves the old file whole."""
    path, filesystem = PurePosixPath(target.path), target.filesystem
    beside = str(path.with_name(f".{uuid.uuid4().hex}"))
    filesystem.create_dir(str(path.parent))
    try:
        pyarrow.fs.copy_files(str(draft), beside, destination_filesystem=filesystem)
        if filesystem.get_file_info(beside).size != draft.stat().st_size:
            raise OSError("the copy is incomplete")
        filesystem.move(beside, target.path)
    except BaseException:
        with contextlib.suppress(OSError):
            filesystem.delete_file(beside)
        raise
