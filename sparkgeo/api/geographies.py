"""Writing a geography's kind into its values.

Spark's own `first`, `when` or `union` drop a column's metadata. A geometry that loses its CRS is
refused where that matters, but a geography would pass for a planar shape.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkgeo.batches import Batches
from sparkgeo.expr.tree import STAMP, FunctionCall
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.plan.nodes import Project
from sparkgeo.planner.relations import relation_of
from sparkgeo.schema.geometry_type import GeometryType, is_spark_geometry
from sparkgeo.spark.columns import restore
from sparkgeo.spark.feeds import computed
from sparkgeo.spark.lineage.labels import labelled
from sparkgeo.stages.pipelines import frame

_Rewrite = Callable[[pa.Array], pa.Array]


def stamped(df: DataFrame, names: Collection[str] = ()) -> DataFrame:
    """Write each geography's kind into its values, and take it from those of planar `names`."""
    return _rewritten(df, names, lambda reader, srid: partial(reader.with_srid, srid))


def unstamped(df: DataFrame) -> DataFrame:
    """Make each geography column the plain WKB that tables hold."""
    return _rewritten(df, (), lambda reader, _: reader.to_iso_wkb)


def _rewritten(
    df: DataFrame, names: Collection[str], rewriter: Callable[[GeometryReader, int], _Rewrite]
) -> DataFrame:
    geo_types = {
        at: geo_type
        for at, field in enumerate(df.schema)
        if (geo_type := GeometryType.of(field)) and not is_spark_geometry(field.dataType)
        if geo_type.spherical or (field.name in names and field.dataType == T.BinaryType())
    }
    if not geo_types:
        return df
    relation = relation_of(df)
    rows, fields, calls = frame(relation, relation.names), dict(relation.fields), {}
    for at, geo_type in geo_types.items():
        field = fields[name := relation.names[at]]
        reader = GeometryReader(f"column {field.name!r}", geo_type.layout)
        stamp = rewriter(reader, geo_type.srid if geo_type.spherical else 0)
        calls[name] = FunctionCall(T.BinaryType(), STAMP, stamp, args=(relation.column(name),))
        rows, wkb = computed(rows, [name], partial(_of_batches, stamp), T.BinaryType())
        rows = rows.withColumn(name, wkb)
        field = T.StructField(field.name, T.BinaryType(), metadata=field.metadata)
        fields[name] = replace(geo_type, layout=None).on(field)
    return labelled(restore(rows, fields), Project(relation, calls), list(fields))


def _of_batches(stamp: _Rewrite, batches: Batches) -> Iterator[pa.Array]:
    return (stamp(batch[0]) for batch in batches)
