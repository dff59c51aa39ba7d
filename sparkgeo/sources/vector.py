"""GIS files of every format that GDAL reads."""

import contextlib
import itertools
import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from sparkgeo.batches import BATCH_BYTES, Batches, assemble, one_batch
from sparkgeo.errors import InputError, require_choice
from sparkgeo.geometry.crs import crs_text, describe, same_crs
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.schema.names import avoid_clashes
from sparkgeo.sources.csv_types import as_dates_or_times
from sparkgeo.sources.curves import straightened
from sparkgeo.sources.datasets import OFFLINE, Dataset, find_dataset, size_of
from sparkgeo.sources.field_types import Fits, fitting_types, in_common, possible_types, settled
from sparkgeo.sources.formats import JSON_SUFFIXES
from sparkgeo.sources.geojson import Census, take_census
from sparkgeo.sources.opened import Opened
from sparkgeo.sources.pieces import DRIVER_BYTES, frame_of_pieces, on_each_piece
from sparkgeo.sources.shapefiles import require_whole, with_exact_fields
from sparkgeo.sources.xml_files import require_sound_kmz, require_sound_xml
from sparkgeo.spark.session import parallelism

_PIECE_BYTES = 256 << 20
# A FlatGeobuf's reader walks past the earlier features to reach a piece, so pieces stay few.
_MOST_WAVES = 4
# The drivers that reach a piece by its feature ids, and those that reach it by position.
_DATABASES, _SEEKABLE = ("GPKG", "SQLite"), ("ESRI Shapefile", "FlatGeobuf")
_SQLITE_NUMBERS = {"OFTInteger": "integer", "OFTInteger64": "integer", "OFTReal": "real"}
_USUAL_ID = re.compile(r"(?i)(ogc_)?fid_*|_?rowid_?")
# A GeoPackage must name a CRS, and has these two for having none.
_UNDEFINED_CRS = re.compile(r'(?i)\w+\["Undefined[ _](geographic|Cartesian)[ _]SRS"')
_ALTERED = re.compile("parsed incompletely|[Ii]nteger overflow|Invalid content for record")
# GDAL's own numbering is dropped, and times are taken as they are written.
_HARMLESS = re.compile("Several features with id|Non-conformant content")
_JSON_START = re.compile(rb"[\s\x1e]*(\w+\(\s*)?[{\[]")


@contextlib.contextmanager
def _gdal(dataset: Dataset | Path) -> Iterator[Any]:
    """Yield pyogrio, which loads GDAL. Parquet jobs never need it."""
    import pyogrio

    errors = pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError
    try:
        yield pyogrio
    except UnicodeDecodeError:
        raise _not_utf8(dataset) from None
    except (*errors, OSError, EOFError, zlib.error, pa.ArrowException, zipfile.BadZipFile) as error:
        cause = " ".join(str(error).split())
        if "not recognized as" in cause:
            cause = (
                "it is damaged, or is not Parquet, CSV or a format that GDAL knows. Open other "
                "formats with Spark and call sg.with_geometry."
            )
        raise InputError(f"{dataset} cannot be read: {cause}") from None


def _not_utf8(dataset: Dataset | Path) -> InputError:
    return InputError(
        f"{dataset} has text that is not UTF-8. Name its encoding, such as CP1252, with encoding= "
        "or, for a Shapefile, in a .cpg file beside it."
    )


@dataclass(frozen=True)
class _Layer:
    """`span` is a range of feature ids. `options` are those that GDAL opens `source` with."""

    dataset: Dataset
    source: str | bytes
    options: dict[str, Any]
    name: str
    driver: str
    id_column: str
    crs: str | None
    features: int
    size: int
    # Only JSON has one.
    census: Census | None
    keeps_ids: bool = False
    span: tuple[int, int] | None = None

    def read(self, schema: pa.Schema) -> Batches:
        """Yield the rows with the columns of a table that may have several files."""
        for batch in self._batches():
            yield _widened(batch, schema)

    def fits(self) -> Fits:
        return in_common(map(fitting_types, self._batches(read_geometry=False)))

    def first_batch(self) -> pa.RecordBatch:
        with contextlib.closing(self._batches(batch_size=1)) as batches:  # type: ignore[type-var]
            return next(batches)

    def whole(self) -> pa.RecordBatch:
        batch = one_batch(pa.Table.from_batches(self._batches()))
        if self.census is None:
            return batch
        self.census.require_all_in(batch, self.dataset)
        return pa.record_batch(list(map(as_dates_or_times, batch.columns)), batch.schema.names)

    def _batches(self, **options: Any) -> Batches:
        """Yield at least one batch."""
        with _gdal(self.dataset):
            batches = self._from_gdal(options)
            if self.dataset.suffix == ".shp":
                batches = with_exact_fields(self.dataset, batches)
            yield from map(self._named, batches)

    def _from_gdal(self, given: dict[str, Any]) -> Batches:
        import pyogrio

        rows = min(max(BATCH_BYTES * self.features // max(self.size, 1), 1), 65_536)
        # GDAL gives all of a column's times one zone, and would drop or invent offsets.
        options = {"batch_size": rows, "datetime_as_string": True, **self.options, **given}
        start, stop = self.span or (0, math.inf)
        if self.span and self.driver in _DATABASES:
            options["where"] = "{0} >= {1} AND {0} < {2}".format(
                _quoted(self.id_column), *self.span
            )
        else:
            options["skip_features"] = start
        opened = pyogrio.raw.open_arrow(self.source, return_fids=True, use_pyarrow=True, **options)
        with opened as (_, reader):
            empty = True
            while (batch := _next_unaltered(reader, self.dataset)) is not None:
                ours, empty = batch[0].to_numpy() < stop, False
                yield batch if ours.all() else batch.filter(ours)
                if not ours.all():
                    return
            if empty:
                yield one_batch(reader.schema.empty_table())

    def _named(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Keep or drop the feature ids, and put the first geometry last, as "geometry"."""
        try:
            batch.validate(full=True)
        except pa.ArrowInvalid:
            raise _not_utf8(self.dataset) from None
        fields, shapes = [], []
        columns = [getattr(column, "storage", column) for column in batch.columns]
        for at, field in enumerate(batch.schema):
            if _is_geometry(field):
                columns[at] = straightened(columns[at], str(self.dataset))
                shapes.append(at)
            elif possible_types(field):
                columns[at] = pc.if_else(pc.equal(columns[at], ""), None, columns[at])
            fields.append(field.with_type(columns[at].type).with_nullable(True))
        id_name, *others = map(str.lower, batch.schema.names)
        first = 0 if self.keeps_ids and id_name not in others else 1
        kept = [at for at in range(first, len(fields)) if at not in shapes[:1]]
        last = ["geometry"] if shapes else []
        names = avoid_clashes([fields[at].name for at in kept], last) + last
        kept += shapes[:1]
        schema = pa.schema(fields[at].with_name(n) for at, n in zip(kept, names, strict=True))
        return pa.record_batch([columns[at] for at in kept], schema=schema)

    def _select(self, sql: str) -> Batches:
        options = {key: value for key, value in self.options.items() if key != "layer"}
        with (
            _gdal(self.dataset) as pyogrio,
            pyogrio.raw.open_arrow(
                self.source, sql=sql, read_geometry=False, use_pyarrow=True, **options
            ) as (_, reader),
        ):
            yield from reader

    def _id_range(self) -> tuple[int, int]:
        ends = (
            f"(SELECT {end}({_quoted(self.id_column)}) FROM {_quoted(self.name)}) + 0 AS {end}_id"
            for end in ("min", "max")
        )
        [batch] = self._select("SELECT {}, {}".format(*ends))
        return batch[0][0].as_py(), batch[1][0].as_py()

    def has_own_ids(self) -> bool:
        """Feature ids are data if the file names them, or if they do more than count the rows."""
        if not _USUAL_ID.fullmatch(self.id_column):
            return bool(self.id_column)
        counted = self.driver in _DATABASES and self.features > 0
        return counted and self._id_range() != (1, self.features)

    def require_real_dates(self, column: str) -> None:
        """GDAL would take 30 February for a day in March."""
        sql = f"SELECT CAST({_quoted(column)} AS CHARACTER(10)) AS day FROM {_quoted(self.name)}"
        for batch in self._select(sql):
            days = pc.replace_substring(batch[0].unique().cast(pa.string()), "/", "-")
            try:
                days.filter(pc.match_substring_regex(days, r"^\d{4}-\d\d-(29|3\d)$")).cast("date32")
            except pa.ArrowInvalid as error:
                raise InputError(
                    f"column {column!r} of {self.dataset} has a date that no calendar has "
                    f"({error}). Correct it."
                ) from None

    def require_numbers(self, kinds: dict[str, str]) -> None:
        """SQLite lets a column of numbers hold anything, and GDAL would read '' or 'n/a' as 0."""
        misfits = " ".join(
            f"WHEN typeof({_quoted(name)}) NOT IN ('null', 'integer', '{_SQLITE_NUMBERS[kind]}') "
            f"THEN {at} || ' ' || quote({_quoted(name)})"
            for at, (name, kind) in enumerate(kinds.items())
            if kind in _SQLITE_NUMBERS
        )
        found = f"SELECT CASE {misfits} END AS odd FROM {_quoted(self.name)} WHERE odd NOT NULL"
        for batch in self._select(f"{found} LIMIT 1") if misfits else ():
            at, _, value = batch["odd"][0].as_py().partition(" ")
            raise InputError(
                f"column {list(kinds)[int(at)]!r} of {self.dataset} holds {value[:40]}, which is "
                "not of the column's type. Correct it, or set it to null."
            )

    def pieces(self, cores: int) -> list["_Layer"]:
        count = min(cores * math.ceil(self.size / _PIECE_BYTES / cores), cores * _MOST_WAVES)
        by_id = self.driver in _DATABASES and self.id_column
        if (
            self.size <= DRIVER_BYTES
            or self.features < count
            or not (by_id or self.driver in _SEEKABLE)
        ):
            return [self]
        first, last = self._id_range() if by_id else (0, self.features)
        cuts = [first + (last - first) * n // count for n in range(count)]
        spans = itertools.pairwise([*cuts, np.iinfo(np.int64).max])
        return [replace(self, span=span) for span in spans]


def _next_unaltered(reader: pa.RecordBatchReader, dataset: Dataset) -> pa.RecordBatch | None:
    """GDAL only warns when it reads 1,5 as 1 or '' as 1970-01-01, or cuts a number down."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        batch = next(reader, None)
    for each in caught:
        if _HARMLESS.search(text := str(each.message)):
            continue
        if _ALTERED.search(text):
            raise InputError(
                f"{dataset} has a value of the wrong type: {text.rstrip('.')}. Correct it."
            )
        warnings.warn(each.message, stacklevel=1)
    return batch


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _is_geometry(field: pa.Field) -> bool:
    # Its type says so if the program has imported GeoArrow, and otherwise its metadata.
    named = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    return str(getattr(field.type, "extension_name", named)).endswith(".wkb")


def _widened(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = {name: batch[name].cast(schema.field(name).type) for name in batch.schema.names}
    return assemble(schema, len(batch), columns)


def open_vector(
    spark: SparkSession,
    files: list[Path],
    layer: str | None,
    encoding: str | None,
    named: list[str],
) -> Opened:
    """`named` are words that the caller uses as columns, which may ask for the feature ids."""
    layers = [_find_layer(file, layer, encoding) for file in files]
    for other in layers:
        if not same_crs(other.crs, layers[0].crs):
            raise InputError(
                f"{files[0]} is in {describe(layers[0].crs)} but {other.dataset} is in "
                f"{describe(other.crs)}. Read them separately, and combine them with sg.union."
            )
    asked = {name.lower() for name in named}
    if any(each.id_column.lower() in asked or each.has_own_ids() for each in layers):
        layers = [replace(each, keeps_ids=bool(each.id_column)) for each in layers]
    # GDAL must read all of a JSON file to know its columns.
    small = sum(each.size for each in layers) <= DRIVER_BYTES or any(each.census for each in layers)
    heads = [each.whole() if small else each.first_batch() for each in layers]
    pieces = [] if small else [p for each in layers for p in each.pieces(parallelism(spark))]
    fits = list(map(fitting_types, heads))
    if pieces and any(possible_types(field) for head in heads for field in head.schema):
        fits += on_each_piece(spark, pieces, _Layer.fits, False)
    common = in_common(fits)
    try:
        schemas = [settled(head.schema, common) for head in heads]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        heads = [_widened(head, schema) for head in heads]
    except pa.ArrowException as error:
        raise InputError(
            f"the files beside {files[0]} have clashing columns ({error}). Read them separately."
        ) from None
    has_shapes = "geometry" in schema.names and pa.types.is_binary(schema.field("geometry").type)
    geo_types = {"geometry": GeometryType(layers[0].crs)} if has_shapes else {}
    if small:
        return frame_of_pieces(spark, [lambda: iter(heads)], schema, geo_types, True)
    return frame_of_pieces(
        spark, [partial(p.read, schema) for p in pieces], schema, geo_types, False
    )


def _find_layer(file: Path, layer: str | None, encoding: str | None) -> _Layer:
    with _gdal(file) as pyogrio, warnings.catch_warnings():
        # That is true only of pyogrio's row reader.
        warnings.filterwarnings("ignore", r"Measured \(M\) geometry types")
        dataset, layer = find_dataset(file, layer)
        head, census = dataset.head(), None
        options: dict[str, Any] = {**OFFLINE, "encoding": encoding}
        if dataset.suffix == ".shp":
            require_whole(dataset)
        elif dataset.suffix == ".kmz":
            require_sound_kmz(dataset)
        if head.startswith(b"<"):
            require_sound_xml(dataset)
        elif _JSON_START.match(head) or dataset.suffix in (".json", *JSON_SUFFIXES):
            census = take_census(dataset)
            # GDAL would take 2023-02-30 for a day in March, and 12:30 for a time.
            options |= {"@DATE_AS_STRING": "YES", "encoding": None}
        source = census.source(dataset) if census else dataset.address
        about = partial(pyogrio.read_info, source, force_feature_count=True, **options)
        # Listing layers takes no options, and GML must not be opened without them.
        may_be_gml = re.search(rb"opengis\.net/gml|<csw:|\A\x1f\x8b", head)
        listed = list(_one_by_one(about) if may_be_gml else pyogrio.list_layers(source))
        if isinstance(source, bytes) and len(listed) == 1:
            layer = None  # a file in memory has no name to give its layer
        found = about(layer=(number := _choose(dataset, listed, layer, about)))
        several = dataset.suffix in (".shp", ".tab", ".gdb")
        size = sum(map(size_of, dataset.parts() if several else [dataset.path]))
    known = found["crs"] and not _UNDEFINED_CRS.match(found["crs"])
    chosen = _Layer(
        dataset,
        source,
        options | {"layer": number},
        found["layer_name"],
        found["driver"],
        "" if census else found["fid_column"],
        crs_text(found["crs"]) if known and not (census and census.links_to_crs) else None,
        found["features"],
        size,
        census,
    )
    kinds = dict(zip(found["fields"], found["ogr_types"], strict=True))
    if chosen.driver in _DATABASES:
        chosen.require_numbers(kinds)
    if not census and dataset.suffix != ".shp":
        for column, kind in kinds.items():
            if kind == "OFTDate":
                chosen.require_real_dates(column)
    return chosen


def _one_by_one(about: Any) -> Iterator[tuple[str, str | None]]:
    import pyogrio

    with contextlib.suppress(pyogrio.errors.DataLayerError):
        for number in itertools.count():
            found = about(layer=number)
            yield found["layer_name"], found["geometry_type"]


def _choose(dataset: Dataset, listed: list[Any], layer: str | None, about: Any) -> int:
    """Return the number of the named layer, or else of the only one with geometry and rows."""
    names = [name for name, _ in listed]
    if layer is not None:
        require_choice("layer", layer, names)
        return names.index(layer)
    numbers = [n for n, (_, kind) in enumerate(listed) if kind] or list(range(len(names)))
    if not numbers:
        raise InputError(f"{dataset} has no layers. Export it again, with the features in it.")
    if len(numbers) > 1:
        # A GPX file has five layers, whatever it holds.
        filled = list(itertools.islice((n for n in numbers if about(layer=n)["features"]), 2))
        if len(filled) != 1:
            raise InputError(
                f"{dataset} has {len(numbers)} layers ({', '.join(names[n] for n in numbers)}). "
                "Choose one with layer=."
            )
        numbers = filled
    return numbers[0]
