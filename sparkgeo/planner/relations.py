"""From a DataFrame to a node of the plan, and back."""

from collections.abc import Mapping, Sequence

from pyspark.sql import DataFrame

from sparkgeo.expr.tree import Expr, Opaque
from sparkgeo.plan.nodes import Filter, Node, Project, Scan, SparkRows, Vouch, descend
from sparkgeo.plan.physical import files_under
from sparkgeo.plan.relation import Relation
from sparkgeo.planner.lookups import hash_join
from sparkgeo.schema.types import Fields
from sparkgeo.sources.base import Trusted
from sparkgeo.sources.discovery import scan_of
from sparkgeo.sources.opened import Opened
from sparkgeo.sources.tables import DriverTable
from sparkgeo.spark.broadcast import INLINE_BYTES
from sparkgeo.spark.lineage import files_in, lineage_of
from sparkgeo.spark.lineage.labels import labelled
from sparkgeo.spark.lineage.model import KeyJoin, Lineage, ParquetFiles
from sparkgeo.spark.session import is_connect


def relation_of(df: DataFrame, prefix: str = "c") -> Relation:
    fields = {f"{prefix}{at}": field for at, field in enumerate(df.schema.fields)}
    return Relation(_node(df, lineage_of(df), fields), df, prefix, fields)


def _node(df: DataFrame, lineage: Lineage, fields: Fields) -> Node:
    leaf, columns, conditions = lineage
    if isinstance(leaf, KeyJoin):
        sides = (leaf.left, leaf.left_schema), (leaf.right, leaf.right_schema)
        left, right = (_node(df, each, {f.name: f for f in schema}) for each, schema in sides)
        leaf = hash_join(leaf, left, right) or "the step Join"
    if isinstance(leaf, ParquetFiles):
        leaf = _scanned(df, leaf, conditions)
    if isinstance(leaf, str):
        return SparkRows(leaf)
    named = {}
    for (name, field), expr in zip(fields.items(), columns, strict=True):
        agrees = (
            isinstance(expr, Opaque) or expr.type.simpleString() == field.dataType.simpleString()
        )
        named[name] = expr if agrees else Opaque(field.dataType, f"the column {field.name}")
    return Project(Filter(leaf, tuple(conditions)) if conditions else leaf, named)


def _scanned(df: DataFrame, files: ParquetFiles, conditions: Sequence[Expr]) -> Node | str:
    found = scan_of(df.sparkSession, files, conditions)
    return found if isinstance(found, str) else Vouch(Scan(found[0]), found[1])


def files_read(relation: Relation) -> frozenset[str]:
    """Return the files that the rows are made from, and the folders that were listed for them."""
    is_known = isinstance(list(descend(relation))[-1], Scan)
    return files_under(relation) | (frozenset() if is_known else files_in(relation.df))


def with_label(opened: Opened) -> DataFrame:
    """Return an opened DataFrame by which later calls know its source."""
    df, source = opened.df, opened.source
    if source is not None:
        node = Vouch(Scan(source), opened.trusted)
        takes_disk = isinstance(source, DriverTable) and source.table.nbytes > INLINE_BYTES
        return labelled(df, node, df.columns, source.files, takes_disk)
    return vouched(df, opened.trusted)


def known_by_its_views(df: DataFrame) -> DataFrame:
    """Spark Connect shows of a view only whether it equals a labelled DataFrame."""
    if not is_connect(df.sparkSession) or isinstance(
        (relation := relation_of(df)).child, SparkRows
    ):
        return df
    return labelled(df, relation, relation.names)


def vouched(df: DataFrame, trusted: Mapping[str, Trusted]) -> DataFrame:
    """Return a DataFrame whose boxes and cells, given by its own names, later calls will trust."""
    if not any(each.columns for each in trusted.values()):
        return df
    relation = relation_of(df)
    named = {field.name: relation.column(name) for name, field in relation.fields.items()}
    if len(named) < len(relation.fields):
        return df
    return labelled(df, Vouch(Project(relation, named), trusted), df.columns)
