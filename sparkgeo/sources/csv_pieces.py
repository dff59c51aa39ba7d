"""A stretch of a delimited file, as columns of text or of given types."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sparkgeo.arrays import Flags
from sparkgeo.batches import Batches, assemble
from sparkgeo.errors import InputError, one_line
from sparkgeo.geometry.buffers import present
from sparkgeo.sources.csv_layout import CsvLayout, csv_rows, not_text
from sparkgeo.sources.csv_parsers import Parser
from sparkgeo.sources.csv_quotes import STRAY, line_start, loose_quotes, row_start, up_to
from sparkgeo.sources.csv_types import Evidence, typed

_PIECE_BYTES, _BLOCK_BYTES, _LONGEST_ROW = 64 << 20, 8 << 20, 256 << 20
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum):?")


MOST_BAD_ROWS = 1_000_000
# Columns, what is wrong with each of some rows, and which rows are not blank.
_Judged = tuple[dict[str, pa.Array], dict[int, str], Flags]


class BadRow(NamedTuple):
    """`line` counts from the start of the row's piece."""

    line: int
    reason: str
    text: str


class Findings(NamedTuple):
    columns: dict[str, Evidence]
    bad_rows: list[BadRow]
    lines: int


@dataclass(frozen=True)
class Piece:
    """The rows of a file that start in a range of bytes, or all of them.

    `parsers` are for the columns whose type is given, and `kinds` for those whose type was judged,
    both by lower-case name. If `is_lenient`, rows that cannot be read are left out.
    """

    layout: CsvLayout
    span: tuple[int, int] | None = None
    parsers: Mapping[str, Parser] = field(default_factory=dict)
    is_lenient: bool = False
    kinds: Mapping[str, str] = field(default_factory=dict)
    schema: pa.Schema = None

    def __call__(self) -> Batches:
        for texts in self._texts([], [0]):
            columns = {
                name: typed(texts[key], self.kinds[key]) if key in self.kinds else texts[key]
                for name in self.schema.names
                if (key := name.lower()) in texts
            }
            yield assemble(self.schema, len(next(iter(texts.values()))), columns)

    def examine(self, judges: bool) -> Findings:
        """If it `judges`, gather evidence on the columns whose type is not given."""
        names = [
            name
            for name in map(str.lower, self.layout.names)
            if judges and name not in self.parsers
        ]
        found, bad, lines = dict.fromkeys(names, Evidence()), list[BadRow](), [0]
        for texts in self._texts(bad, lines):
            found = {name: found[name].seeing(texts[name]) for name in names}
            del bad[MOST_BAD_ROWS + 1 :]
        return Findings(found, bad, lines[0])

    def _totals_label(self, last_block: bytes) -> str | None:
        """Return the word that marks the file's last row as one of totals, if it has one."""
        if self.span and self.span[1] < self.layout.file.stat().st_size:
            return None
        rows, delimiter = last_block.rstrip(b'\r\n \t,;|"'), self.layout.delimiter
        line = rows[max(rows.rfind(b"\n"), rows.rfind(b"\r")) + 1 :].decode()
        cells: list[str] = next(csv_rows(line, delimiter), [])
        words = [cell.strip() for cell in cells if re.search("[A-Za-z]", cell)]
        if len(words) != 1 or not _TOTAL.fullmatch(label := words[0]):
            return None
        whole_cell = rf'(?<![\w]){re.escape(label)}[ "]*(?:[{re.escape(delimiter)}\r\n]|$)'
        return label if len(re.findall(whole_cell.encode(), rows)) == 1 else None

    @cached_property
    def _bounds(self) -> tuple[int, int]:
        """The span, moved on to the starts of rows."""
        assert self.span is not None
        with self.layout.file.open("rb") as file:
            start, stop = (line_start(file, at) for at in self.span)
            file.seek(start)
            data = np.frombuffer(file.read(stop - start), np.uint8)
            if (
                np.searchsorted(np.flatnonzero(data == ord('"')), np.flatnonzero(data == 10)) % 2
            ).any():
                # It may begin or end inside a quoted value, which only the text before it can tell.
                start, stop = (row_start(file, at, self.layout.delimiter) for at in (start, stop))
        return start, stop

    def _blocks(self, lines: list[int]) -> Iterator[tuple[bytes, bool]]:
        """Yield whole rows as UTF-8, and whether they are the last.

        `lines` counts the lines before each block, and then all.
        """
        layout = self.layout
        with pa.input_stream(layout.file) as raw:
            if self.span:
                raw.seek(self._bounds[0])
            source = io.BytesIO(raw.read(self._bounds[1] - self._bounds[0])) if self.span else raw
            text = io.TextIOWrapper(source, layout.encoding, newline="")
            for _ in range(0 if self.span and self.span[0] else layout.skipped):
                text.readline()
                lines[0] += 1
            following = self._whole_rows(text)
            while block := following:
                following = self._whole_rows(text)
                yield block, not following
                lines[0] += block.count(b"\n") or block.count(b"\r")

    def _texts(self, bad: list[BadRow], lines: list[int]) -> Iterator[dict[str, pa.Array]]:
        """Yield the columns by lower-case name: parsed, or else trimmed with null for nothing."""
        try:
            for block, is_last in self._blocks(lines):
                judged = [self._judged(*each) for each in self._cells(block)]
                totals = self._totals_label(block) if is_last else None
                if totals or STRAY.encode() in block or any(faults for _, faults, _ in judged):
                    judged = [self._without_faults(block, lines[0], bad, totals)]
                for columns, _, kept in judged:
                    if kept.any():
                        yield {n: c if kept.all() else c.filter(kept) for n, c in columns.items()}
        except UnicodeError:
            raise not_text(self.layout.file, self.layout.encoding) from None
        except (OSError, pa.ArrowInvalid, csv.Error) as error:
            raise InputError(f"{self.layout.file} cannot be read: {one_line(error)}") from None

    def _without_faults(
        self, block: bytes, before: int, bad: list[BadRow], totals: str | None
    ) -> _Judged:
        """Read a block again with Python's parser, which is slower and tells each row's line."""
        text = block.decode()
        reader, physical = (
            csv_rows(text, self.layout.delimiter),
            io.StringIO(text, newline="").readlines(),
        )
        rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
        starts = [0, *ends]
        columns, faults, kept = self._judged(*self._evened(rows))
        if STRAY in text:
            strays = (at for at, row in enumerate(rows) if STRAY in "".join(row))
            faults |= dict.fromkeys(strays, "has a quote that is never closed")
        if totals:
            faults[int(np.flatnonzero(kept)[-1])] = f"is a row of totals, marked {totals!r}"
        for row, reason in sorted(faults.items()):
            line = before + starts[row] + 1
            if not self.is_lenient:
                raise InputError(
                    f"line {self._lines_before() + line:,} of {self.layout.file} {reason}. Fix or "
                    "remove it, or set such rows aside with bad_rows= (--bad-rows)."
                )
            bad.append(
                BadRow(
                    line,
                    f"the row {reason}",
                    "".join(physical[starts[row] : ends[row]]).rstrip("\r\n").replace(STRAY, '"'),
                )
            )
            kept[row] = False
        return columns, {}, kept

    def _lines_before(self) -> int:
        with self.layout.file.open("rb") as file:
            return sum(
                block.count(b"\n") for block in up_to(file, self._bounds[0] if self.span else 0)
            )

    def _judged(self, cells: list[pa.Array], faults: dict[int, str]) -> _Judged:
        names, trimmed = self.layout.names, map(pc.utf8_trim_whitespace, cells)
        texts = [pc.if_else(pc.equal(column, ""), None, column) for column in trimmed]
        columns = dict(zip(map(str.lower, names), texts, strict=False))
        for extra in texts[len(names) :]:
            for row in np.flatnonzero(present(extra)).tolist():
                faults.setdefault(
                    row,
                    "has more values than its header has names, such as "
                    f"{extra[row].as_py()[:40]!r}: "
                    "name the column, or put quotes around values that hold the delimiter",
                )
        for name, text in zip(names, texts, strict=False):
            if parser := self.parsers.get(name.lower()):
                columns[name.lower()], failed = parser(text)
                for row in np.flatnonzero(failed).tolist():
                    value = text[row].as_py()[:40]
                    faults.setdefault(
                        row, f"has {value!r} in column {name!r}, which is not {parser.wanted}"
                    )
        return columns, faults, np.logical_or.reduce(list(map(present, texts)))

    def _cells(self, block: bytes) -> Iterator[tuple[list[pa.Array], dict[int, str]]]:
        ragged, numbers = list[str](), list(map(str, range(self.layout.width)))

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            ragged.append(row.text)
            return "skip"

        table = pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(
                column_names=numbers, block_size=len(block) + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.layout.delimiter,
                newlines_in_values=True,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(numbers, pa.string())),
        )
        yield from ((batch.columns, {}) for batch in table.to_batches())
        if ragged:
            yield self._evened(
                [row for line in ragged for row in csv_rows(line, self.layout.delimiter)]
            )

    def _whole_rows(self, text: io.TextIOWrapper) -> bytes:
        """Return a block of lines that does not end inside a quoted value. Mark stray quotes."""
        block, has_more = _next_lines(text), True
        while b'"' in block:
            strays, opened = loose_quotes(block, self.layout.delimiter)
            if opened is not None and has_more and len(block) - opened <= _LONGEST_ROW:
                more = _next_lines(text)
                block, has_more = block + more, bool(more)
                continue
            cuts = [-1, *strays, *([] if opened is None else [opened]), len(block)]
            block = STRAY.encode().join(block[a + 1 : b] for a, b in pairwise(cuts))
            if opened is None:
                break
        return block

    def _evened(self, rows: Sequence[list[str]]) -> tuple[list[pa.Array], dict[int, str]]:
        is_note = re.compile(r"[^\d\s]").search
        notes = {
            at: f"is a line that is not a row, {row[0][:40]!r}"
            for at, row in enumerate(rows)
            if len(row) == 1 < self.layout.width and is_note(row[0])
        }
        width = max(self.layout.width, *map(len, rows))
        columns = zip(*(row + [""] * (width - len(row)) for row in rows), strict=True)
        return [pa.array(column, pa.string()) for column in columns], notes


def _next_lines(text: io.TextIOWrapper) -> bytes:
    return (text.read(_BLOCK_BYTES) + text.readline()).encode()


def pieces_of(layout: CsvLayout) -> list[Piece]:
    size = layout.file.stat().st_size
    is_plain = (
        layout.file.suffix.lower() != ".gz" and codecs.lookup(layout.encoding).name == "utf-8"
    )
    if size <= _PIECE_BYTES or not is_plain:
        return [Piece(layout)]
    with layout.file.open("rb") as file:
        # Where lines often end inside quotes, each piece would have to read all before it.
        if any(line.count(b'"') % 2 for line in file.readlines(_BLOCK_BYTES)):
            return [Piece(layout)]
    cuts = np.linspace(0, size, size // _PIECE_BYTES + 2).astype(int).tolist()
    return [Piece(layout, span) for span in pairwise(cuts)]
