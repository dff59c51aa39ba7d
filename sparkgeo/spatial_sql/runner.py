"""Sending SQL to Spark, with our calls turned into registered functions."""

import uuid
import weakref
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from sqlglot import exp

from sparkgeo.errors import InputError
from sparkgeo.functions.calls import Builder, Constant, Tree, evaluate
from sparkgeo.functions.table import FUNCTIONS
from sparkgeo.functions.udfs import aggregate_udf, alias_of, result_type, scalar_udf
from sparkgeo.schema.types import quoted
from sparkgeo.spark.session import SPARK_VERSION, has_arrow_functions, setting
from sparkgeo.spatial_sql.syntax import Node, function_of, is_plain_literal, without_parsing
from sparkgeo.sql_text.splicing import text_of

# As in parquet.`/path`, which is no name in a catalog.
_FILE_FORMATS = ("parquet", "delta", "csv", "json", "orc", "avro", "text", "binaryfile")
_USUAL_SETTINGS = {"caseSensitive": "false"} | dict.fromkeys(
    ("orderByOrdinal", "groupByOrdinal", "groupByAliases"), "true"
)

_registered: "weakref.WeakKeyDictionary[SparkSession, set[str]]" = weakref.WeakKeyDictionary()


class Runner(Builder[Any]):
    """Serves one statement. Values stay in `args`, which Spark binds."""

    def __init__(self, spark: SparkSession, args: Mapping[str, Any]) -> None:
        self.spark, self.args, self.has_arrow = spark, args, has_arrow_functions(spark)
        self.views: dict[str, DataFrame] = {}
        self.created: set[str] = set()
        self.has_joined = False
        self._tables: dict[str, DataFrame] = {}

    @cached_property
    def resolves_as_usual(self) -> bool:
        """Whether names and ordinals mean what our rewrites of a SELECT take them to."""
        return all(
            setting(self.spark, f"spark.sql.{name}", usual).lower() == usual
            for name, usual in _USUAL_SETTINGS.items()
        )

    def literal(self, value: Any) -> Any:
        if isinstance(value, bytes):
            return exp.HexString(this=value.hex())
        return (
            exp.cast(exp.convert(repr(value)), "double")
            if isinstance(value, float)
            else exp.convert(value)
        )

    def in_jvm(self, name: str, arguments: list[Any]) -> Any:
        copies = [argument.copy() for argument in arguments]
        return exp.Anonymous(this=exp.to_identifier(name, quoted=True), expressions=copies)

    def in_python(self, tree: Tree[Any]) -> Any:
        name = alias_of(tree.call)
        if name not in _registered.setdefault(self.spark, set()):
            self.spark.udf.register(name, scalar_udf(tree.function, tree.call, self.has_arrow))
            _registered[self.spark].add(name)
        return self.in_jvm(name, list(tree.inputs) or [self.literal(0)])

    def _built(self, node: Any) -> Any:
        """Return an argument as a constant, a tree, or SQL."""
        node = without_parsing(node)
        if function := function_of(node):
            if function.predicate == "nearest":
                raise InputError(
                    "ST_KNN must be a condition of a join, joined to any others by AND."
                )
            return self.call(function.name, *map(self._built, node.expressions))
        if is_plain_literal(node):
            value = node.to_py()
            return Constant(value if isinstance(value, str | int) else float(value))
        return self.spelled(node)

    def spelled(self, node: Node) -> Any:
        """Return a copy in which our calls are ones that Spark knows."""

        def spell(each: Any) -> Any:
            if not function_of(each):
                return each
            spelled = self.finished(self._built(each))
            return exp.paren(spelled) if isinstance(spelled, exp.Binary) else spelled.copy()

        return node.transform(spell)

    def run(self, statement: Node) -> DataFrame:
        statement = self.spelled(statement)
        names = {each.name for each in statement.find_all(exp.Placeholder)}
        text = text_of(statement)
        # Most views are replaced before any statement reads them, and Spark need never know.
        for view in [name for name in self.views.keys() - self.created if name in text]:
            self.views[view].createOrReplaceTempView(view)
            self.created.add(view)
        return self.spark.sql(text, {name: self.value_of(name) for name in names} or None)

    def value_of(self, name: str) -> Any:
        if name not in self.args:
            shown = "?" if name.startswith("_") else f":{name}"
            raise InputError(f"the query has the parameter {shown}, and args= has no value for it.")
        return self.args[name]

    def constant(self, node: Node, ctes: Any) -> Any:
        """Return the value of an expression of no columns, running a job only if need be."""
        bound = without_parsing(node)
        if isinstance(bound, exp.Placeholder) and not hasattr(self.value_of(bound.name), "alias"):
            return self.value_of(bound.name)
        built = None if bound.find(exp.Query, exp.Placeholder) else self._built(bound)
        if isinstance(built, Constant):
            return built.value
        if isinstance(built, Tree) and not built.inputs:
            return evaluate(built.call, [], 1)[0].as_py()
        return self.run(ctes(exp.select(node.copy()))).collect()[0][0]

    def table(self, node: Any) -> DataFrame:
        """Return a table or view of the user's. Spark is asked for each only once."""
        name = ".".join(quoted(part.name) for part in node.parts)
        if name not in self._tables:
            is_path = node.db.lower() in _FILE_FORMATS
            self._tables[name] = (
                self.spark.sql(f"SELECT * FROM {name}") if is_path else self.spark.table(name)
            )
        return self._tables[name]

    def view(self, frame: DataFrame, alias: str | exp.Identifier) -> exp.Table:
        name = f"sparkgeo_{uuid.uuid4().hex}"
        self.views[name] = frame
        return exp.table_(name, alias=alias)


def register(spark: SparkSession, prefix: str = "", *, predicates: bool = False) -> None:
    """Make the functions known to `spark.sql`, each with `prefix` before its name.

    >>> sg.register(spark, "sg_")

    Those that compare two geometries are left out unless `predicates`, since Spark runs a join on
    them as a cross join. `sg.sql` plans such joins, and needs no registering.
    """
    if not (isinstance(prefix, str) and f"{prefix}st".isidentifier()):
        raise InputError(f"prefix={prefix!r} cannot begin a name. Use letters, digits and _.")
    runner = Runner(spark, {})
    for function in FUNCTIONS.values():
        name = prefix + function.name
        is_left_out = function.predicate == "nearest" or (function.compares and not predicates)
        if is_left_out or not function.is_public:
            continue
        if function.aggregate:
            spark.udf.register(name, aggregate_udf(function, runner.has_arrow))
        elif function.in_jvm and SPARK_VERSION >= (4, 0):
            kinds = {p.name: p.kind.replace("any", "string") for p in function.parameters}
            body = text_of(runner.finished(function.in_jvm(runner.call, *map(exp.column, kinds))))
            declared = ", ".join(map(" ".join, kinds.items()))
            returns = result_type(function).simpleString()
            spark.sql(
                f"CREATE OR REPLACE TEMPORARY FUNCTION {name}({declared}) "
                f"RETURNS {returns} RETURN {body}"
            )
        else:
            spark.udf.register(name, scalar_udf(function, None, runner.has_arrow))
