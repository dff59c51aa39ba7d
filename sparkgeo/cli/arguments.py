"""The command line's flags, and the config file that can stand in for them."""

import argparse
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from sparkgeo.cli.config import parse_params, read_config
from sparkgeo.cli.report import parse_limits
from sparkgeo.errors import InputError, require_choice
from sparkgeo.operators.join import JOIN_TYPES
from sparkgeo.plan.options import CHOICES, FUNCTIONS
from sparkgeo.sinks.target import WRITE_MODES
from sparkgeo.stages.zonal import STATS

_SUMMARIES = {
    "join": "one row for each matching pair",
    "tag": "give each left row exactly one zone",
    "aggregate": "count and total the left rows in each zone",
    "nearest": "the nearest right rows of each left row, or its nearest fellow rows",
    "visits": "one row for each stay of a mover in a zone",
    "cluster": "label points with their DBSCAN cluster",
    "zonal-stats": "statistics of a raster's pixels in each zone",
    "sample": "add a raster's value under each point",
    "profile": "run a join and report the work that it did",
    "filter": "keep the rows that meet a geometry or a box",
    "index": "write a table with boxes and cells, sorted by place",
    "tessellate": "one row for each cell of each geometry",
    "audit": "check a table's boxes, statistics and cells; exit with 3 if they fail",
}
RASTER_COMMANDS = ("zonal-stats", "sample")
ONE_INPUT = ("filter", "index", "tessellate", "audit", "cluster", *RASTER_COMMANDS)
_LISTING: dict[str, Any] = {"action": "extend", "type": lambda text: _names(text), "metavar": "A,B"}
_FEWER_CHOICES = {
    "filter": ["predicate", "unit", "invalid"],
    "cluster": ["unit", "strategy"],
    "zonal-stats": ["strategy", "invalid"],
    "nearest": ["unit", "strategy", "invalid"],
}
_NEEDED = {
    "visits": ("by", "time"),
    "cluster": ("distance",),
    "zonal-stats": ("raster",),
    "sample": ("raster",),
}
# Ways of saying one thing. A flag for one overrules the config's use of another.
_ALTERNATIVES = ([("overwrite",), ("write_mode",)], [("x", "y"), ("geometry",), ("left_on",)])
_SWITCH: dict[str, Any] = {"action": "store_true", "default": None}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # A box such as -74,40,-73,41 is a value, not a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _names(text: str) -> list[str]:
    return text.split(",")


def parse_box(text: str) -> list[float]:
    west, south, east, north = map(float, _names(text))
    return [west, south, east, north]


def _distance(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _sizes(number: Callable[[str], float]) -> Callable[[str], list[float | str]]:
    def sizes(text: str) -> list[float | str]:
        return [each if each == "auto" else number(each) for each in _names(text)]

    return sizes


def _build() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(prog="sparkgeo", description="Fast, exact spatial joins on Apache Spark.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    demo = subparsers.add_parser("demo", help="total generated fares by zone and draw a map")
    demo.add_argument(
        "-o", "--output", default="sparkgeo-demo", help="folder for the data and the map"
    )
    commands = {"demo": demo}
    for name, summary in _SUMMARIES.items():
        command = commands[name] = subparsers.add_parser(name, help=summary, description=summary)
        _add_inputs(command.add_argument_group("inputs"), name)
        _add_matching(command.add_argument_group("matching"), name)
        _add_columns(command.add_argument_group("result"), name)
        command.add_argument("--report", metavar="FILE", help="write a JSON report of the run")
        if name not in ("profile", "audit"):
            command.add_argument(
                "--fail-over",
                action="extend",
                type=parse_limits,
                metavar="COUNT=LIMIT",
                help="as in unmatched=5%%,null=0,repaired=100,bad_rows=1%%",
            )
            _add_output(command.add_argument_group("output"), name)
    for command in commands.values():
        command.add_argument(
            "--config", metavar="FILE", help="TOML file of options; flags win over it"
        )
        command.add_argument(
            "--param",
            action="append",
            metavar="NAME=VALUE",
            help="for ${NAME} in the config, :NAME in --where",
        )
        command.add_argument("--verbose", help="show Spark's own log", **_SWITCH)
    return parser, commands


def _add_inputs(group: Any, command: str) -> None:
    if command in ONE_INPUT:
        group.add_argument("input", nargs="?", help="file, folder, glob or table:NAME")
    else:
        group.add_argument("left", nargs="?", help="file, folder, glob or table:NAME")
        group.add_argument("right", nargs="?", help="file, folder or glob: the zones")
    if command == "audit":
        return
    group.add_argument("--x", help="longitude or easting column, of the first input that has it")
    group.add_argument("--y", help="latitude or northing column")
    group.add_argument("--geometry", help="geometry column, of the first input that has it")
    group.add_argument("--crs", help="CRS of that input")
    group.add_argument(
        "--where", action="append", metavar="SQL", help="condition on the first input"
    )
    group.add_argument(
        "--bbox", type=parse_box, metavar="W,S,E,N", help="window on the first input"
    )
    group.add_argument(
        "--edges", choices=("planar", "spherical"), help="in place of what the file says"
    )
    group.add_argument("--text-encoding", metavar="NAME", help="of CSV or Shapefile text (UTF-8)")
    group.add_argument("--delimiter", metavar="CHAR", help="of CSV, if not to be found")
    group.add_argument("--decimal", metavar="CHAR", help="the decimal mark of CSV")
    group.add_argument("--schema", metavar="DDL", help="the first input's columns, if it is CSV")
    group.add_argument("--bad-rows", metavar="OUT", help="where to set aside its unreadable rows")
    group.add_argument(
        "--version", type=int, metavar="N", help="its Delta version or Iceberg snapshot"
    )
    if command in ONE_INPUT:
        group.add_argument("--layer", metavar="NAME", help="layer of a GeoPackage")
        return
    group.add_argument("--right-version", type=int, metavar="N", help="that of the right input")
    for side in ("left", "right"):
        group.add_argument(
            f"--{side}-on", type=_names, metavar="COLUMN|X,Y", help=f"{side} geometry to match by"
        )
        group.add_argument(f"--{side}-crs", metavar="CRS", help=f"CRS of the {side} geometry")
        group.add_argument(f"--{side}-layer", metavar="NAME", help="layer of a GeoPackage")


def _add_matching(group: Any, command: str) -> None:
    if command == "filter":
        group.add_argument("shape", nargs="?", help="WKT, GeoJSON or W,S,E,N to test against")
        group.add_argument("--shape-crs", metavar="CRS", help="its CRS, if not the input's")
    if command in RASTER_COMMANDS:
        group.add_argument("raster", nargs="?", help="GeoTIFF, COG, or a folder or glob of tiles")
        group.add_argument("--band", type=int, metavar="N", help="counted from 1")
    if command in ("join", "tag", "aggregate", "nearest"):
        group.add_argument("--network", metavar="ROADS", help="lines to measure distance along")
        group.add_argument("--oneway", metavar="COLUMN", help="of the roads")
        group.add_argument("--cost", metavar="COLUMN", help="of the roads, for --unit cost")
        group.add_argument("--max-snap-m", type=float, help="how far off a road a point may be")
    usual = [] if command in ONE_INPUT else list(CHOICES)
    names = _FEWER_CHOICES.get(command, usual)
    for name in names:
        group.add_argument(f"--{name}", metavar="NAME", help=", ".join(CHOICES[name]))
    if "unit" in names:
        _add_distances(group, command)
    if "grid" in names:
        group.add_argument("--resolution", type=int, help="H3 resolution")
        group.add_argument("--cell-size", type=float, help="QR cell size, in the points' units")
    if command not in ONE_INPUT:
        group.add_argument("--on", help="columns that must be equal", **_LISTING)
        group.add_argument(
            "--condition", metavar="SQL", help="over l. and r., as part of the match"
        )
        group.add_argument("--partitions", type=int, help="task count of a partitioned join")


def _add_distances(group: Any, command: str) -> None:
    if command == "nearest":
        group.add_argument("-k", "--k", type=int, help="neighbours for each row (1)")
        group.add_argument("--max-distance", type=float, help="look no farther; needs --unit")
        group.add_argument("--ties", metavar="NAME", help="first, all")
        group.add_argument("--closest-point", help="add the nearest place on each", **_SWITCH)
    else:
        group.add_argument("--distance", type=_distance, help="for dwithin: a number or a column")
    if command == "tag":
        group.add_argument("--fallback-distance", type=float, help="how far to look from a gap")


def _add_columns(group: Any, command: str) -> None:
    if command == "zonal-stats":
        group.add_argument("--stats", help=", ".join(STATS), **_LISTING)
        group.add_argument("--categorical", help="the area of each class instead", **_SWITCH)
    if command == "sample":
        group.add_argument("--name", help="of the new column (value)")
    if command == "cluster":
        group.add_argument("--min-points", type=int, help="within --distance of a core point (5)")
    if command == "visits":
        group.add_argument("--by", help="the columns that tell movers apart", **_LISTING)
        group.add_argument("--time", metavar="COLUMN", help="of each fix")
        group.add_argument("--max-gap", type=_distance, help='seconds, or as in "10 minutes"')
    if command in ("index", "tessellate"):
        group.add_argument("--h3", type=_sizes(int), metavar="N,M|auto", help="H3 resolutions")
        group.add_argument("--cell-size", type=_sizes(float), metavar="S,T|auto", help="QR sizes")
    if command in ONE_INPUT:
        if command != "audit":
            group.add_argument("--columns", help="columns to keep", **_LISTING)
        return
    group.add_argument("--columns", help="right columns to bring", **_LISTING)
    group.add_argument("--prefix", help="prefix for the right columns' names")
    if command in ("join", "profile", "nearest"):
        group.add_argument("--how", metavar="NAME", help=", ".join(JOIN_TYPES))
    if command in ("join", "tag", "nearest"):
        group.add_argument("--keep-geometry", help="bring the right geometry", **_SWITCH)
    if command in ("tag", "nearest"):
        group.add_argument("--order-by", help="zone columns that settle ties", **_LISTING)
    if command == "join":
        group.add_argument("--overlap", help="add each pair's shared area", **_SWITCH)
    if command == "aggregate":
        group.add_argument("--weight", metavar="NAME", help="area, length")
        group.add_argument(
            "--agg", action="append", metavar="COLUMN:FUNCTION", help=", ".join(FUNCTIONS)
        )
        group.add_argument("--by", help="left columns to group by as well", **_LISTING)


def _add_output(group: Any, command: str) -> None:
    group.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help="GeoParquet or Delta folder, .csv, .geojson, .gpkg or table:NAME",
    )
    flags = ["--write-mode", *(["--mode"] if command in ONE_INPUT else [])]
    group.add_argument(*flags, metavar="NAME", help=", ".join(WRITE_MODES))
    group.add_argument("--overwrite", help="short for --write-mode overwrite", **_SWITCH)
    group.add_argument("--drop-partitions", help="let overwrite drop other partitions", **_SWITCH)
    group.add_argument("--partition-by", help="columns that name folders", **_LISTING)
    group.add_argument(
        "--cluster", help="sort the rows by place", action=argparse.BooleanOptionalAction
    )
    group.add_argument("--format", metavar="NAME", help="geoparquet, delta")
    group.add_argument("--merge-schema", help="let an append add columns", **_SWITCH)
    group.add_argument("--encoding", metavar="NAME", help="wkb, geoarrow")
    if command != "index":
        group.add_argument("--limit", type=int, help="without -o, most rows to print (1000)")


def parse_arguments(argv: Sequence[str] | None) -> dict[str, Any]:
    """Return the options that were given, by flag or in the config file."""
    parser, commands = _build()
    given = vars(parser.parse_args(argv))
    options: dict[str, Any] = {"params": parse_params(given["param"] or [])}
    if given["config"]:
        options = read_config(
            given["config"], list(given), commands[given["command"]], options["params"]
        )
    flags, command = {n: value for n, value in given.items() if value is not None}, given["command"]
    for ways in _ALTERNATIVES:
        by_flag, in_config = (
            _ways_used(ways, each, commands[command]) for each in (flags, options)
        )
        if by_flag and by_flag != in_config:
            overruled = [name for way in in_config for name in way]
            options = {name: value for name, value in options.items() if name not in overruled}
    options |= flags
    if "where" in options:
        where = options["where"]
        options["where"] = " AND ".join(f"({each})" for each in where) if where[1:] else where[0]
    if command in ONE_INPUT and "input" not in options:
        commands[command].error("an input is needed")
    if command == "nearest" and "left" not in options:
        commands[command].error("an input is needed")
    if command not in (*ONE_INPUT, "demo", "nearest") and not {"left", "right"} <= options.keys():
        commands[command].error("two inputs are needed")
    for name in _NEEDED.get(command, ()):
        if name not in options:
            commands[command].error(f"{'a ' if name == 'raster' else '--'}{name} is needed")
    if options.keys() & {"oneway", "cost", "max_snap_m"} and "network" not in options:
        commands[command].error("--network is needed")
    if command == "index" and "output" not in options:
        commands[command].error("-o is needed")
    if command == "filter" and not options.keys() & {"shape", "bbox"}:
        commands[command].error("a shape or --bbox is needed")
    if "how" in options:
        require_choice("how", options["how"], JOIN_TYPES)
    return options


def _ways_used(
    ways: Sequence[tuple[str, ...]], given: dict[str, Any], command: _Parser
) -> list[tuple[str, ...]]:
    """Return the alternative that is given, if any, and refuse two."""
    used = [way for way in ways if given.keys() & way]
    if len(used) > 1:
        names = (next(name for name in way if name in given) for way in used)
        clash = " and ".join(f"--{name.replace('_', '-')}" for name in names)
        command.error(f"{clash} cannot go together")
    return used


def report_flag(argv: Sequence[str] | None) -> dict[str, Any]:
    """Return what a report needs of arguments that cannot be parsed."""
    parser = _Parser(add_help=False)
    parser.add_argument("command", nargs="?")
    parser.add_argument("--report", nargs="?")
    return vars(parser.parse_known_args(argv)[0])


def parse_aggs(given: list[str]) -> dict[str, list[str]]:
    aggs: dict[str, list[str]] = {}
    for item in given:
        column, _, functions = item.rpartition(":")
        if not column:
            raise InputError(f"--agg takes COLUMN:FUNCTION, as in fare_amount:sum, not {item!r}.")
        for function in _names(functions):
            require_choice("--agg", function, FUNCTIONS)
            aggs.setdefault(column, []).append(function)
    return aggs
