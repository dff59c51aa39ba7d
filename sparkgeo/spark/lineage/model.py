"""What can be known of a DataFrame, whichever kind of session it belongs to."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from sparkgeo.expr.tree import Expr

Unions = list[list[T.StructType]]

# Reading a longer chain of steps would take longer than it saves.
MOST_STEPS = 300
_PLAIN_OPTIONS = {"path", "paths", "basepath", "mergeschema", "recursivefilelookup"}
_PLAIN_SETTINGS = {
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.parquet.fieldId.read.enabled": "false",
    "spark.sql.parquet.filterPushdown": "true",
    "spark.sql.parquet.int96TimestampConversion": "false",
}
_OPEN_EXTENSIONS = ("io.delta.", "org.apache.iceberg.", "org.apache.sedona.")


class Cost(enum.IntEnum):
    """What it takes to compute a DataFrame again."""

    # Stored rows, and built-in steps row by row.
    STORED = 0
    # Much work in all, but a few rows are quick to get.
    STREAMED = 1
    HIGH = 2


class ParquetFiles(NamedTuple):
    """`folders` are the columns that Spark takes from folder names; None if it does not tell."""

    uris: list[str]
    schema: T.StructType
    folders: Sequence[str] | None
    size: int | None = None
    is_table: bool = False


class Lineage(NamedTuple):
    """The rows of `leaf` that meet every condition.

    `leaf` is files, a join, our own node, or the reason why none is known.
    """

    leaf: Any
    columns: Sequence[Expr] = ()
    conditions: Sequence[Expr] = ()


class KeyJoin(NamedTuple):
    """One of Spark's own joins. The schemas name each side's columns for `condition`."""

    left: Lineage
    left_schema: T.StructType
    right: Lineage
    right_schema: T.StructType
    condition: Expr
    is_left_join: bool


def from_spark(step: str) -> Lineage:
    return Lineage(step)


def unusual_reading(spark: SparkSession, options: Sequence[str]) -> str | None:
    """Return what may make Spark's reading of Parquet differ from a plain one."""
    for option in set(map(str.lower, options)) - _PLAIN_OPTIONS:
        return f"the reader's option {option}"
    for name, usual in _PLAIN_SETTINGS.items():
        if str(spark.conf.get(name, usual)).lower() != usual:
            return f"the setting {name}"
    if str(spark.conf.get("spark.sql.parquet.datetimeRebaseModeInRead")).upper() == "LEGACY":
        return "the setting spark.sql.parquet.datetimeRebaseModeInRead"
    return None


def unusual_table(df: DataFrame, name: str, files: ParquetFiles) -> str | None:
    """Return why a catalog table may be more than its files."""
    spark = df.sparkSession
    for extension in filter(None, str(spark.conf.get("spark.sql.extensions", "")).split(",")):
        if not extension.strip().startswith(_OPEN_EXTENSIONS):
            return f"the extension {extension.strip()}, which may control access to tables"
    if depth := len(files.folders or ()):
        listed = {row[0] for row in spark.sql(f"SHOW PARTITIONS {name}").collect()}
        found = {"/".join(unquote(uri).split("/")[-depth - 1 : -1]) for uri in files.uris}
        if listed != found:
            return "partitions that are empty, or not in folders named after them"
    return None
