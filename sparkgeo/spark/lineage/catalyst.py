"""Reading classic Spark's analysed plan, through the gateway to its JVM."""

import json
from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkgeo.expr import binding
from sparkgeo.expr.binding import UnsupportedError, columns_of, or_opaque, require
from sparkgeo.expr.tree import Expr, Literal, only_spark
from sparkgeo.schema.types import spark_schema
from sparkgeo.spark.lineage import functions
from sparkgeo.spark.lineage import labels as registry
from sparkgeo.spark.lineage.model import (
    MOST_STEPS,
    Cost,
    KeyJoin,
    Lineage,
    ParquetFiles,
    Unions,
    from_spark,
    unusual_reading,
    unusual_table,
)

_SAME_ROWS = {"SubqueryAlias", "View", "ResolvedHint"}
# These pick or arrange rows, and change no value.
_SAME_VALUES = {
    *("GlobalLimit", "LocalLimit", "Offset", "Sample", "Sort", "Deduplicate", "Distinct"),
    *("Repartition", "RepartitionByExpression", "RebalancePartitions", "CollectMetrics"),
}
_FILE_INDEXES = {"InMemoryFileIndex", "CatalogFileIndex", "MetadataLogFileIndex"}
_FUNCTIONS = {
    **{"EqualTo": "=", "EqualNullSafe": "<=>", "LessThan": "<", "LessThanOrEqual": "<="},
    **{"GreaterThan": ">", "GreaterThanOrEqual": ">=", "CaseWhen": "when"},
    **{"Add": "+", "Subtract": "-", "Multiply": "*", "Divide": "/", "Remainder": "%"},
    "UnaryMinus": "negative",
} | {
    name: name.lower()
    for name in (
        *("And", "Or", "Not", "In", "IsNull", "IsNotNull", "IsNaN", "Abs", "Coalesce", "If"),
        *("StartsWith", "EndsWith", "Contains", "Year", "Month", "DayOfMonth"),
    )
}
_STORED = {
    *("LocalRelation", "InMemoryRelation", "OneRowRelation", "Range"),
    *("LogicalRelation", "DataSourceV2ScanRelation", "HiveTableRelation"),
}
# Holding this much costs little more than a second look at it would.
_SMALL_BYTES = 256 << 20


def _items(sequence: Any) -> list[Any]:
    return [sequence.apply(at) for at in range(sequence.size())]


def _execution(df: DataFrame) -> Any:
    return df._jdf.queryExecution()


def _id(attribute: Any) -> int:
    return int(attribute.exprId().id())


def _class(value: Any) -> str:
    return str(value.getClass().getSimpleName())


def _listed(df: DataFrame, index: Any) -> list[str]:
    """One call fetches them all, and unlike df.inputFiles() it shows a file that is read twice."""
    jvm: Any = df.sparkSession._jvm
    names = jvm.scala.Predef.genericWrapArray(index.inputFiles()).mkString("\n")
    return list(filter(None, names.split("\n")))


def _type(kind: Any) -> T.DataType:
    # JSON leaves out a collation.
    require(" COLLATE " not in kind.sql())
    return T._parse_datatype_json_string(kind.json())


def _schema(plan: Any) -> T.StructType:
    return T.StructType.fromJson(json.loads(plan.schema().json()))


def lineage(df: DataFrame) -> Lineage:
    return _lineage(df, _execution(df).analyzed())


def _lineage(df: DataFrame, top: Any, in_join: bool = False) -> Lineage:
    plan, steps, found = top, list[tuple[str, Any]](), None
    while found is None:
        name = plan.nodeName()
        if name == "SubqueryAlias" and (ours := registry.look_up(plan.alias())):
            found = Lineage(ours.node, columns_of(ours.names, ours.frame.schema))
        elif name == "LogicalRelation":
            found = _files(df, plan)
        elif name == "Join":
            found = _joined(df, plan, in_join)
        elif name in ("Project", "Filter", *_SAME_ROWS, *_SAME_VALUES) and len(steps) < MOST_STEPS:
            steps.append((name, plan))
            plan = plan.child()
        else:
            found = from_spark(f"the step {name}")
    if not found.columns:
        return found
    is_cached = not in_join and _is_cached(df, len(steps))
    conditions: list[Expr] = [only_spark("a cache")] if is_cached else []
    if all(name in _SAME_ROWS for name, _ in steps):
        return found._replace(conditions=conditions)
    known = dict(zip(map(_id, _items(plan.output())), found.columns, strict=True))
    for name, step in reversed(steps):
        if name == "Filter":
            conditions.append(_translated(step.condition(), known, "the filter"))
        elif name == "Project":
            known |= _new_columns(step, known)
        elif name in _SAME_VALUES:
            conditions.append(only_spark(f"the step {name}"))
    hidden = only_spark("a metadata column")
    columns = [known.get(_id(column), hidden) for column in _items(top.output())]
    return Lineage(found.leaf, columns, conditions)


def _joined(df: DataFrame, join: Any, in_join: bool) -> Lineage:
    """Return an inner or left join on equal columns. Each column is named after Spark's id."""
    other, kind = from_spark("the step Join"), join.joinType().sql()
    if kind not in ("INNER", "LEFT OUTER") or join.condition().isEmpty():
        return other
    if not (in_join or _has_no_cache(df)):
        if "InMemoryRelation" in dict(_descend(_execution(df).withCachedData())):
            return other
    plans = join.left(), join.right()
    left, right = (_lineage(df, plan, in_join=True) for plan in plans)
    if not (left.columns and right.columns):
        return other
    ids = [list(map(_id, _items(plan.output()))) for plan in plans]
    names = {n: f"joined{n}" for side in ids for n in side}
    schemas = list(map(_schema, plans))
    ours, theirs = (
        spark_schema({names[n]: field.dataType for n, field in zip(side, schema, strict=True)})
        for side, schema in zip(ids, schemas, strict=True)
    )
    columns = [*columns_of(ours.names, ours), *columns_of(theirs.names, theirs)]
    if len(names) < len(columns):
        return other
    known = dict(zip(names, columns, strict=True))
    condition = _translated(join.condition().get(), known, "the condition")
    return Lineage(KeyJoin(left, ours, right, theirs, condition, kind != "INNER"), columns)


def _has_no_cache(df: DataFrame) -> bool:
    return bool(df._jdf.sparkSession().sharedState().cacheManager().isEmpty())


def _is_cached(df: DataFrame, steps: int) -> bool:
    """Look no deeper than the walk did. Below a label, the node itself knows."""
    if _has_no_cache(df):
        return False
    plan = _execution(df).withCachedData()
    for _ in range(steps):
        plan = plan.children().head() if plan.children().nonEmpty() else plan
    while plan.nodeName() == "ResolvedHint":
        plan = plan.child()
    return bool(plan.nodeName() == "InMemoryRelation")


def _new_columns(project: Any, known: dict[int, Expr]) -> dict[int, Expr]:
    """A column that passes through keeps its id, so only the others are fetched."""
    new = getattr(project.outputSet(), "$minus$minus")(project.child().outputSet()).toSeq()
    output, expressions = project.output(), project.projectList()
    return {
        _id(column): _translated(expressions.apply(output.indexOf(column)), known, "the column")
        for column in _items(new)
    }


def _files(df: DataFrame, plan: Any) -> Lineage:
    relation = plan.relation()
    if (kind := _class(relation)) != "HadoopFsRelation":
        return from_spark(f"the source {kind}")
    index, form = relation.location(), _class(relation.fileFormat())
    if form != "ParquetFileFormat" or _class(index) not in _FILE_INDEXES:
        return from_spark(f"the source {form}")
    options = relation.options().keys().mkString("\0").split("\0")
    if unusual := unusual_reading(df.sparkSession, list(filter(None, options))):
        return from_spark(unusual)
    uris = _listed(df, index)
    if len(set(uris)) < len(uris) or not uris:
        return from_spark("a list of files that is empty or has repeats")
    table = plan.catalogTable().get() if plan.catalogTable().isDefined() else None
    files = ParquetFiles(
        uris,
        _schema(plan),
        list(relation.partitionSchema().fieldNames()),
        None if table else index.sizeInBytes(),
        is_table=bool(table),
    )
    if table and (unusual := unusual_table(df, table.identifier().quotedString(), files)):
        return from_spark(unusual)
    return Lineage(files, columns_of(files.schema.names, files.schema))


def _translated(expression: Any, known: dict[int, Expr], role: str) -> Expr:
    return or_opaque(partial(_expr, known, expression), lambda: f"{role} {expression.sql()}")


def _expr(known: dict[int, Expr], node: Any) -> Expr:
    name, convert = node.nodeName(), partial(_expr, known)
    if name == "AttributeReference":
        require(_id(node) in known)
        return known[_id(node)]
    if name == "Alias":
        return convert(node.child())
    if name == "Literal" or (name == "Cast" and node.child().nodeName() == "Literal"):
        return _constant(node)
    if name == "Cast":
        value, kind = convert(node.child()), _type(node.dataType())
        if kind == T.TimestampType() != value.type:
            return binding.as_instant(value, _zone(node))
        return binding.cast(value if value.type == kind else _on_the_clock(node, value), kind)
    if name == "PythonUDF":
        require(functions.is_known(node.name()))
        return functions.call_of(
            node.name(), [_argument(known, a) for a in _items(node.children())]
        )
    if name == "Hour":
        return binding.call("hour", _on_the_clock(node, convert(node.child())))
    if name == "TruncTimestamp":
        return binding.truncated(convert(node.format()), convert(node.timestamp()), _zone(node))
    if name == "SubtractTimestamps" and not node.legacyInterval():
        return binding.elapsed(convert(node.left()), convert(node.right()), _zone(node))
    if name == "GetStructField":
        return binding.field(convert(node.child()), node.extractFieldName())
    if name == "Between":
        return binding.call("between", *map(convert, (node.input(), node.lower(), node.upper())))
    if name == "NullIf":
        return binding.call("nullif", convert(node.left()), convert(node.right()))
    if name in ("ParseToDate", "Nvl"):
        return convert(node.replacement())
    if name == "CreateNamedStruct":
        parts = list(map(convert, _items(node.children())))
        return binding.struct([part.value for part in parts[::2]], parts[1::2])  # type: ignore[attr-defined]
    require(name in _FUNCTIONS or (name == "Like" and node.escapeChar() == "\\"))
    return binding.call(_FUNCTIONS.get(name, "like"), *map(convert, _items(node.children())))


def _argument(known: dict[int, Expr], node: Any) -> Expr:
    if node.nodeName() == "CreateNamedStruct":
        if (kind := _type(node.dataType())).names == functions.TAGGED:  # type: ignore[attr-defined]
            value = _argument(known, node.children().apply(1))
            return functions.tagged(value, kind[1].dataType)  # type: ignore[index]
    return _expr(known, node)


def _on_the_clock(node: Any, value: Expr) -> Expr:
    return binding.in_zone(value, _zone(node)) if value.type == T.TimestampType() else value


def _zone(node: Any) -> str:
    return str(node.timeZoneId().get())


def _constant(node: Any) -> Literal:
    kind = _type(node.dataType())
    binding.literal(None, kind)
    try:
        value = node.eval(None)
    except Exception:  # a cast that fails in ANSI mode
        raise UnsupportedError from None
    # The optimiser gives a meaning to some casts that are null here, such as that of 'today'.
    require(value is not None or node.nodeName() == "Literal" or node.child().value() is None)
    if hasattr(value, "toString"):
        value = value.toString()
        require("\ufffd" not in value)
    is_decimal = isinstance(kind, T.DecimalType) and value is not None
    return binding.literal(Decimal(value) if is_decimal else value, kind)


def _descend(plan: Any, past_labels: bool = True) -> Iterator[tuple[str, Any]]:
    pending = [plan]
    while pending:
        plan = pending.pop()
        yield (name := plan.nodeName()), plan
        if past_labels or name != "SubqueryAlias" or not plan.alias().startswith(registry.PREFIX):
            pending += _items(plan.children())


def cost(df: DataFrame) -> Cost:
    execution = _execution(df)
    plan = execution.optimizedPlan()
    names = {name for name, _ in _descend(plan)} - {"Project", "Filter", "Union"}
    patterns = df.sparkSession._jvm.org.apache.spark.sql.catalyst.trees.TreePattern  # type: ignore[union-attr]
    if names <= _STORED and not plan.containsPattern(patterns.SCALA_UDF()):
        return Cost.STORED
    if "LogicalRDD" in names or int(str(plan.stats().sizeInBytes())) <= _SMALL_BYTES:
        return Cost.HIGH
    physical = execution.executedPlan()
    physical = physical.initialPlan() if physical.nodeName() == "AdaptiveSparkPlan" else physical
    return Cost.HIGH if "Exchange" in dict(_descend(physical)) else Cost.STREAMED


def shows_row_numbers(df: DataFrame) -> bool:
    return bool(_execution(df).analyzed().metadataOutput().nonEmpty())


def unions(df: DataFrame) -> Unions:
    found = _descend(_execution(df).analyzed(), past_labels=False)
    return [list(map(_schema, _items(plan.children()))) for name, plan in found if name == "Union"]


def origins(df: DataFrame) -> tuple[list[str], list[str]]:
    """Return the files that are scanned, which a cache hides from `inputFiles`, and the labels."""
    top, uris, labels = _execution(df).analyzed(), [], []
    for name, plan in chain(*map(_descend, [top, *_items(top.subqueriesAll())])):
        if name == "SubqueryAlias":
            labels.append(plan.alias())
        elif name == "LogicalRelation" and _class(plan.relation()) == "HadoopFsRelation":
            index = plan.relation().location()
            uris += _listed(df, index)
            uris += (f"{root.toUri().toString()}/" for root in _items(index.rootPaths()))
    return uris, labels
