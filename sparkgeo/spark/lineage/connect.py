"""Reading the plan that a Spark Connect client holds. Its names and types are not yet resolved."""

import posixpath
import re
from collections.abc import Iterator
from itertools import permutations
from typing import Any
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.connect.dataframe import DataFrame as ConnectFrame
from pyspark.sql.connect.plan import LogicalPlan

from sparkgeo.expr.binding import columns_of
from sparkgeo.expr.tree import Expr, Opaque, only_spark
from sparkgeo.spark.lineage import labels as registry
from sparkgeo.spark.lineage.model import (
    MOST_STEPS,
    Cost,
    Lineage,
    ParquetFiles,
    Unions,
    from_spark,
    unusual_reading,
    unusual_table,
)
from sparkgeo.spark.lineage.resolver import Named, Resolver

_SAME_ROWS = {"subquery_alias", "project", "with_columns", "with_columns_renamed", "drop", "to_df"}
# These pick or arrange rows, and change no value.
_SAME_VALUES = {
    *("limit", "offset", "sample", "sort", "deduplicate", "drop_na", "hint"),
    *("repartition", "repartition_by_expression", "collect_metrics"),
}


class _Given(LogicalPlan):
    def __init__(self, relation: Any) -> None:
        super().__init__(None)
        self._relation = relation

    def plan(self, session: Any) -> Any:
        return self._relation


def _frame(spark: Any, relation: Any) -> DataFrame:
    return ConnectFrame(_Given(relation), spark)


def _root(df: Any) -> Any:
    return df._plan.plan(df.sparkSession.client)


def _parts(relation: Any) -> tuple[str, Any]:
    kind = relation.WhichOneof("rel_type")
    return kind, getattr(relation, kind)


def lineage(df: DataFrame) -> Lineage:
    spark, chain, found = df.sparkSession, [_root(df)], None
    while found is None:
        kind, step = _parts(chain[-1])
        if kind == "subquery_alias" and (ours := registry.look_up(step.alias)):
            found = Lineage(ours.node, columns_of(ours.names, ours.frame.schema))
        elif kind in ("filter", *_SAME_ROWS, *_SAME_VALUES) and len(chain) < MOST_STEPS:
            chain.append(step.input)
        elif kind == "read" and step.HasField("data_source"):
            found = _files(_frame(spark, chain[-1]), step.data_source)
        elif kind == "read":
            found = _named(_frame(spark, chain[-1]), step.named_table)
        else:
            found = from_spark(f"the step {kind}")
    if not found.columns:
        return found
    frames = [_frame(spark, relation) for relation in chain]
    levels = (frame.storageLevel for frame in frames)
    cached = any(level.useMemory or level.useDisk or level.useOffHeap for level in levels)
    conditions: list[Expr] = [only_spark("a cache")] if cached else []
    if len(chain) == 1:
        return found._replace(conditions=conditions)
    if spark.conf.get("spark.sql.caseSensitive") != "false":
        return from_spark("the setting spark.sql.caseSensitive")
    columns = list(zip(frames[-1].columns, found.columns, strict=True))
    resolver = Resolver(spark)
    for relation, child, below in zip(chain[-2::-1], chain[:0:-1], frames[:0:-1], strict=True):
        resolver.enter(child.common.plan_id, columns)
        kind, step = _parts(relation)
        if kind == "filter":
            conditions.append(resolver.resolve(step.condition, "the filter")[1])
        elif kind == "drop_na" and not step.HasField("min_non_nulls"):
            conditions.append(resolver.complete(step.cols))
        elif kind in _SAME_VALUES:
            conditions.append(only_spark(f"the step {kind}"))
        elif (after := _columns(kind, step, resolver, below)) is None:
            return from_spark(f"the step {kind}")
        else:
            columns = after
    if len(columns) != len(df.columns):
        return from_spark("a column list that cannot be followed")
    return Lineage(found.leaf, [expr for _, expr in columns], conditions)


def _columns(kind: str, step: Any, resolver: Resolver, below: DataFrame) -> list[Named] | None:
    """Return a step's columns, or None if it may do more than compute each from its own row."""
    columns = resolver.columns
    if kind == "to_df":
        return list(zip(step.column_names, (expr for _, expr in columns), strict=True))
    if kind == "drop":
        if step.columns:
            return None
        return [
            each for each in columns if each[0].lower() not in map(str.lower, step.column_names)
        ]
    if kind == "with_columns_renamed":
        renames = [(each.col_name, each.new_col_name) for each in getattr(step, "renames", [])]
        for old, new in renames or step.rename_columns_map.items():
            columns = [(new if name.lower() == old.lower() else name, e) for name, e in columns]
        return columns
    if kind == "subquery_alias":
        return columns
    made: list[Named] = []
    for given in step.expressions if kind == "project" else step.aliases:
        given = given if kind == "project" else Resolver.wrapped(given)
        found = resolver.expand(given)
        for _, expr in found:
            is_new = isinstance(expr, Opaque) and all(expr is not old for _, old in columns)
            if is_new and not _is_row_by_row(below, given):
                return None
        made += found
    if kind == "project":
        return made
    new = {name.lower(): (name, expr) for name, expr in made}
    old = {name.lower() for name, _ in columns}
    replaced = [new.get(each[0].lower(), each) for each in columns]
    return replaced + [each for name, each in new.items() if name not in old]


def _is_row_by_row(below: Any, expression: Any) -> bool:
    """Spark allows no generator, aggregate, window or star in a filter."""
    relation = type(_root(below))()
    relation.filter.input.CopyFrom(_root(below))
    test = relation.filter.condition.unresolved_function
    test.function_name = "equal_null"
    test.arguments.extend([expression, expression])
    try:
        return bool(_frame(below.sparkSession, relation).columns)
    except Exception:
        return False


def _files(frame: DataFrame, source: Any) -> Lineage:
    if source.format.lower() != "parquet":
        return from_spark(f"the source {source.format}")
    if unusual := unusual_reading(frame.sparkSession, list(source.options)):
        return from_spark(unusual)
    # Spark reads a file once for each path that leads to it, and lists it once.
    paths = [re.split(r"[*?\[{]", path)[0] for path in source.paths]
    if any(a.startswith(b) for a, b in permutations(paths, 2)) or "{" in "".join(source.paths):
        return from_spark("paths that may overlap")
    return _listed(ParquetFiles(frame.inputFiles(), frame.schema, () if source.schema else None))


def _listed(files: ParquetFiles) -> Lineage:
    if not files.uris:
        return from_spark("an empty list of files")
    return Lineage(files, columns_of(files.schema.names, files.schema))


def _named(frame: DataFrame, table: Any) -> Lineage:
    """The server does not show a view's plan, but does tell whether it equals another."""
    spark, name = frame.sparkSession, table.unparsed_identifier
    if table.options:
        return from_spark("the options of a table")
    for ours in registry.recent():
        if ours.frame.sparkSession is spark and _are_same(frame, ours.frame):
            return Lineage(ours.node, columns_of(ours.names, ours.frame.schema))
    if unusual := unusual_reading(spark, []):
        return from_spark(unusual)
    rows = [tuple(row[:2]) for row in spark.sql(f"DESCRIBE TABLE EXTENDED {name}").collect()]
    labels = [label for label, _ in rows]
    if "# Detailed Table Information" not in labels:
        return _view_of_files(spark, frame)
    about = dict(rows[labels.index("# Detailed Table Information") :])
    if about.get("Provider", "").lower() != "parquet" or about.get("Storage Properties"):
        return from_spark(f"the table {name}")
    folders = [column.name for column in spark.catalog.listColumns(name) if column.isPartition]
    files = ParquetFiles(frame.inputFiles(), frame.schema, folders, is_table=True)
    return from_spark(odd) if (odd := unusual_table(frame, name, files)) else _listed(files)


def _view_of_files(spark: SparkSession, view: DataFrame) -> Lineage:
    uris = [unquote(uri) for uri in view.inputFiles()]
    if uris and all(uri.endswith((".parquet", ".parq")) for uri in uris):
        folder = re.sub(r"(/[^/]*=[^/]*)*$", "", posixpath.commonprefix(uris).rpartition("/")[0])
        # Plans are equal only if their paths are spelled alike.
        places = [*uris[: len(uris) == 1], folder, f"{folder}/"]
        for path in dict.fromkeys([*(p.removeprefix("file://") for p in places), *places]):
            if _are_same(view, spark.read.parquet(path)):
                return _listed(ParquetFiles(view.inputFiles(), view.schema, None))
    return from_spark("a view, whose plan Spark Connect does not show")


def _are_same(a: DataFrame, b: DataFrame) -> bool:
    """Equal plans may have other names, or have listed their folder at another time."""
    return a.schema == b.schema and a.sameSemantics(b) and {*a.inputFiles()} == {*b.inputFiles()}


def _descend(message: Any, past_labels: bool = True) -> Iterator[Any]:
    pending = [message]
    while pending:
        yield (message := pending.pop())
        is_label = _name(message) == "SubqueryAlias" and message.alias.startswith(registry.PREFIX)
        for field, value in message.ListFields() if past_labels or not is_label else ():
            if field.message_type and not field.message_type.GetOptions().map_entry:
                pending += [value] if hasattr(value, "ListFields") else value


def _name(message: Any) -> str:
    return str(message.DESCRIPTOR.name)


def cost(df: DataFrame) -> Cost:
    messages = list(_descend(_root(df)))
    kinds = {_parts(each)[0] for each in messages if _name(each) == "Relation"}
    kinds -= {"filter", "set_op", *_SAME_ROWS}
    if df.is_cached:
        return Cost.STORED
    has_functions = "CommonInlineUserDefinedFunction" in map(_name, messages)
    if has_functions or kinds - {"read", "local_relation", "range", "cached_remote_relation"}:
        return Cost.HIGH
    # A name may be that of a view, and a view may be anything.
    return Cost.STREAMED if "NamedTable" in map(_name, messages) else Cost.STORED


def shows_row_numbers(df: DataFrame) -> bool:
    return bool(df.select("_metadata.row_index").columns)


def unions(df: DataFrame) -> Unions:
    found = (each for each in _descend(_root(df), False) if _name(each) == "SetOperation")
    schemas = []
    for union in (each for each in found if each.set_op_type == each.SET_OP_TYPE_UNION):
        a, b = (
            _frame(df.sparkSession, side).schema for side in (union.left_input, union.right_input)
        )
        if union.by_name:
            named = {field.name.lower(): field for field in b}
            b = type(b)([named.get(field.name.lower(), field) for field in a])
        schemas.append([a, b])
    return schemas


def origins(df: DataFrame) -> tuple[list[str], list[str]]:
    return [], [each.alias for each in _descend(_root(df)) if _name(each) == "SubqueryAlias"]
