"""CSV and TSV, plain or gzipped. Unless a schema gives them, a first pass judges the types."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql import types as T

from sparkgeo.errors import InputError, first_line, require_choice
from sparkgeo.schema.geometry_type import find_geometry
from sparkgeo.schema.names import Names, position_of
from sparkgeo.schema.types import spark_schema
from sparkgeo.sources.csv_layout import CsvLayout, read_layout
from sparkgeo.sources.csv_parsers import GEOMETRY_TEXT, Parser, parser_of
from sparkgeo.sources.csv_pieces import MOST_BAD_ROWS, Findings, Piece, pieces_of
from sparkgeo.sources.csv_types import TYPES, Evidence, choose_kinds
from sparkgeo.sources.opened import Opened
from sparkgeo.sources.pieces import DRIVER_BYTES, frame_of_pieces, on_each_piece
from sparkgeo.spark.query_log import without_query_log

log = logging.getLogger("sparkgeo")

_USUAL_COMPRESSION = 5
_BAD_ROWS = pa.schema(
    {"file": pa.string(), "line": pa.int64(), "reason": pa.string(), "row": pa.string()}
)


class CsvOptions(NamedTuple):
    """`geometry` is the column, or the x and y, that the caller named."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    schema: str | T.StructType | None = None
    geometry: Names | None = None


def open_csv(
    spark: SparkSession,
    files: list[Path],
    options: CsvOptions,
    keep_bad_rows: Callable[[pa.Table], None] | None = None,
) -> Opened:
    encoding, delimiter, decimal = options[:3]
    if decimal is not None:
        require_choice("decimal", decimal, ".,")
    if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii()):
        raise InputError(f"delimiter={delimiter!r} is not one ASCII character.")
    layouts = [read_layout(file, encoding or "UTF-8", delimiter) for file in files]
    size = sum(
        f.stat().st_size * (_USUAL_COMPRESSION if f.suffix.lower() == ".gz" else 1) for f in files
    )
    names = {name.lower(): name for layout in layouts[::-1] for name in layout.names}
    order = dict.fromkeys(name.lower() for layout in layouts for name in layout.names)
    small, fixed = size <= DRIVER_BYTES, _fixed_types(spark, options.schema, layouts)
    mark = decimal or layouts[0].decimal_mark
    zone = str(spark.conf.get("spark.sql.session.timeZone")) if fixed else "UTC"
    parsers = {field.name.lower(): parser_of(field, mark, zone) for field in fixed or ()}
    if keep_bad_rows:
        header = fixed or spark_schema({names[key]: T.StringType() for key in order})
        parsers |= _geometry_parsers(header, options.geometry, mark)
    pieces = [
        replace(piece, parsers=parsers, is_lenient=bool(keep_bad_rows))
        for layout in layouts
        for piece in pieces_of(layout)
    ]
    found: list[Findings] = []
    if keep_bad_rows or not fixed:
        found = on_each_piece(spark, pieces, partial(Piece.examine, judges=not fixed), small)
    if keep_bad_rows:
        keep_bad_rows(_bad_rows(pieces, found))
    columns = {
        names[key]: sum((each.columns[key] for each in found if key in each.columns), Evidence())
        for key in order
        if not fixed and key not in parsers
    }
    kinds = choose_kinds(columns, layouts[0].delimiter, decimal)
    types = {name.lower(): TYPES[kind] for name, kind in kinds.items()} | {
        k: p.type for k, p in parsers.items()
    }
    schema = pa.schema(
        {
            name: types[name.lower()]
            for name in (fixed.names if fixed else map(names.__getitem__, order))
        }
    )
    judged = {name.lower(): kind for name, kind in kinds.items()}
    opened = frame_of_pieces(
        spark, [replace(p, kinds=judged, schema=schema) for p in pieces], schema, {}, small
    )
    for name, each in columns.items():
        if each.missing and kinds[name] != "text":
            log.warning(
                "Read %d values such as NA or null as nulls in column %r.", each.missing, name
            )
    absent = {
        name: f"{layout.file} has no column {name!r}. Read files with other columns separately."
        for layout in layouts
        for name in schema.names
        if name.lower() not in map(str.lower, layout.names)
    }
    unread = {
        name: f"column {name!r} holds {each.not_a_number!r}, which is not a number. Fix it."
        if each.not_a_number
        else f"in column {name!r}, a comma or point before three digits could mark decimals or "
        "thousands. Say which mark is the decimal one, as in decimal=','."
        for name, each in columns.items()
        if kinds[name] == "text" and each.values
    }
    return opened._replace(incomplete=absent, not_numbers=unread)


def _fixed_types(
    spark: SparkSession, given: str | T.StructType | None, layouts: list[CsvLayout]
) -> T.StructType | None:
    if given is None:
        return None
    try:
        with without_query_log():
            schema = spark.createDataFrame([], given).schema if isinstance(given, str) else given
    except PySparkException as error:
        raise InputError(f"schema={given!r} cannot be parsed: {first_line(error)}") from None
    if not isinstance(schema, T.StructType) or not 0 < len(schema) == len(
        set(map(str.lower, schema.names))
    ):
        raise InputError(
            'schema= names each column once, with its type, as in "id bigint, lon double".'
        )
    for layout in layouts:
        for name in schema.names:
            position_of(name, layout.names, str(layout.file))
    return schema


def _geometry_parsers(header: T.StructType, given: Names | None, mark: str) -> dict[str, Parser]:
    """A row whose place cannot be read is a bad one, whatever type its column would have had."""
    try:
        fields = [each.field for each in find_geometry(header, given, "", "")[0]]
    except InputError:
        return {}  # the caller will say so
    texts = [field.name for field in fields if field.dataType == T.StringType()]
    if len(fields) == 1:
        return {name.lower(): GEOMETRY_TEXT for name in texts}
    return {
        name.lower(): parser_of(T.StructField(name, T.DoubleType()), mark, "UTC") for name in texts
    }


def _bad_rows(pieces: list[Piece], found: list[Findings]) -> pa.Table:
    rows, before = [], Counter[Path]()
    for piece, each in zip(pieces, found, strict=True):
        file = piece.layout.file
        rows += [
            (str(file), before[file] + row.line, row.reason, row.text) for row in each.bad_rows
        ]
        before[file] += each.lines
    if len(rows) > MOST_BAD_ROWS:
        raise InputError(
            f"over {MOST_BAD_ROWS:,} rows cannot be read, which is the limit for bad_rows=. The "
            f"first is at line {rows[0][1]:,} of {rows[0][0]}: {rows[0][2]}."
        )
    return pa.Table.from_pylist(
        [dict(zip(_BAD_ROWS.names, row, strict=True)) for row in rows], _BAD_ROWS
    )
