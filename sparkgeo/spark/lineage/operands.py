"""Looking inside a Column of Spark 4, before it is bound to any DataFrame."""

from typing import Any

from pyspark.sql import Column

from sparkgeo.spark.lineage.catalyst import _class, _items

COLUMN, WINDOW = "a column", "a window"
_KINDS = {
    **dict.fromkeys(("UnresolvedAttribute", "ExpressionColumnNode", "ColumnReference"), COLUMN),
    **dict.fromkeys(("Window", "WindowExpression"), WINDOW),
    **dict.fromkeys(("CaseWhenOtherwise", "CaseWhen"), "coalesce"),
}


def operands_of(column: Column) -> tuple[str, list[Column]]:
    """Return a function's name and its arguments. A CASE is told as a coalesce of its results."""
    try:
        is_connect = "_expr" in vars(column)
        kind, parts = _of_connect(column._expr) if is_connect else _of_classic(column._jc)
        return _KINDS.get(kind, kind), list(map(type(column), parts))
    except Exception:  # the calls are private
        return "", []


def _of_connect(node: Any) -> tuple[str, list[Any]]:
    if (kind := type(node).__name__) == "UnresolvedFunction":
        return node._name.lower(), list(node._args)
    if kind == "CaseWhen":
        parts = [*(result for _, result in node._branches), node._else_value]
    else:
        parts = [getattr(node, "_windowFunction", None)]
    return kind, [part for part in parts if part is not None]


def _of_classic(column: Any) -> tuple[str, list[Any]]:
    node, parts = column.node(), []
    if (kind := _class(node)) == "UnresolvedFunction":
        kind, parts = node.functionName().lower(), _items(node.arguments())
    elif kind == "CaseWhenOtherwise":
        parts = [branch._2() for branch in _items(node.branches())]
        parts += _items(node.otherwise().toList())
    elif kind == "Window":
        parts = [node.windowFunction()]
    from pyspark.sql.utils import get_active_spark_context

    jvm: Any = get_active_spark_context()._jvm
    return kind, [jvm.org.apache.spark.sql.Column(part) for part in parts]
