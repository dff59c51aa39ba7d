"""Opening Parquet. The footers settle the columns, and Spark or else PyArrow gives the rows."""

import contextlib
import re
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.fs
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.batches import Batches
from sparkgeo.errors import (
    InputError,
    MissingPathError,
    TableChangedError,
    blaming_the_store,
    first_line,
)
from sparkgeo.schema.types import arrow_schema, portable_type, spark_schema
from sparkgeo.sources.base import map_source
from sparkgeo.sources.folder_columns import folder_columns, spark_misreads
from sparkgeo.sources.footers import Agreed, Footers, read_footers
from sparkgeo.sources.geo_metadata import native_columns
from sparkgeo.sources.listing import Listing, list_files
from sparkgeo.sources.location import shown
from sparkgeo.sources.managed import refuse_managed_tables
from sparkgeo.sources.opened import Opened
from sparkgeo.sources.parquet_scan import ParquetScan
from sparkgeo.sources.paths import is_hidden
from sparkgeo.sources.row_groups import ParquetFile, RowGroupReader
from sparkgeo.sources.spark_files import BinaryFiles, binary_files, literally
from sparkgeo.sources.stored_columns import StoredColumns, stored_values
from sparkgeo.spark.columns import restore
from sparkgeo.spark.feeds import map_batches
from sparkgeo.spark.session import SPARK_VERSION, runs_here

_ATTEMPTS = 5
# A variant may be stored in pieces, and an interval of years is stored in months.
_ONLY_SPARK_DECODES = re.compile(r"(^|[:<,])(variant|interval year)($|[>,])")


def open_parquet(spark: SparkSession, path: str) -> Opened:
    """Return the table with its geometry columns marked."""
    label = shown(path)
    for _ in range(_ATTEMPTS):
        try:
            with blaming_the_store(f"read {label}"):
                return _open(spark, list_files(spark, path), label)
        except MissingPathError:
            raise
        except FileNotFoundError as error:  # a commit has deleted what was listed
            gone = first_line(error)
    raise TableChangedError(f"files keep vanishing from {label} ({gone}). Try again later.")


def _open(spark: SparkSession, listing: Listing, label: str) -> Opened:
    filesystem = listing.filesystem
    if listing.files != [listing.root]:
        folders = (file.rpartition("/")[0] for file in listing.files)
        remedy = "Give a Delta table's own folder, or an Iceberg table's .metadata.json file."
        refuse_managed_tables(filesystem, folders, label, remedy)
    listing = _as_spark_would_list(spark, listing)
    if isinstance(filesystem, BinaryFiles):
        footers = filesystem.footers(listing.files)
    else:
        footers = read_footers(filesystem, listing.files)
    agreed, stored = Agreed.of(footers), StoredColumns.of(footers, label)
    if len(footers) < len(listing.files):
        # The other files may have more columns, and boxes that another program made.
        everywhere = _spark_read(spark, listing, None).schema
        more = [f for f in everywhere if f.name not in {known.name for known in stored.fields}]
        stored, agreed = replace(stored, fields=stored.fields + more), replace(agreed, trusted={})

    # Where a folder's name gives a column too, its value wins, as it does in Spark.
    declared = {f.name: f.dataType.simpleString() for f in stored.fields} | agreed.folder_types
    folders_typed = folder_columns(listing.names, declared, label)
    shadowed = set(map(str.lower, folders_typed))
    fields = [field for field in stored.fields if field.name.lower() not in shadowed]
    fields += map(T.StructField, folders_typed, folders_typed.values())
    schema = T.StructType(list(map(agreed.describe, fields)))
    absent = {
        name: f"{file} has no column {name!r}. Read files with other columns separately."
        for name, file in stored.absent.items()
    }

    # A folder's timestamp is in the session's time zone, which only Spark applies.
    local_times = {name for name, kind in folders_typed.items() if kind == T.TimestampType()}
    scan = ParquetScan(
        filesystem,
        footers,
        frozenset(schema.names) - stored.spark_only - local_times,
        geometry_bounds(agreed, footers),
        stored_values,
        frozenset(folders_typed),
        listed=frozenset(() if listing.is_glob else [f"{listing.root}/"]),
    )
    reached = isinstance(filesystem, pyarrow.fs.FileSystem)
    shared = reached and (
        not listing.pattern or workers_see(spark, filesystem, next(iter(footers)))
    )
    if shared and (stored.arrow_only or _beyond_spark(listing, footers)):
        df = read_in_tasks(spark, scan, schema, local_times)
        return Opened(df, replace(scan, spark_reads=False), agreed.trusted, absent)
    if stored.arrow_only or spark_misreads(listing.names):
        df = read_in_tasks(spark, scan, schema, local_times, listing)
    else:
        df = _spark_read(spark, listing, schema)
    return Opened(df, scan if shared else None, agreed.trusted, absent)


def _as_spark_would_list(spark: SparkSession, listing: Listing) -> Listing:
    """Keep to the files that a stream committed, and refuse to guess at those that Spark skips."""
    if not listing.pattern or listing.is_glob:
        return listing
    if listing.names != [""]:
        log = listing.filesystem.get_file_info(f"{listing.root}/_spark_metadata")
        if log.type != pyarrow.fs.FileType.NotFound:
            logged = spark.read.schema("unread int").parquet(listing.pattern).inputFiles()
            return replace(listing, files=sorted(_paths(listing, logged)))
    for file, name in zip(listing.files, listing.names, strict=True):
        folder = name.rpartition("/")[0]
        if (folder and "=" not in folder) or is_hidden(file.rpartition("/")[2]):
            raise InputError(
                f"Spark would skip {file}: it reads only subfolders named key=value, and no file "
                "whose name starts with _ or a dot. Use a glob such as 'folder/*', or rename it."
            )
    return listing


def _paths(listing: Listing, uris: list[str]) -> set[str]:
    """Return files that Spark listed as the listing spells them."""
    start = listing.prefix.rstrip("/")
    if not start:
        return set(map(unquote, uris))
    slash = "/" if listing.root.startswith("/") else ""
    return {slash + unquote(uri).removeprefix(start).lstrip("/") for uri in uris}


def _beyond_spark(listing: Listing, footers: Footers) -> bool:
    native = [about for footer in footers.values() for about in native_columns(footer).values()]
    # Spark fails on a GEOMETRY column whose CRS it does not know, even to read it as bytes.
    unknown_type = any(SPARK_VERSION < (4, 1) or about.get("crs") for about in native)
    # It also wants all partitions in one folder, which a glob need not give.
    above = {
        name.partition("=")[0].rpartition("/")[0]
        for name in listing.names
        if "=" in name.rpartition("/")[0]
    }
    return not listing.pattern or unknown_type or len(above) > 1 or spark_misreads(listing.names)


def read_in_tasks(
    spark: SparkSession,
    scan: ParquetScan,
    schema: T.StructType,
    as_text: set[str],
    through_spark: Listing | None = None,
) -> DataFrame:
    """Have Python tasks make the DataFrame's rows, from files that Spark fetches if they cannot."""
    if odd := [f for f in schema if _ONLY_SPARK_DECODES.search(f.dataType.simpleString())]:
        raise InputError(
            f"only Spark's reader decodes the {odd[0].dataType.simpleString()} of column "
            f"{odd[0].name!r}, and it cannot read this table. Cast it where the files are written."
        )
    fields = {f"c{at}": field for at, field in enumerate(schema)}
    texts = [column for column, field in fields.items() if field.name in as_text]
    types = {column: portable_type(field.dataType) for column, field in fields.items()}
    output = spark_schema(types | dict.fromkeys(texts, T.StringType()))
    stored = pa.schema(zip(schema.names, arrow_schema(output).types, strict=True))

    def renamed(batches: Batches) -> Batches:
        return (batch.rename_columns(list(fields)) for batch in batches)

    if through_spark:
        read = RowGroupReader(None, [], stored, scan.folder_columns, scan.convert).read_contents
        files = binary_files(spark, [through_spark.prefix + file for file in through_spark.files])
        rows = map_batches(files.select("path", "content"), lambda b: renamed(read(b)), output)
    else:
        rows = map_source(spark, scan, stored, renamed, output)
    for column in texts:
        rows = rows.withColumn(column, F.col(column).cast(types[column]))
    return restore(rows, fields)


def _spark_read(spark: SparkSession, listing: Listing, schema: T.StructType | None) -> DataFrame:
    """Return a DataFrame of exactly the listing's files."""

    def read(*patterns: str) -> DataFrame:
        reader = spark.read.schema(schema) if schema else spark.read.option("mergeSchema", "true")
        if is_partitioned and (listing.is_glob or patterns != (listing.pattern,)):
            reader = reader.option("basePath", listing.prefix + listing.root)
        # The session's setting would let half of a replaced table through.
        df = reader.option("ignoreMissingFiles", "false").parquet(*patterns)
        if _paths(listing, df.inputFiles()) != set(listing.files):
            raise FileNotFoundError("Spark lists other files")
        return df

    assert listing.pattern
    is_partitioned = any("=" in name.rpartition("/")[0] for name in listing.names)
    # Spark lists the path anew, and may meet the files and folders of an unfinished write.
    with contextlib.suppress(Exception):
        return read(listing.pattern)
    try:
        return read(*(literally(listing.prefix + file) for file in listing.files))
    except AnalysisException as error:
        if "PATH_NOT_FOUND" in str(error):
            raise FileNotFoundError(first_line(error)) from None
        raise InputError(f"{listing.root} cannot be read as Parquet: {first_line(error)}") from None


def geometry_bounds(agreed: Agreed, footers: Footers) -> dict[str, list[str]]:
    """Return, for each geometry column, the leaf columns whose statistics bound it."""
    bounds = {}
    for column in next(iter(footers.values())).schema:
        owner = column.path.rpartition(".")[0]
        if str(column.logical_type).startswith("Geometry"):
            bounds[column.path] = [column.path]
        elif owner in agreed.geo_types and column.name == "x":
            bounds[owner] = [f"{owner}.x", f"{owner}.y"] * 2
    for name, trusted in agreed.trusted.items():
        if trusted.covering:
            bounds[name] = [".".join(path) for path in trusted.covering.paths]
    return bounds


def workers_see(spark: SparkSession, filesystem: pyarrow.fs.FileSystem, file: ParquetFile) -> bool:
    """Executors may lack the driver's mounts, and PyArrow may lack Hadoop's credentials."""
    if runs_here(spark):
        return True

    def look(batches: Batches) -> Batches:
        for _ in batches:
            try:
                seen = ParquetFile.of(filesystem.get_file_info(file.path)) == file
            except OSError:
                seen = False
            yield pa.record_batch({"seen": [seen]})

    return bool(
        map_batches(
            spark.range(0, 1, 1, 1), look, spark_schema({"seen": T.BooleanType()})
        ).collect()[0][0]
    )
