"""CSV and TSV, plain or gzipped. One pass judges the columns' types, and a second reads them."""

import codecs
import csv
import io
import logging
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pyspark.sql import SparkSession

from sparkgeo.batches import Batches, assemble
from sparkgeo.errors import InputError, require_choice
from sparkgeo.sources.csv_layout import CsvLayout, csv_rows, not_text, read_layout
from sparkgeo.sources.csv_types import TYPES, Evidence, choose_kinds, typed
from sparkgeo.sources.opened import Opened
from sparkgeo.sources.pieces import DRIVER_BYTES, frame_of_pieces, on_each_piece

log = logging.getLogger("sparkgeo")

_PIECE_BYTES, _BLOCK_BYTES, _LONGEST_ROW = 64 << 20, 8 << 20, 256 << 20
_USUAL_COMPRESSION = 5
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum):?")


@dataclass(frozen=True)
class _Piece:
    """The lines of a file that start in a range of bytes, or all of them."""

    layout: CsvLayout
    span: tuple[int, int] | None = None
    kinds: dict[str, str] | None = None

    def __call__(self) -> Batches:
        assert self.kinds is not None
        schema = pa.schema({name: TYPES[kind] for name, kind in self.kinds.items()})
        for texts in self.texts():
            columns = {
                n: typed(texts[n.lower()], k) for n, k in self.kinds.items() if n.lower() in texts
            }
            yield assemble(schema, len(next(iter(texts.values()))), columns)

    def evidence(self) -> dict[str, Evidence] | None:
        """Return None if the piece may begin or end inside a quoted value."""
        if self.span:
            data = np.frombuffer(self._lines(), np.uint8)
            if (
                np.searchsorted(np.flatnonzero(data == ord('"')), np.flatnonzero(data == 10)) % 2
            ).any():
                return None
        found = dict.fromkeys(map(str.lower, self.layout.names), Evidence())
        # Rows of uneven length come in a batch of their own, so the last row is in one of two.
        ending: deque[dict[str, pa.Array]] = deque(maxlen=2)
        for texts in self.texts():
            found = {name: found[name].seeing(column) for name, column in texts.items()}
            ending.append(texts)
        if not self.span or self.span[1] == self.layout.file.stat().st_size:
            for texts in ending:
                self._refuse_totals(list(texts.values()))
        return found

    def _refuse_totals(self, columns: list[pa.Array]) -> None:
        cells = [(cell, column) for column in columns if (cell := column[-1].as_py())]
        words = [(cell, column) for cell, column in cells if re.search("[A-Za-z]", cell)]
        if len(words) == 1 and _TOTAL.fullmatch(label := words[0][0]):
            if pc.equal(words[0][1], label).true_count == 1:
                raise InputError(
                    f"{self.layout.file} ends with a row of totals, marked {label!r}. Remove it."
                )

    def _lines(self) -> bytes:
        assert self.span is not None
        with self.layout.file.open("rb") as file:
            if self.span[0]:
                file.seek(self.span[0] - 1)
                file.readline()
            data = file.read(max(self.span[1] - file.tell(), 0))
            return data + file.readline() if data and not data.endswith(b"\n") else data

    def texts(self) -> Iterator[dict[str, pa.Array]]:
        """Yield the columns by lower-case name, trimmed, with null for nothing."""
        names = [name.lower() for name in self.layout.names]
        for cells in self._cells():
            trimmed = map(pc.utf8_trim_whitespace, cells)
            columns = [pc.if_else(pc.equal(column, ""), None, column) for column in trimmed]
            for extra in columns[len(names) :]:
                if extra.null_count < len(extra):
                    raise self._too_long(extra.drop_null()[0].as_py())
            filled = np.logical_or.reduce(
                [c.is_valid().to_numpy(zero_copy_only=False) for c in columns]
            )
            if filled.any():
                yield {
                    n: c if filled.all() else c.filter(filled)
                    for n, c in zip(names, columns, strict=False)
                }

    def _too_long(self, value: str) -> InputError:
        return InputError(
            f"a row of {self.layout.file} has more values than its header has names, such as "
            f"{value[:40]!r}. Name the column, or put quotes around values that hold the delimiter."
        )

    def _cells(self) -> Iterator[list[pa.Array]]:
        layout, ragged = self.layout, []
        numbers = list(map(str, range(layout.width)))

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            ragged.append(row.text)
            return "skip"

        try:
            with io.BytesIO(self._lines()) if self.span else pa.input_stream(layout.file) as raw:
                text = io.TextIOWrapper(raw, layout.encoding, newline="")
                for _ in range(0 if self.span and self.span[0] else layout.skipped):
                    text.readline()
                while block := self._whole_rows(text):
                    table = pyarrow.csv.read_csv(
                        pa.py_buffer(block),
                        pyarrow.csv.ReadOptions(
                            column_names=numbers, block_size=len(block) + 1, use_threads=False
                        ),
                        pyarrow.csv.ParseOptions(
                            delimiter=layout.delimiter,
                            newlines_in_values=True,
                            invalid_row_handler=set_aside,
                        ),
                        pyarrow.csv.ConvertOptions(
                            column_types=dict.fromkeys(numbers, pa.string())
                        ),
                    )
                    yield from (batch.columns for batch in table.to_batches())
                    if ragged:
                        yield self._evened(ragged)
                        ragged.clear()
        except UnicodeError:
            raise not_text(layout.file, layout.encoding) from None
        except (OSError, pa.ArrowInvalid, csv.Error) as error:
            raise InputError(
                f"{layout.file} cannot be read: {' '.join(str(error).split())}"
            ) from None

    def _whole_rows(self, text: io.TextIOWrapper) -> bytes:
        """Return a block of lines that does not end inside a quoted value."""
        block = (text.read(_BLOCK_BYTES) + text.readline()).encode()
        while b'"' in block and (opened := _open_quote(block, self.layout.delimiter)) is not None:
            more = (text.read(_BLOCK_BYTES) + text.readline()).encode()
            if not more or len(block) - opened > _LONGEST_ROW:
                start = block[opened : opened + 40].decode(errors="replace")
                raise InputError(
                    f"{self.layout.file} has a quote that is never closed, at {start!r}."
                )
            block += more
        return block

    def _evened(self, lines: list[str]) -> list[pa.Array]:
        rows = [row for line in lines for row in csv_rows(line, self.layout.delimiter)]
        if notes := [row[0] for row in rows if len(row) == 1 and re.search(r"[^\d\s]", row[0])]:
            raise InputError(
                f"{self.layout.file} has a line that is not a row, {notes[0][:40]!r}. Remove it."
            )
        width = max(self.layout.width, *map(len, rows))
        return [
            pa.array(column, pa.string())
            for column in zip(*(r + [""] * (width - len(r)) for r in rows), strict=True)
        ]


def _open_quote(block: bytes, delimiter: str) -> int | None:
    """Return where a quoted value that the block leaves open begins. Other quotes are text."""
    ends = re.escape(delimiter.encode()) + rb"\r\n"
    closed = re.compile(rb'(?:[^"]++|(?<=[^' + ends + rb'])"|"(?:[^"]++|"")*+")*+').match(block)
    return closed.end() if closed and closed.end() < len(block) else None


def _pieces(layout: CsvLayout) -> list[_Piece]:
    size = layout.file.stat().st_size
    if (
        size <= _PIECE_BYTES
        or layout.file.suffix.lower() == ".gz"
        or codecs.lookup(layout.encoding).name != "utf-8"
    ):
        return [_Piece(layout)]
    cuts = np.linspace(0, size, size // _PIECE_BYTES + 2).astype(int).tolist()
    return [_Piece(layout, span) for span in pairwise(cuts)]


def open_csv(
    spark: SparkSession,
    files: list[Path],
    encoding: str | None,
    delimiter: str | None,
    decimal: str | None,
) -> Opened:
    if decimal is not None:
        require_choice("decimal", decimal, ".,")
    if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii()):
        raise InputError(f"delimiter={delimiter!r} is not one ASCII character.")
    layouts = [read_layout(file, encoding or "UTF-8", delimiter) for file in files]
    size = sum(
        f.stat().st_size * (_USUAL_COMPRESSION if f.suffix.lower() == ".gz" else 1) for f in files
    )
    small, pieces = size <= DRIVER_BYTES, [piece for layout in layouts for piece in _pieces(layout)]
    found = on_each_piece(spark, pieces, _Piece.evidence, small)
    if uncut := {piece.layout for piece, each in zip(pieces, found, strict=True) if each is None}:
        pieces = [
            p
            for layout in layouts
            for p in ([_Piece(layout)] if layout in uncut else _pieces(layout))
        ]
        found = on_each_piece(spark, pieces, _Piece.evidence, small)

    names = {name.lower(): name for layout in layouts[::-1] for name in layout.names}
    order = dict.fromkeys(name.lower() for layout in layouts for name in layout.names)
    columns = {
        names[n]: sum((each[n] for each in found if each and n in each), Evidence()) for n in order
    }
    kinds = choose_kinds(columns, layouts[0].delimiter, decimal)
    schema = pa.schema({name: TYPES[kind] for name, kind in kinds.items()})
    opened = frame_of_pieces(spark, [replace(p, kinds=kinds) for p in pieces], schema, {}, small)
    for name, each in columns.items():
        if each.missing and kinds[name] != "text":
            log.warning(
                "Read %d values such as NA or null as nulls in column %r.", each.missing, name
            )
    absent = {
        name: f"{layout.file} has no column {name!r}. Read files with other columns separately."
        for layout in layouts
        for name in kinds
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
