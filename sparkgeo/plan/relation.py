"""A DataFrame under positional names, and the feeds that bring its columns to Python."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.api.geometry_columns import XY_TYPE, readable_geometry
from sparkgeo.batches import Batches, Stage, conform
from sparkgeo.geometry.buffers import one_array
from sparkgeo.geometry.crs import crs_of_srid
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.schema.geometry_type import GeometryType, is_spark_geometry, wkb_field
from sparkgeo.schema.names import position_of
from sparkgeo.schema.types import (
    PLAIN_TYPES,
    arrow_schema,
    portable_type,
    quoted,
    spark_schema,
    wrap,
)
from sparkgeo.sources.base import (
    PIPELINES,
    POSITION,
    SOURCES,
    Recipe,
    Storage,
    follow_recipes,
    stored_columns,
)
from sparkgeo.sources.parquet_scan import ParquetScan, RowGroupReader
from sparkgeo.spark.feeds import collect_arrow, map_batches, map_files

_FIRST_ROWS = 256


class Table:
    """Columns are `<prefix><position>`, so that no user's name can clash or need quoting."""

    def __init__(self, df: DataFrame, prefix: str) -> None:
        self.df, self.spark, self._prefix = df, df.sparkSession, prefix
        self.fields = {f"{prefix}{i}": field for i, field in enumerate(df.schema.fields)}
        self.names = list(self.fields)
        self._types = {name: field.dataType for name, field in self.fields.items()}
        self._derived: dict[str, Callable[[], Column]] = {}
        self._appended: list[str] = []
        self._first_values: dict[str, pa.Array] = {}
        source = SOURCES.get(df)
        self._storage = source.storage if source else None
        self._pipeline = None if df not in PIPELINES or df.is_cached else PIPELINES[df]
        recipes = source.recipes if source else self._pipeline.columns if self._pipeline else ()
        self._recipes: dict[str, Recipe | None] = dict(zip(self.names, recipes, strict=False))

    def find(self, name: str, owner: str) -> str:
        """Return the positional name of one of the user's columns."""
        return self.names[position_of(name, [f.name for f in self.fields.values()], owner)]

    def nested(self, path: Sequence[str]) -> Column:
        """Return a column, or a field within one, in terms of the positional names."""
        return F.col(".".join([self.find(path[0], "the table"), *map(quoted, path[1:])]))

    def derive(
        self, make: Callable[[], Column], kind: T.DataType, recipe: Recipe | None = None
    ) -> str:
        """Add a hidden column, and return its name."""
        name = f"{self._prefix}{len(self._types)}"
        self._derived[name], self._types[name], self._recipes[name] = make, kind, recipe
        return name

    def append(self, column: Column, kind: T.DataType) -> str:
        """Add a hidden column that is written in terms of the user's own names."""
        self.df = self.df.select("*", column)
        name = f"{self._prefix}{len(self._types)}"
        self._types[name] = kind
        self._appended.append(name)
        return name

    def geometry(self, positions: Sequence[int]) -> str:
        """Return the name of a column that the geometry reader understands."""
        names = [self.names[position] for position in positions]
        fields = [self.fields[name] for name in names]
        kind, recipe = fields[0].dataType, None
        if len(names) == 2:
            kind, recipe = XY_TYPE, xy_recipe([self._recipes.get(name) for name in names], fields)
        elif is_spark_geometry(kind) or wkb_field(kind):
            kind = T.BinaryType()
        else:
            return names[0]
        return self.derive(lambda: readable_geometry(names, fields)[0], kind, recipe)

    def types(self, names: Sequence[str]) -> dict[str, T.DataType]:
        """Return the types in which these columns travel."""
        return {name: portable_type(self._types[name]) for name in names}

    def schema(self, names: Sequence[str]) -> pa.Schema:
        return arrow_schema(spark_schema(self.types(names)))

    @cached_property
    def _positional(self) -> DataFrame:
        return self.df.toDF(*self.names, *self._appended)

    def frame(self, names: Sequence[str]) -> DataFrame:
        frame = self._positional
        if derived := {name: self._derived[name]() for name in names if name in self._derived}:
            frame = frame.withColumns(derived)
        return frame.select(*(wrap(name, self._types[name]) for name in names))

    def stored(self, names: Sequence[str]) -> tuple[Storage, list[Recipe]] | None:
        """Return where Python can read these columns without Spark, if it can."""
        recipes = [recipe for name in names if (recipe := self._recipes.get(name)) is not None]
        if self._storage and len(recipes) == len(names) and self._storage.can_read(recipes):
            return self._storage, recipes
        return None

    @property
    def scan(self) -> ParquetScan | None:
        return self._storage if isinstance(self._storage, ParquetScan) else None

    def in_files(self, names: Sequence[str]) -> bool:
        return self.scan is not None and self.stored(names) is not None

    def in_tasks(self, names: Sequence[str]) -> bool:
        """Return whether `map` gets these columns without the JVM, always in the same order."""
        piped = self._pipeline and all(self._recipes.get(name) for name in names)
        return bool(piped) or self.in_files(names)

    def recipe(self, name: str) -> Recipe | None:
        return self._recipes.get(name)

    def narrow(self, scan: ParquetScan | None, condition: Column | None) -> None:
        """Leave out rows that are of no use: tasks read only `scan`, and Spark filters."""
        self._storage = scan or self._storage
        if condition is not None:
            self._positional = self._positional.where(condition)

    def leave_to_spark(self) -> None:
        if self.scan is None or self.scan.spark_reads:
            self._storage = self._pipeline = None

    def pin(self, names: Sequence[str]) -> None:
        """Make sure that every pass over these columns sees the same rows."""
        if not self.in_tasks(names):
            self._storage = self._pipeline = None
            self._positional = self._positional.localCheckpoint()

    def number_rows(self) -> str:
        """Add a column of ids that no retry can change, and return its name."""
        name = self.append(F.monotonically_increasing_id(), T.LongType())
        vars(self).pop("_positional", None)
        self.pin([name])
        return name

    def salt(self, names: Sequence[str]) -> str | None:
        """Add a column that a rerun task would give each row again, unless position serves."""
        if self.in_tasks(names):
            return None
        hashable = (*PLAIN_TYPES, T.StringType)
        hashed = [name for name, f in self.fields.items() if isinstance(f.dataType, hashable)]
        return self.derive(lambda: F.xxhash64(F.spark_partition_id(), *hashed), T.LongType())

    def hash_of(self, names: Sequence[str]) -> Column:
        return F.xxhash64(*(self._derived[n]() if n in self._derived else n for n in names))

    def row_size(self, names: Sequence[str]) -> Column:
        sizes = (_size_sql(name, kind) for name, kind in self.types(names).items())
        return F.expr(" + ".join(["0L", *sizes]))

    def file_position(self) -> str:
        """Add a hidden column of row numbers, which only tasks that read the files can give."""
        return self.derive(lambda: F.lit(None), T.LongType(), POSITION)

    def file_reader(self, names: Sequence[str]) -> RowGroupReader:
        assert self.scan is not None
        return self.scan.reader(
            [self._recipes[name] or POSITION for name in names], self.schema(names)
        )

    def map(self, names: Sequence[str], stage: Stage, output: T.StructType) -> DataFrame:
        """Run `stage` in tasks over these columns, which they read from the files if they can."""
        schema = self.schema(names)
        if not self.in_tasks(names):
            return map_batches(
                self.frame(names),
                lambda batches: stage(conform(b, schema) for b in batches),
                output,
            )
        recipes = [self._recipes[name] or POSITION for name in names]
        if self.scan:
            return map_files(self.spark, self.scan, recipes, schema, stage, output)

        def go_on(batches: Batches) -> Batches:
            return stage(follow_recipes(batch, recipes, schema) for batch in batches)

        assert self._pipeline is not None
        return self._pipeline.run(stored_columns(recipes), go_on, output)

    def first_values(self, name: str) -> pa.Array:
        """Return a few of a column's values, none null. A stream has none to show."""
        if name not in self._first_values:
            self._first_values[name] = self._look_at(name)
        return self._first_values[name]

    def _look_at(self, name: str) -> pa.Array:
        schema = self.schema([name])
        if self.in_files([name]):
            reader = self.file_reader([name])
            found = (batch[0].drop_null() for batch in reader.read(range(len(reader.groups))))
            return next(filter(len, found), pa.array([], schema.types[0]))
        if self.df.isStreaming:
            return pa.array([], schema.types[0])
        rows = self.collect([name], 0) if self.stored([name]) else None
        if rows is None:
            rows = collect_arrow(self.frame([name]).dropna().limit(_FIRST_ROWS), schema)
        return one_array(rows[name].drop_null()[:_FIRST_ROWS])

    def with_carried_crs(
        self, name: str, geo_type: GeometryType, reader: GeometryReader
    ) -> tuple[GeometryType, GeometryReader]:
        """Where a geometry column has no CRS, take the SRID that its values may carry."""
        if geo_type.crs or not isinstance(self._types[name], T.BinaryType | T.StringType):
            return geo_type, reader
        srid = reader.one_srid(self.first_values(name))
        return replace(geo_type, crs=crs_of_srid(srid)), replace(reader, srid=srid)

    def collect(self, names: Sequence[str], limit: int) -> pa.Table | None:
        """Return the columns on the driver, or None if their files exceed `limit` bytes."""
        if stored := self.stored(names):
            return stored[0].collect(stored[1], self.schema(names), limit)
        return collect_arrow(self.frame(names), self.schema(names))


def xy_recipe(recipes: Sequence[Recipe | None], fields: Sequence[T.StructField]) -> Recipe | None:
    """Arrow and Spark turn only binary numbers into the same doubles."""
    x, y = recipes
    binary = all(
        isinstance(f.dataType, T.DoubleType | T.FloatType | T.IntegralType) for f in fields
    )
    return (x, y) if binary and isinstance(x, str) and isinstance(y, str) else None


def _size_sql(value: str, kind: T.DataType, depth: int = 0) -> str:
    """Return SQL for about how many bytes a value holds."""
    if isinstance(kind, T.BinaryType | T.StringType):
        return f"coalesce(octet_length({value}), 0)"
    if isinstance(kind, T.StructType):
        return " + ".join(
            ["0L", *(_size_sql(f"{value}.{quoted(f.name)}", f.dataType, depth) for f in kind)]
        )
    if isinstance(kind, T.MapType):
        keys = _size_sql(f"map_keys({value})", T.ArrayType(kind.keyType), depth)
        return f"{keys} + {_size_sql(f'map_values({value})', T.ArrayType(kind.valueType), depth)}"
    if isinstance(kind, T.ArrayType):
        item = _size_sql(f"item{depth}", kind.elementType, depth + 1)
        return (
            f"coalesce(aggregate({value}, 0L, (sum{depth}, item{depth}) -> sum{depth} + {item}), 0)"
        )
    return "8"
