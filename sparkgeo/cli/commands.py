"""The commands, from parsed options to the text that they print."""

import contextlib
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from sparkgeo import api
from sparkgeo.api.audits import audit
from sparkgeo.api.catalog import TableOptions, save_as_table
from sparkgeo.api.cells import tessellate
from sparkgeo.api.writing import check_target, write
from sparkgeo.cli.arguments import ONE_INPUT, parse_aggs, parse_box
from sparkgeo.cli.inputs import Input, read_inputs, read_one
from sparkgeo.cli.report import RunReport
from sparkgeo.cli.terminal import table_text
from sparkgeo.errors import CheckFailedError
from sparkgeo.plan.options import JoinOptions
from sparkgeo.sources.paths import TABLE

_READ_OPTIONS = ("left_on", "right_on", "left_crs", "right_crs")
_COMMAND_OPTIONS = (
    "how",
    "keep_geometry",
    "order_by",
    "by",
    "overlap",
    "weight",
    "fallback_distance",
    "k",
    "max_distance",
    "ties",
    "closest_point",
    "time",
    "max_gap",
    "min_points",
    "raster",
    "band",
    "stats",
    "categorical",
    "name",
)
_WRITE_OPTIONS = (
    "partition_by",
    "cluster",
    "encoding",
    "drop_partitions",
    "format",
    "merge_schema",
)
_PRINTED_ROWS = 1000


def _picked(given: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: given[name] for name in names if name in given}


def prepare_command(given: dict[str, Any], report: RunReport) -> Callable[[SparkSession], str]:
    """Check what needs no Spark. Return the work, which gives the text for standard output."""
    command, options, output = given["command"], _join_options(given), given.get("output")
    writing = _picked(given, *_WRITE_OPTIONS)
    writing["mode"] = given.get("write_mode", "overwrite" if given.get("overwrite") else "error")
    if command == "index":
        writing = {"cluster": True} | writing | _picked(given, "h3", "cell_size")
    if output and not output.startswith(TABLE):
        check_target(output, writing["mode"], writing.get("format"))

    def work(spark: SparkSession) -> str:
        if command == "audit":
            verdict = audit(spark, given["input"])
            report.facts |= vars(verdict)
            if not verdict.ok:
                raise CheckFailedError("; ".join(verdict.problems), str(verdict))
            return str(verdict)
        if command in ONE_INPUT:
            inputs = {"input": Input(read_one(spark, given))}
            result = _transformed(inputs["input"].df, given, options)
        else:
            inputs = dict(zip(("left", "right"), read_inputs(spark, given), strict=False))
            frames = [each.df for each in inputs.values()]
            for side, each in inputs.items():
                options.update({f"{side}_on": each.on, f"{side}_crs": each.crs} if each.on else {})
            if "network" in given:
                roads = api.read(spark, given["network"])
                options["network"] = api.network(
                    roads, **_picked(given, "oneway", "cost", "max_snap_m")
                )
            result = getattr(api, command)(*frames, **options)
        if report.wanted:
            for at, (name, each) in enumerate(inputs.items()):
                report.count_input(name, each, is_first=not at)
            if command not in ONE_INPUT:
                report.facts["unmatched"] = _unmatched(command, frames, options)
            report.check()
        if command == "profile":
            return str(result)
        if not output:
            report.facts["rows_out"] = result.count() if report.wanted else None
            return table_text(result, given.get("limit", _PRINTED_ROWS))
        if output.startswith(TABLE):
            table = TableOptions(**_picked(writing, *TableOptions._fields))
            name, mode = output.removeprefix(TABLE), writing["mode"]
            report.facts["rows_out"] = save_as_table(result, name, mode, table, command == "index")
        else:
            report.facts["rows_out"] = write(result, output, **writing)
        return ""

    return work


def _unmatched(command: str, inputs: list[DataFrame], options: dict[str, Any]) -> int:
    """Count the left rows that found no right row."""
    shared = {name: v for name, v in options.items() if name in JoinOptions.__dataclass_fields__}
    left, right = inputs[0], inputs[1] if inputs[1:] else None
    if right is None or command == "nearest":
        shared["columns"] = []
        near = api.nearest(left, right, max_distance=options.get("max_distance"), **shared)
        return near.where(near[-1].isNull()).count()
    if "fallback_distance" in options:
        unit = shared.pop("unit")
        nearby: dict[str, Any] = shared | {
            "predicate": "dwithin",
            "distance": options["fallback_distance"],
            "unit": unit,
        }
        left = api.join(left, right, how="anti", **nearby)
    return api.join(left, right, how="anti", **shared).count()


def _join_options(given: dict[str, Any]) -> dict[str, Any]:
    skipped = ("columns", "cell_size") if given["command"] in ONE_INPUT else _READ_OPTIONS
    options = _picked(given, *(f.name for f in fields(JoinOptions) if f.name not in skipped))
    options |= {"args": given["params"]} if "condition" in options else {}
    if "network" not in options and given["command"] != "cluster":
        JoinOptions(**options)
    options |= _picked(given, *_COMMAND_OPTIONS)
    return options | ({"aggs": parse_aggs(given["agg"])} if "agg" in given else {})


def _transformed(df: DataFrame, given: dict[str, Any], options: dict[str, Any]) -> DataFrame:
    if given["command"] == "tessellate":
        return tessellate(df, **_picked(given, "h3", "cell_size"))
    if given["command"] == "index":
        return df
    if given["command"] != "filter":
        return getattr(api, given["command"].replace("-", "_"))(df, **options)
    shape = given.get("shape", given.get("bbox"))
    if isinstance(shape, str):
        with contextlib.suppress(ValueError):
            shape = parse_box(shape)
    return api.filter(df, shape, crs=given.get("shape_crs"), **options)
