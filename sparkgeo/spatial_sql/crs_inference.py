"""The CRS of each expression, which Spark loses in anything but a plain column.

It is written into the statement, as an SRID, wherever one of our functions needs it. Where stored
and computed geometries meet, all become the same WKB, so that equal ones compare equal.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sqlglot import exp

from sparkgeo.errors import InputError
from sparkgeo.functions.carriers import CARRIERS
from sparkgeo.functions.h3_forms import with_text_cells
from sparkgeo.functions.table import Function
from sparkgeo.geometry.crs import (
    LON_LAT,
    SPHERICAL,
    crs_of_srid,
    crs_text,
    describe,
    edges_of,
    is_geographic,
    number_of,
    same_crs,
)
from sparkgeo.geometry.reader import MIXED_EDGES
from sparkgeo.schema.geometry_type import GeometryType, are_lon_lat
from sparkgeo.spatial_sql.crs_names import OTHER, UNTOLD, Columns, Names, Typed, name_of
from sparkgeo.spatial_sql.runner import Runner
from sparkgeo.spatial_sql.syntax import function_of, is_call
from sparkgeo.sql_text.splicing import text_of

_WRAPPERS = (exp.Window, exp.Filter, exp.IgnoreNulls, exp.RespectNulls, exp.Distinct, exp.Order)
_EQUALITIES = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ)
_EWKT = re.compile(r"(?i)\s*SRID=(\d+);")

Wrap = Callable[[Any], Any]


def calling(name: str, *constants: Any) -> Wrap:
    return lambda node: exp.Anonymous(this=name, expressions=[node, *map(exp.convert, constants)])


def storing(given: Typed, crs: str | None, moves: bool = False, edges: int = 0) -> Wrap:
    """Return what turns values of this type into the WKB of a column in `crs`."""
    store = calling("sparkgeo_stored", number_of(crs) + (edges or given.edges), moves)
    own = given.crs or (LON_LAT if given.seems_lon_lat and moves else None)
    return (
        (lambda node: store(calling("ST_SetSRID", number_of(own) + given.edges)(node)))
        if own
        else store
    )


def stored(typed: Typed) -> Typed:
    return Typed(GeometryType(typed.crs, active=False).with_edges_of(typed.edges))


class Inference(Names):
    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self.changed = False
        self._types: dict[int, tuple[Any, Typed]] = {}

    def wrap(self, node: Any, wrap: Wrap, typed: Typed) -> None:
        item = node
        while not isinstance(item.parent, exp.Select | None):
            item = item.parent
        is_bare = item.arg_key == "expressions" and not isinstance(item, exp.Alias | exp.Aliases)
        if is_bare and not self._is_generator(item):
            name = exp.to_identifier(item.output_name or text_of(item), quoted=True)
            item.replace(exp.Alias(alias=name)).set("this", item)
        place = node.replace(exp.Null())
        wrapped = place.replace(wrap(node))
        self._types[id(wrapped)], self.changed = (wrapped, typed), True

    @staticmethod
    def _is_generator(item: Any) -> bool:
        return name_of(item).startswith(("explode", "posexplode", "inline", "stack", "json_tuple"))

    def type_of(self, node: Any) -> Typed:
        if id(node) not in self._types:
            self._types[id(node)] = node, OTHER
            self._types[id(node)] = node, self._inferred(node)
        return self._types[id(node)][1]

    def _inferred(self, node: Any) -> Typed:
        if function := function_of(node):
            return self._result(function, node)
        if isinstance(node, exp.Column):
            return self.resolved(node)
        if isinstance(node, exp.Identifier):  # a lambda's variable
            function_ = node.find_ancestor(exp.Lambda)
            return (function_ and self.bound(function_, node.name)) or OTHER
        if isinstance(node, exp.Dot):
            return self.type_of(node.this).field(node.name)
        if isinstance(node, exp.Query):
            return self.columns_of(node)[0][1].nested()
        if isinstance(node, exp.Paren | exp.Alias):
            return self.type_of(node.this)
        if isinstance(node, exp.PropertyEQ):
            return self.type_of(node.expression)
        is_same = isinstance(node, exp.Cast) and node.to.is_type("binary", "varbinary")
        if is_same or isinstance(node, _WRAPPERS):
            inner = node.this or next(node.iter_expressions(), None)
            return self.type_of(inner).nested() if inner else OTHER
        if isinstance(node, exp.Case):
            results = [each.args["true"] for each in node.args["ifs"]] + [node.args.get("default")]
            return self._one_of(list(filter(None, results)), "CASE")
        if isinstance(node, exp.Literal) and (found := _EWKT.match(node.name)):
            return _computed(_crs_or_none(int(found[1])))
        if isinstance(self._constant(node), str):
            return Typed(is_text=True)
        name, arguments = name_of(node), list(node.iter_expressions())
        if name in ("struct", "named_struct"):
            values = arguments if name == "struct" else arguments[1::2]
            keys = (each.alias_or_name for each in (values if name == "struct" else arguments[::2]))
            return Typed(fields=tuple(zip(keys, map(self.type_of, values), strict=False)))
        if name == "transform" and isinstance(arguments[-1], exp.Lambda):
            return self.type_of(arguments[-1].this).nested(1)
        if name in ("array_append", "array_prepend") and len(arguments) == 2:
            return _common(list(map(self.type_of, arguments)), name).nested()
        if name in CARRIERS and isinstance(node, exp.Func | exp.Bracket):
            taken, depth, _ = CARRIERS[name]
            return self._one_of(arguments[taken], name).nested(depth)
        return OTHER

    def _one_of(self, nodes: list[Any], place: str) -> Typed:
        nodes = [node for node in nodes if not _is_null(node)]
        types = list(map(self.type_of, nodes))
        common = _common(types, place)
        if not _must_convert(common, types):
            return common.nested()
        for node, typed in zip(nodes, types, strict=True):
            if not _is_stored(typed):
                self.wrap(node, storing(typed, common.crs), stored(common))
        return stored(common)

    def compare(self, node: Any) -> None:
        """Have a comparison with a function's result ignore how the geometries are encoded."""
        nodes = [each for each in node.iter_expressions() if not _is_null(each)]
        types = list(map(self.type_of, nodes))
        if not any(typed.computed for typed in types):
            return
        common = _common(types, "a comparison")
        for each, typed in zip(nodes, types, strict=True) if _must_convert(common, types) else ():
            if each.arg_key == "query":
                self.convert(each.this, {0: storing(typed, common.crs)})
            else:
                self.wrap(each, storing(typed, common.crs), stored(common))

    def united(self, operation: Any) -> Columns:
        parts = [operation.this, operation.expression]
        first, second = map(self.every_column, parts)
        if UNTOLD in first + second or len(first) != len(second):
            return [(name, typed.nested()) for name, typed in first]
        columns, wraps = Columns(), [dict[int, Wrap](), dict[int, Wrap]()]
        for at, ((name, ours), (_, theirs)) in enumerate(zip(first, second, strict=True)):
            given = [
                (n, typed)
                for n, typed in enumerate((ours, theirs))
                if not _gives_null(parts[n], at)
            ]
            types = [typed for _, typed in given]
            common = _common(types, f"{operation.key.upper()}", f" in column {name!r}")
            if _must_convert(common, types):
                common = stored(common)
                compares = operation.args.get("distinct") or not isinstance(operation, exp.Union)
                for n, typed in given:
                    if compares or not _is_stored(typed):
                        wraps[n][at] = storing(typed, common.crs)
            # Spark gives a union the metadata of its first part.
            keeps_label = ours.labelled and ours.crs and at not in wraps[0]
            columns.append((name, ours if keeps_label else common.nested()))
        for part, own in zip(parts, wraps, strict=True):
            self.convert(part, own)
        return columns

    def convert_in_place(self, query: Any, wraps: dict[int, Wrap]) -> bool:
        """Wrap a SELECT's items, unless the rest of it depends on them as they are."""
        self.settle(query)
        items = query.expressions if isinstance(query, exp.Select) else []
        if len(items) != len(self.columns_of(query)) or any(item.is_star for item in items):
            return False
        clauses = filter(None, map(query.args.get, ("group", "having", "order", "sort")))
        repeated = [node for clause in clauses for node in clause.walk()]
        for item in (items[at] for at in wraps):
            if id(item) in self.aliases_used or self._is_generator(item.unalias()):
                return False
            if query.args.get("distinct") or any(function_of(each) for each in repeated):
                return False
        for at, wrap in wraps.items():
            self.wrap(items[at].unalias(), wrap, OTHER)
        return True

    def convert(self, query: Any, wraps: dict[int, Wrap], in_place: bool = True) -> None:
        """Wrap the columns of a query that are at these positions."""
        if not wraps or (in_place and self.convert_in_place(query, wraps)):
            return
        self.settle(query)
        names = [name or f"col{at + 1}" for at, (name, _) in enumerate(self.every_column(query))]
        inner = [exp.to_identifier(f"sparkgeo_{at}") for at in range(len(names))]
        values = (
            wraps.get(at, lambda same: same)(exp.column(each.name)) for at, each in enumerate(inner)
        )
        items = (
            exp.alias_(value, name, quoted=True) for value, name in zip(values, names, strict=True)
        )
        outer = query.replace(exp.Select(expressions=list(items)))
        alias = exp.TableAlias(this=exp.to_identifier("sparkgeo_rows"), columns=inner)
        self._types |= {id(node): (node, OTHER) for node in outer.walk()}
        outer.set("from_", exp.From(this=exp.Subquery(this=query, alias=alias)))
        self.changed = True

    def settle(self, root: Any) -> None:
        """Infer all that is under a node, and so make every change that its types call for."""
        for node in list(root.walk()):
            if isinstance(node, exp.SetOperation):
                self.columns_of(node)
            elif isinstance(node, exp.Func):
                self.type_of(node)
            elif id(node) not in self._types and isinstance(node, (*_EQUALITIES, exp.In)):
                self.type_of(node)
                self.compare(node)

    def _constant(self, node: Any) -> Any:
        if isinstance(node, exp.Placeholder):
            return self.runner.args.get(node.name)
        return node.to_py() if isinstance(node, exp.Literal) else None

    def _result(self, function: Function, call: Any) -> Typed:
        function.require_count(len(call.expressions))
        given = list(zip(function.parameters, call.expressions, strict=False))
        nodes = [(p, node) for p, node in given if p.is_geometry]
        types = [self.type_of(node) for _, node in nodes]
        if is_call(call, "ST_GeomFromWKB") and len(given) == 1:
            # It is left out of the query, so its values are as they were.
            return types[0] if types[0].geo_type else Typed(GeometryType(active=False))
        known = next((typed.crs for typed in types if typed.crs), None)
        for (parameter, node), typed in zip(nodes, types, strict=True):
            crs = typed.crs
            if typed.seems_lon_lat and (
                (known and not is_geographic(known))
                or (
                    function.predicate
                    and (known or is_call(node.unnest(), "ST_Point", "ST_MakePoint"))
                )
            ):
                crs = LON_LAT
            elif (is_call(call, "ST_SetSRID") and not typed.edges) or self._is_seen(node, typed):
                continue
            if crs:
                name = "ST_SetSRID" if parameter.kind == "geometry" else "sparkgeo_stated"
                self.wrap(
                    node, calling(name, number_of(crs) + typed.edges), _computed(crs, typed.edges)
                )
        constants = {p.name: self._constant(node) for p, node in given if not p.is_geometry}
        if function.gives_cells and self.type_of(call.expressions[0]).is_text:
            return self._with_text_cells(function, call)
        if is_call(call, "ST_Transform", "ST_SetCRS"):
            known = _crs_or_none(constants.get("target", constants["crs"]))
        elif "srid" in constants and (constants["srid"] != 0 or is_call(call, "ST_SetSRID")):
            known = _crs_or_none(constants["srid"])
        result = _computed(crs_of_srid(function.srid) or known, _edges(function, types))
        if edges_of(function.srid) and known:
            result = _computed(known, result.edges)
        if is_call(call, "ST_Point", "ST_MakePoint") and "srid" not in constants:
            x, y = call.expressions[:2]
            is_named = isinstance(x, exp.Column) and isinstance(y, exp.Column)
            result = replace(result, seems_lon_lat=is_named and are_lon_lat(x.name, y.name))
        elif types and not result.crs and not {"srid", "crs"} & constants.keys():
            result = replace(result, seems_lon_lat=all(typed.seems_lon_lat for typed in types))
        if function.result in ("string", "array<string>"):
            return Typed(depth=function.result.count("array"), is_text=True)
        if function.result.startswith("struct"):
            fields = re.findall(r"(\w+): (\w+)", function.result)
            return Typed(
                fields=tuple((n, result if kind == "geometry" else OTHER) for n, kind in fields)
            )
        if "chip" in function.result:
            chip = Typed(GeometryType(known, active=False))
            return Typed(fields=(("cellid", OTHER), ("core", OTHER), ("chip", chip)), depth=1)
        return (
            result.nested(function.result.count("array"))
            if "geometry" in function.result
            else OTHER
        )

    def _with_text_cells(self, function: Function, call: Any) -> Typed:
        def spelled(name: str, *arguments: Any) -> Any:
            node = exp.Anonymous(this=name, expressions=list(arguments))
            self._types[id(node)] = node, OTHER
            return node

        typed = Typed(depth=function.result.count("array"), is_text="struct" not in function.result)
        self.wrap(
            call, lambda node: with_text_cells(spelled, function, list(node.expressions)), typed
        )
        return typed

    def _is_seen(self, node: Any, typed: Typed) -> bool:
        """Return whether a function learns this argument's CRS without being told."""
        if typed.labelled:
            return self.runner.has_arrow
        return (
            typed.computed
            and (bool(function_of(node)) or isinstance(node, exp.Literal))
            and not is_call(node, "ST_GeomFromWKB")
        )


def _computed(crs: str | None, edges: int = 0) -> Typed:
    return Typed(GeometryType(crs, active=False, computed=True).with_edges_of(edges), has_srid=True)


def _edges(function: Function, given: list[Typed]) -> int:
    """Return the kind of edge that a function's result has."""
    edges = [typed.edges for typed in given]
    if function.on_sphere == "geography":
        return SPHERICAL * all(edges)
    keeps = function.on_sphere == "vertices" and function.name != "ST_ToGeometry"
    return int(edges_of(function.srid)) | max(edges, default=0) * keeps


def _crs_or_none(given: Any) -> str | None:
    """An SRID that PROJ does not know is some plane of the user's own."""
    try:
        if isinstance(given, str):
            return crs_text(given)
        return crs_of_srid(given) if isinstance(given, int) else None
    except InputError:
        return None


def _is_null(node: Any) -> bool:
    return isinstance(node.this if isinstance(node, exp.Cast) else node, exp.Null)


def _gives_null(query: Any, at: int) -> bool:
    items = query.selects
    return at < len(items) and not query.is_star and _is_null(items[at].unalias())


def _is_stored(typed: Typed) -> bool:
    return bool(typed.crs) and typed.is_wkb and not typed.computed


def _must_convert(common: Typed, types: list[Typed]) -> bool:
    """Values with no known CRS are converted too, which checks any SRID that they carry."""
    forms = {(bool(typed.crs), typed.computed, typed.has_srid, typed.is_wkb) for typed in types}
    is_plain = not any(typed.depth or typed.fields for typed in types)
    takes_wkb = any(typed.geo_type and typed.is_wkb for typed in types)
    in_doubt = len(types) > 1 and any(typed.computed and not typed.has_srid for typed in types)
    return bool(common.crs) and (len(forms) > 1 or in_doubt) and is_plain and takes_wkb


def _common(types: list[Typed], place: str, where: str = "") -> Typed:
    """Return the type of values that meet. One with no CRS is taken to be in the others'."""
    known = [typed for typed in types if typed.crs]
    systems = [typed.crs for typed in known]
    if known and not is_geographic(known[0].crs or LON_LAT):
        systems += [LON_LAT for typed in types if typed.seems_lon_lat]
    for other in systems[1:]:
        if not same_crs(systems[0], other):
            raise InputError(
                f"{place} would mix {describe(systems[0])} and {describe(other)}{where}. "
                "Bring them into one CRS with ST_Transform."
            )
    if len({typed.edges for typed in known}) > 1:
        raise InputError(f"{place}{where} {MIXED_EDGES}")
    if structs := [typed.fields for typed in types if typed.fields]:
        fields = tuple(
            (alike[0][0], _common([typed for _, typed in alike], place, where).nested())
            for alike in zip(*structs, strict=False)
        )
        return Typed(fields=fields, depth=types[0].depth)
    plain = types[0] if types and all(typed.is_text for typed in types) else OTHER
    common = next(iter(known or [typed for typed in types if typed.geo_type]), plain)
    return replace(common, seems_lon_lat=bool(types) and all(t.seems_lon_lat for t in types))
