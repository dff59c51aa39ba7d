"""Catalog tables, which Spark reads and writes in their catalog's format."""

import contextlib
import uuid
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.api.cells import index, sorted_by_place
from sparkgeo.api.geographies import unstamped
from sparkgeo.errors import InputError, MissingPathError, StoreError, first_line, require_choice
from sparkgeo.geometry.crs import describe, same_crs
from sparkgeo.schema.derived import carried, carried_grids, without_derived
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.schema.names import Names, as_names
from sparkgeo.schema.table_property import PROPERTY, labels_text, with_labels
from sparkgeo.schema.types import quoted
from sparkgeo.sinks.target import EDGE_NAMES, WRITE_MODES
from sparkgeo.spark.query_log import without_query_log

_OVERWRITE_MODE = "spark.sql.sources.partitionOverwriteMode"
_ATOMIC_FORMATS = ("delta", "iceberg")


class TableOptions(NamedTuple):
    h3: Any = None
    cell_size: Any = None
    partition_by: Names | None = None
    cluster: bool | None = None
    drop_partitions: bool = False
    merge_schema: bool = False


def open_table(spark: SparkSession, name: str) -> DataFrame:
    try:
        df = spark.table(name)
        schema = df.schema  # Spark Connect analyses only on demand
    except AnalysisException as error:
        raise MissingPathError(f"the table {name} cannot be opened: {first_line(error)}") from None
    if not any(map(GeometryType.of, schema)):
        with contextlib.suppress(AnalysisException), without_query_log():
            text = dict(_about(spark, "SHOW TBLPROPERTIES {}", name)).get(PROPERTY)
            for field, labelled in zip(schema, with_labels(schema, text), strict=True):
                if labelled.metadata != field.metadata:
                    df = df.withMetadata(field.name, labelled.metadata)
    return df


def _about(spark: SparkSession, statement: str, name: str) -> list[tuple[str, str]]:
    rows = spark.sql(statement.replace("{}", "IDENTIFIER(:name)", 1), {"name": name}).collect()
    return [(row[0], row[1]) for row in rows]


def save_as_table(
    df: DataFrame, name: str, mode: str, options: TableOptions, with_boxes: bool
) -> int:
    """Rows that are added to a table get the boxes and cells that it has."""
    require_choice("mode", mode, WRITE_MODES)
    spark, partition_by = df.sparkSession, as_names("partition_by", options.partition_by)
    try:
        exists = spark.catalog.tableExists(name)
        columns = spark.catalog.listColumns(name) if exists else []
        partitions = [column.name for column in columns if column.isPartition]
        _require_mode(name, mode, options, exists, bool(partitions if exists else partition_by))
        if not exists or mode == "overwrite":
            rows = _laid_out(df, options, with_boxes)
            kept = [column for column in partitions if column.lower() in map(str.lower, df.columns)]
            folders = kept if options.partition_by is None else partition_by
            _replace(unstamped(rows), name, exists, folders)
            return spark.table(name).count()
        if partition_by and sorted(map(str.lower, partition_by)) != sorted(
            map(str.lower, partitions)
        ):
            raise InputError(
                f"the table {name} is partitioned by {partitions or 'nothing'}, and the new rows "
                f"by {partition_by}. A write that adds to it keeps its partitioning."
            )
        stored = open_table(spark, name).schema
        rows = _aligned(unstamped(_like(df, stored, options)), name, stored, options.merge_schema)
        if mode == "overwrite_partitions":
            count = df.count()  # afterwards, its own input may be gone
            with _dynamic_overwrite(spark):
                rows.write.insertInto(name, overwrite=True)
            return count
        before = spark.table(name).count()
        rows.write.insertInto(name)
        return spark.table(name).count() - before
    except AnalysisException as error:
        raise InputError(f"cannot write the table {name}: {first_line(error)}") from None


def _require_mode(
    name: str, mode: str, options: TableOptions, exists: bool, is_partitioned: bool
) -> None:
    if exists and mode == "error":
        raise InputError(f"the table {name} already exists. Choose a mode (--write-mode).")
    if mode == "overwrite" and exists and is_partitioned and not options.drop_partitions:
        raise InputError(
            f"overwriting {name} would drop any partitions that the new rows lack. Use the mode "
            "overwrite_partitions to keep them, or drop_partitions (--drop-partitions)."
        )
    if mode == "overwrite_partitions" and not is_partitioned:
        raise InputError(
            f"overwrite_partitions needs {name} to be partitioned. See "
            "partition_by (--partition-by)."
        )


def _laid_out(df: DataFrame, options: TableOptions, with_boxes: bool) -> DataFrame:
    wants_cells = options.h3 is not None or options.cell_size is not None
    if wants_cells or (with_boxes and any(map(GeometryType.of, df.schema))):
        df = index(
            sorted_by_place(df) if options.cluster else df,
            h3=options.h3,
            cell_size=options.cell_size,
        )
    return df


def _like(df: DataFrame, stored: T.StructType, options: TableOptions) -> DataFrame:
    fields = {field.name: field for field in stored}
    if not carried(fields):
        own = without_derived({field.name: field for field in df.schema})
        kept = [name for name in df.columns if name in own or name in fields]
        return _laid_out(df.select(*map(quoted, kept)), options, with_boxes=False)
    crs = next((each.crs for each in map(GeometryType.of, stored) if each and each.active), None)
    grids = carried_grids(fields, crs)
    if options.h3 is None and options.cell_size is None:
        h3, sizes = (
            [getattr(g, size) for g in grids if hasattr(g, size)]
            for size in ("resolution", "cell_size")
        )
        options = options._replace(h3=h3, cell_size=sizes)
    return _laid_out(df, options, with_boxes=True)


def _replace(rows: DataFrame, name: str, exists: bool, partition_by: list[str]) -> None:
    spark = rows.sparkSession
    # Other rows may follow, and another engine would not correct this.
    for field in rows.schema:
        if (geo_type := GeometryType.of(field)) and geo_type.points:
            rows = rows.withMetadata(field.name, replace(geo_type, points=None).on(field).metadata)
    if exists:
        _overwrite(rows, name, partition_by)
    else:
        rows.write.saveAsTable(name, partitionBy=partition_by or None)
    if any(map(GeometryType.of, rows.schema)):
        _about(
            spark,
            f"ALTER TABLE {{}} SET TBLPROPERTIES ('{PROPERTY}' = '{labels_text(rows.schema)}')",
            name,
        )


def _overwrite(rows: DataFrame, name: str, partition_by: list[str]) -> None:
    """Spark drops a plain table before it computes the new rows, so those are saved first."""
    spark = rows.sparkSession
    about = dict(_about(spark, "DESCRIBE TABLE EXTENDED {}", name))
    provider, options = about.get("Provider"), {"overwriteSchema": "true"}
    if (provider or "").lower() in _ATOMIC_FORMATS:
        rows.write.saveAsTable(name, provider, "overwrite", partition_by or None, **options)
        return
    if about.get("Type") == "EXTERNAL":
        options["path"] = about["Location"]
    head, quote = (name[:-1], "`") if name.endswith("`") else (name, "")
    staged = f"{head}_staged_{uuid.uuid4().hex[:8]}{quote}"
    rows.write.saveAsTable(staged, provider, partitionBy=partition_by or None)
    try:
        writer = spark.table(staged).write
        writer.saveAsTable(name, provider, "overwrite", partition_by or None, **options)
    except Exception as error:
        raise StoreError(
            f"cannot replace the table {name}: {first_line(error)} Its new rows are in {staged}."
        ) from None
    _about(spark, "DROP TABLE {}", staged)


def _holds(stored: T.DataType, new: T.DataType) -> bool:
    """Whether Spark's insert keeps each value or else fails. It pairs fields by their place."""
    if stored.simpleString() == new.simpleString() or new == T.NullType():
        return True
    if isinstance(new, T.IntegralType):
        return isinstance(stored, T.IntegralType | T.DecimalType) or (
            stored == T.DoubleType() and new != T.LongType()
        )
    if isinstance(new, T.DecimalType):
        return stored == T.DoubleType() or getattr(stored, "scale", -1) >= new.scale
    return (new, stored) == (T.FloatType(), T.DoubleType())


def _aligned(df: DataFrame, name: str, stored: T.StructType, merges: bool) -> DataFrame:
    """insertInto goes by position, and knows nothing of a CRS."""
    ours, theirs = ({field.name.lower(): field for field in each} for each in (df.schema, stored))
    if (odd := sorted(ours.keys() ^ theirs.keys())) and not merges:
        raise InputError(
            f"only one of the table {name} and the new rows has the column {odd[0]!r}. To allow "
            "that, pass merge_schema (--merge-schema)."
        )
    for key in ours.keys() & theirs.keys():
        if difference := _difference(theirs[key], ours[key]):
            raise InputError(
                f"column {theirs[key].name!r} is {difference[0]} in the table {name}, and "
                f"{difference[1]} in the new rows. Make them agree."
            )
    if added := [field for key, field in ours.items() if key not in theirs]:
        columns = ", ".join(f"{quoted(field.name)} {_type_sql(field.dataType)}" for field in added)
        _about(df.sparkSession, f"ALTER TABLE {{}} ADD COLUMNS ({columns})", name)
    wanted = df.sparkSession.table(name).schema
    return df.select(
        *(
            F.col(quoted(f.name)) if f.name.lower() in ours else F.lit(None).cast(f.dataType)
            for f in wanted
        )
    )


def _difference(stored: T.StructField, new: T.StructField) -> tuple[str, str] | None:
    if not _holds(stored.dataType, new.dataType):
        return stored.dataType.simpleString(), new.dataType.simpleString()
    a, b = GeometryType.of(stored), GeometryType.of(new)
    if a and b and not same_crs(a.crs, b.crs):
        return f"in {describe(a.crs)}", f"in {describe(b.crs)}"
    return (EDGE_NAMES[a.edges], EDGE_NAMES[b.edges]) if a and b and a.edges != b.edges else None


def _type_sql(kind: T.DataType) -> str:
    """As `simpleString`, with the names of fields in quotes."""
    if isinstance(kind, T.StructType):
        return f"struct<{', '.join(f'{quoted(f.name)}: {_type_sql(f.dataType)}' for f in kind)}>"
    if isinstance(kind, T.ArrayType):
        return f"array<{_type_sql(kind.elementType)}>"
    if isinstance(kind, T.MapType):
        return f"map<{_type_sql(kind.keyType)}, {_type_sql(kind.valueType)}>"
    return kind.simpleString()


@contextlib.contextmanager
def _dynamic_overwrite(spark: SparkSession) -> Iterator[None]:
    """insertInto ignores the writer's option of this name, and would empty the whole table."""
    before = spark.conf.get(_OVERWRITE_MODE)
    spark.conf.set(_OVERWRITE_MODE, "dynamic")
    try:
        yield
    finally:
        spark.conf.set(_OVERWRITE_MODE, before or "static")
