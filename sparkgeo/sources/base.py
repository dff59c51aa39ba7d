"""How tasks can get the rows of the very DataFrames that sparkgeo returned, without the JVM."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkgeo.batches import Stage

# A stored column by name, points made of two, or POSITION: the row's number in the storage.
Recipe = str | tuple[str, ...]
POSITION: Recipe = ()


class Storage(Protocol):
    """Rows that Python can read exactly as Spark would."""

    @property
    def rows(self) -> int: ...

    def can_read(self, recipes: Sequence[Recipe]) -> bool: ...

    def size(self, recipes: Sequence[Recipe]) -> int:
        """Return about how many bytes these columns take in memory."""

    def collect(self, recipes: Sequence[Recipe], schema: pa.Schema, limit: int) -> pa.Table | None:
        """Return the columns, or None as soon as they pass `limit` bytes."""


@dataclass(frozen=True)
class Source:
    """`recipes` has one entry for each column of the DataFrame; None if only Spark can read it."""

    storage: Storage
    recipes: tuple[Recipe | None, ...]


@dataclass(frozen=True)
class Pipeline:
    """Tasks that make a DataFrame's rows from files, and can go on to run a further stage.

    `columns` are the DataFrame's columns as the tasks name them; `run` takes those it needs.
    """

    columns: tuple[Recipe | None, ...]
    run: Callable[[list[str], Stage, T.StructType], DataFrame]


# Keyed by identity: a filtered or renamed copy keeps its files and metadata, but not its rows.
SOURCES: "weakref.WeakKeyDictionary[DataFrame, Source]" = weakref.WeakKeyDictionary()
PIPELINES: "weakref.WeakKeyDictionary[DataFrame, Pipeline]" = weakref.WeakKeyDictionary()


def stored_columns(recipes: Sequence[Recipe]) -> list[str]:
    return list(dict.fromkeys(n for r in recipes for n in ([r] if isinstance(r, str) else r)))


def follow_recipes(
    batch: pa.RecordBatch, recipes: Sequence[Recipe], schema: pa.Schema, position: int = 0
) -> pa.RecordBatch:
    columns = []
    for recipe, kind in zip(recipes, schema.types, strict=True):
        if isinstance(recipe, str):
            column = batch[recipe]
            columns.append(getattr(column, "storage", column).cast(kind))
        elif recipe == POSITION:
            columns.append(pa.array(np.arange(position, position + len(batch))))
        else:
            axes = [batch[name].cast(pa.float64(), safe=False) for name in recipe]
            columns.append(pa.StructArray.from_arrays(axes, fields=list(kind)))
    return pa.RecordBatch.from_arrays(columns, schema=schema)


@dataclass(frozen=True)
class DriverTable:
    """Storage for a table that is already in the driver's memory."""

    table: pa.Table

    @property
    def rows(self) -> int:
        return len(self.table)

    def can_read(self, recipes: Sequence[Recipe]) -> bool:
        return True

    def size(self, recipes: Sequence[Recipe]) -> int:
        return int(self.table.select(stored_columns(recipes)).nbytes)

    def collect(self, recipes: Sequence[Recipe], schema: pa.Schema, limit: int) -> pa.Table:
        batches = (follow_recipes(batch, recipes, schema) for batch in self.table.to_batches())
        return pa.Table.from_batches(batches, schema)
