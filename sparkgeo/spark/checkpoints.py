"""Fixing a DataFrame's rows, so that every later use sees the same ones."""

import atexit
import contextlib
import logging
import uuid

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from sparkgeo.errors import InputError, first_line
from sparkgeo.schema.types import arrow_schema, portable_type, spark_schema
from sparkgeo.spark.broadcast import broadcast
from sparkgeo.spark.columns import restore, wrap
from sparkgeo.spark.driver_rows import DriverRows
from sparkgeo.spark.feeds import collect_arrow

log = logging.getLogger("sparkgeo")
MOST_DRIVER_ROWS = 50_000


def checkpointed(df: DataFrame) -> DataFrame:
    """Serverless Spark and Connect 3.5 have no checkpoint, so there the rows are stored."""
    if _has_checkpoints(spark := df.sparkSession):
        return df.localCheckpoint()
    fields = {f"c{at}": field for at, field in enumerate(df.schema.fields)}
    types = {name: portable_type(field.dataType) for name, field in fields.items()}
    plain = df.toDF(*fields).select(*(wrap(name, field.dataType) for name, field in fields.items()))
    few = collect_arrow(plain.limit(MOST_DRIVER_ROWS + 1), arrow_schema(spark_schema(types)))
    if len(few) <= MOST_DRIVER_ROWS:
        return restore(
            DriverRows(spark, broadcast(spark, few).open, len(few), types).frame(), fields
        )
    return restore(_in_a_table(plain), fields)


def _has_checkpoints(spark: SparkSession) -> bool:
    try:
        _ = spark.range(0).localCheckpoint(eager=False).schema
    except Exception:
        return False
    return True


def _in_a_table(df: DataFrame) -> DataFrame:
    spark, name = df.sparkSession, f"sparkgeo_scratch_{uuid.uuid4().hex}"
    try:
        df.write.saveAsTable(name)
    except AnalysisException as error:
        raise InputError(
            "this session has no checkpoints, so the call must keep its "
            "rows in a table, and cannot "
            f"make one: {first_line(error)} Choose a schema that you may write to with USE."
        ) from None
    atexit.register(_drop, spark, name)
    log.info("Keeping rows in the table %s until this program ends.", name)
    return spark.table(name)


def _drop(spark: SparkSession, name: str) -> None:
    with contextlib.suppress(Exception):
        spark.sql(f"DROP TABLE IF EXISTS {name}").collect()
