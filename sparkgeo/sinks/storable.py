"""A DataFrame as a write sees it: which columns are geometry, and whether all can be stored."""

from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkgeo.errors import InputError
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.planner.geometries import require_one_crs, with_crs, with_readable
from sparkgeo.planner.relations import relation_of
from sparkgeo.schema.geometry_type import GeometryType, Located, describe_column, is_spark_geometry
from sparkgeo.schema.types import PLAIN_TYPES
from sparkgeo.spark.columns import require_frame


class Storable:
    """`geo_types` and `readers` go by the user's names, and `readable` by the positional ones."""

    def __init__(self, df: DataFrame) -> None:
        require_frame(df, "the first argument")
        if df.isStreaming:
            raise InputError(
                "this takes a static DataFrame. For a stream, call it in foreachBatch."
            )
        relation = relation_of(df)
        self.fields, self.user_names = relation.fields, df.columns
        lowered = [name.lower() for name in df.columns]
        if repeated := [name for name in df.columns if lowered.count(name.lower()) > 1]:
            raise InputError(f"a file cannot hold two columns named {repeated[0]!r}. Rename one.")
        geo_types = {
            name: describe_column(field)
            for name, field in self.fields.items()
            if GeometryType.of(field) or is_spark_geometry(field.dataType)
        }
        self.primary = max(geo_types, key=lambda name: geo_types[name].active, default=None)
        self.primary_name = self.primary and self.fields[self.primary].name
        self.readable = {name: name for name in self.fields}
        self.geo_types: dict[str, GeometryType] = {}
        self.readers: dict[str, GeometryReader] = {}
        for column, geo_type in geo_types.items():
            name, geo_type = (
                self.fields[column].name,
                replace(geo_type, active=column == self.primary),
            )
            reader = GeometryReader(f"column {name!r}", geo_type.layout)
            located = Located(relation.names.index(column), self.fields[column])
            require_one_crs(relation, located)
            relation, self.readable[column] = with_readable(relation, [located])
            found = with_crs(relation, self.readable[column], geo_type, reader)
            relation, self.geo_types[name], self.readers[name] = found
        self.relation, self.geometry = relation, self.primary and self.readable[self.primary]
        self.crs = self.geo_types[self.primary_name].crs if self.primary_name else None

    def require_parquet_types(self) -> None:
        for field in self.fields.values():
            if field.name not in self.geo_types and not _is_storable(field.dataType):
                raise InputError(
                    f"column {field.name!r} holds {field.dataType.simpleString()}, which would not "
                    "read back from GeoParquet as it is. Cast it or drop it."
                )


def _is_storable(kind: T.DataType) -> bool:
    if isinstance(kind, T.StructType):
        return 0 < len(kind) == len(set(kind.names)) and all(_is_storable(f.dataType) for f in kind)
    if isinstance(kind, T.ArrayType):
        return _is_storable(kind.elementType)
    if isinstance(kind, T.MapType):
        return _is_storable(kind.keyType) and _is_storable(kind.valueType)
    return isinstance(kind, (*PLAIN_TYPES, T.CharType, T.VarcharType)) or kind == T.StringType()
