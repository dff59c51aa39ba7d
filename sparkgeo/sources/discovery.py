"""The Parquet files under a DataFrame that Spark opened, as a source that tasks can read too."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from itertools import compress

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import types as T

from sparkgeo.errors import InputError
from sparkgeo.expr.kernels import as_array
from sparkgeo.expr.statistics import may_fail
from sparkgeo.expr.tree import Expr, calls_in, conjuncts, first_opaque, references
from sparkgeo.partition.folders import folder_values
from sparkgeo.schema.types import arrow_type
from sparkgeo.sources.base import Trusted
from sparkgeo.sources.folder_columns import spark_misreads
from sparkgeo.sources.footers import Agreed, Footers, reach, read_footers
from sparkgeo.sources.parquet import geometry_bounds, workers_see
from sparkgeo.sources.parquet_scan import ParquetScan
from sparkgeo.sources.stored_columns import StoredColumns, stored_values
from sparkgeo.spark.lineage.model import ParquetFiles

# The folder names that Arrow and Spark turn into the same value.
_SPELLINGS = {
    **dict.fromkeys(("tinyint", "smallint", "int", "bigint"), r"-?[0-9]+"),
    **{"date": r"\d{4}-\d\d-\d\d", "boolean": "true|false", "string": "(?s).+"},
}


def scan_of(
    spark: SparkSession, files: ParquetFiles, conditions: Sequence[Expr]
) -> tuple[ParquetScan, Mapping[str, Trusted]] | str:
    """Return a source with its trusted boxes and cells, or else why only Spark can read it."""
    # Spark lists summaries such as `_metadata`, and does not read them.
    data = [uri for uri in files.uris if not uri.rpartition("/")[2].startswith("_")]
    if len(data) < len(files.uris):
        files = files._replace(uris=data, size=None)
    if len({len(folder_values(uri)) for uri in data}) != 1:
        return "files outside the partitions' folders"
    if not (reached := reach(sorted(data))):
        return "files that only Spark can open"
    filesystem, paths = reached
    folders = _folder_columns(files, paths)
    opened = _wanted(paths, folders, conditions)
    try:
        footers = read_footers(filesystem, opened)
        stored = StoredColumns.of(footers, "the table")
    except (InputError, OSError):
        return "files that PyArrow cannot open as one table"
    shadowed = {field.name.lower() for field in stored.fields} & set(map(str.lower, folders))
    if files.folders is None and shadowed:  # Spark Connect does not say which one wins
        return "a column that both the files and their folders have"
    if len(opened) == len(paths) and files.size not in (None, sum(file.size for file in footers)):
        return "files that have changed since Spark listed them"
    if not workers_see(spark, filesystem, next(iter(footers))):
        return "files that the executors' Python cannot open"
    agreed, readable = _agreed(footers), _readable(files, stored) | set(folders)
    scan = ParquetScan(
        filesystem,
        footers,
        frozenset(readable),
        geometry_bounds(agreed, footers),
        stored_values,
        frozenset(folders),
        is_table=files.is_table,
        listed=frozenset(paths),
    )
    return scan, agreed.trusted


def _folder_columns(files: ParquetFiles, paths: list[str]) -> dict[str, pa.Array]:
    """Return each file's value for the folder columns that can be read."""
    values, found = list(map(folder_values, paths)), {}
    for field in [] if spark_misreads(paths) else files.schema:
        spelling = _SPELLINGS.get(field.dataType.simpleString())
        is_named = field.name in (values[0] if files.folders is None else files.folders)
        if spelling and is_named and _is_plain(field) and all(field.name in v for v in values):
            texts = [each[field.name] for each in values]
            if all(text is None or re.fullmatch(spelling, text) for text in set(texts)):
                with contextlib.suppress(pa.ArrowInvalid):
                    found[field.name] = pa.array(texts, pa.string()).cast(
                        arrow_type(field.dataType)
                    )
    return found


def _wanted(
    paths: list[str], folders: dict[str, pa.Array], conditions: Sequence[Expr]
) -> list[str]:
    """Skip, unopened, the files whose folders fail a condition. One is kept for its columns."""
    batch, wanted = pa.record_batch(folders), [True] * len(paths)
    for condition in (part for each in conditions for part in conjuncts(each)):
        names = references([condition])
        if names and folders.keys() >= set(names):
            if not (first_opaque([condition]) or calls_in([condition]) or may_fail(condition)):
                met = as_array(condition.evaluate(batch), len(paths), pa.bool_()).to_pylist()
                wanted = [bool(a and b) for a, b in zip(wanted, met, strict=True)]
    return list(compress(paths, wanted)) or paths[:1]


def _is_plain(field: T.StructField) -> bool:
    """Spark pads a CHAR column as it reads."""
    return "char(" not in str(field.metadata).lower().replace("varchar(", "")


def _readable(files: ParquetFiles, stored: StoredColumns) -> set[str]:
    """Return the stored columns whose names and types are the very ones that Spark has."""
    kinds = {field.name: field.dataType.simpleString() for field in stored.fields}
    odd = {*stored.spark_only, *stored.arrow_only, *stored.absent}
    named = files.folders or [key for uri in files.uris[:1] for key in folder_values(uri)]
    from_folders = set(map(str.lower, named))
    return {
        field.name
        for field in files.schema
        if kinds.get(field.name) == field.dataType.simpleString()
        and _is_plain(field)
        and field.name not in odd
        and field.name.lower() not in from_folders
    }


def _agreed(footers: Footers) -> Agreed:
    try:
        return Agreed.of(footers)
    except InputError:  # Spark ignores the metadata, and so gives these rows all the same
        return Agreed({}, {}, {}, set(), {})
