"""Picking and renaming columns without losing track of where a DataFrame's rows come from."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkgeo.plan.relation import Table
from sparkgeo.plan.result_columns import restore
from sparkgeo.schema.types import quoted, spark_schema
from sparkgeo.sources.base import PIPELINES, SOURCES, Source

_REMEMBERED_FRAMES = 32

_opened: deque[tuple[SparkSession, DataFrame, Source]] = deque(maxlen=_REMEMBERED_FRAMES)


def remember(df: DataFrame, source: Source) -> None:
    """Record what `sg.read` opened, which a view of it may outlive."""
    SOURCES[df] = source
    _opened.appendleft((df.sparkSession, df, source))


def recognised(view: DataFrame) -> DataFrame:
    """Let tasks read the files of a view that is nothing but what `sg.read` returned."""
    for spark, df, source in list(_opened):
        # The same plan may have other names, or have listed its folder at another time.
        if spark is view.sparkSession and df.schema == view.schema and df.sameSemantics(view):
            if set(df.inputFiles()) == set(view.inputFiles()):
                SOURCES[view] = source
                break
    return view


def reshaped(df: DataFrame, columns: Mapping[str, str]) -> DataFrame:
    """Return the old columns that are the values, under the new names that are the keys."""
    if list(columns) == list(columns.values()) == df.columns:
        return df
    places = [df.columns.index(old) for old in columns.values()]
    result = df.select(
        *(
            F.col(quoted(old)) if new == old else F.col(quoted(old)).alias(new)
            for new, old in columns.items()
        )
    )
    if source := SOURCES.get(df):
        SOURCES[result] = replace(source, recipes=tuple(source.recipes[at] for at in places))
    if pipeline := PIPELINES.get(df):
        PIPELINES[result] = replace(pipeline, columns=tuple(pipeline.columns[at] for at in places))
    return result


def narrowed(df: DataFrame) -> DataFrame:
    """Have a join's tasks send Spark only this frame's columns; it cannot prune their output."""
    if df not in PIPELINES:
        return df
    table = Table(df, "c")
    rows = table.map(table.names, lambda batches: batches, spark_schema(table.types(table.names)))
    result = restore(rows, table.fields)
    PIPELINES[result] = PIPELINES[df]
    return result


def numbered(df: DataFrame, name: str) -> DataFrame:
    """Add a column of ids, and hold the rows on the executors so that no retry can change them."""
    return df.select("*", F.monotonically_increasing_id().alias(name)).localCheckpoint()
