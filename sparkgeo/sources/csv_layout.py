"""Where a delimited file's header is, and what separates its values."""

import csv
import io
import logging
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa

from sparkgeo.errors import InputError
from sparkgeo.schema.names import free_name
from sparkgeo.sources.csv_types import MISSING

log = logging.getLogger("sparkgeo")

_DELIMITERS = ",;\t|"
_HEAD_CHARACTERS, _HEAD_ROWS = 4 << 20, 200
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")
# A number whose mark cannot be one of thousands.
_FRACTION = re.compile(r"[-+]?(?![1-9]\d{0,2}[.,]\d{3}$)\d+([.,])\d+")


@dataclass(frozen=True)
class CsvLayout:
    """Rows begin after `skipped` lines, and most have `width` values, some perhaps unnamed.

    `decimal_mark` is the one that the first rows show, or else the usual one for the delimiter.
    """

    file: Path
    encoding: str
    delimiter: str
    skipped: int
    names: tuple[str, ...]
    width: int
    decimal_mark: str


def not_text(file: Path, encoding: str) -> InputError:
    return InputError(
        f"{file} is not {encoding} text. Name its encoding, as in encoding='cp1252' or 'utf-16' "
        "(--text-encoding on the command line)."
    )


def csv_rows(text: str, delimiter: str) -> Any:
    csv.field_size_limit(1 << 30)  # a polygon's WKT
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def read_layout(file: Path, encoding: str, delimiter: str | None) -> CsvLayout:
    try:
        with io.TextIOWrapper(pa.input_stream(file), encoding, newline="") as stream:
            head = stream.read(_HEAD_CHARACTERS).removeprefix("\ufeff")
    except UnicodeError:
        raise not_text(file, encoding) from None
    except (OSError, LookupError) as error:
        raise InputError(f"{file} cannot be read: {error}") from None
    if "\0" in head:
        raise InputError(f"{not_text(file, encoding)} It holds NUL bytes, so it may be damaged.")
    readings = filter(
        None, (_reading(file, encoding, head, each) for each in delimiter or _DELIMITERS)
    )
    best = max(readings, key=lambda reading: reading[0], default=None)
    # A lone name that holds another delimiter is a header which that delimiter did not fit.
    if best is None or (
        not delimiter and not best[1].names[1:] and set(best[1].names[0]) & set(_DELIMITERS)
    ):
        raise InputError(
            f"{file} has no header row that names all its columns. Add one; or if rows are longer "
            "than the header, put quotes around values that hold the delimiter."
        )
    _, layout, title = best
    _refuse_units(layout, head)
    if title:
        log.warning("Skipped what stands above the header of %s: %r.", file, title[:80])
    return layout


def _refuse_units(layout: CsvLayout, head: str) -> None:
    """A first row that has words only where the others have numbers is a second header."""
    reader = csv_rows(head, layout.delimiter)
    body = islice(
        (r for r in reader if reader.line_num > layout.skipped and _trimmed(r)), _HEAD_ROWS
    )
    columns = zip_longest(*([cell.strip() for cell in row] for row in body), fillvalue="")
    filled = [(top, list(filter(None, rest))) for top, *rest in columns if top]
    if filled and all(
        top.lower() not in MISSING
        and not re.match(r"[-+.]*\d", top)
        and rest
        and all(map(_NUMBER.fullmatch, rest))
        for top, rest in filled
    ):
        raise InputError(
            f"the row below the header of {layout.file} holds words such as {filled[0][0]!r} "
            "above numbers. If they are units, remove the row."
        )


def _trimmed(row: list[str]) -> int:
    return max((at + 1 for at, cell in enumerate(row) if cell.strip()), default=0)


def _reading(
    file: Path, encoding: str, head: str, delimiter: str
) -> tuple[tuple[bool, float, bool], CsvLayout, str] | None:
    """Return how well this delimiter fits, the layout that it gives, and any title."""
    reader, rows = csv_rows(head, delimiter), []
    for row in reader:
        if _trimmed(row) and not re.fullmatch("sep=.?", delimiter.join(row)):
            rows.append((row, reader.line_num))
        if len(rows) == _HEAD_ROWS:
            break
    if not rows:
        return None
    widths = [_trimmed(row) for row, _ in rows]
    counts, overall = Counter(widths[len(rows) // 2 :]), Counter(widths)
    usual = max(counts, key=lambda width: (counts[width], overall[width] * (width > 1), width))
    at = next(at for at, width in enumerate(widths) if width >= usual)
    (header, line), body = rows[at], [row for row, _ in rows[at + 1 :]]
    cells = [cell.strip() for cell in header[: _trimmed(header)]]
    numeric = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    # Years may name columns, but coordinates do not.
    if numeric == len(cells) or any(re.fullmatch(r"[-+]?\d+[.,]\d+|-\d+", cell) for cell in cells):
        return None
    names: list[str] = []
    for number, cell in enumerate(cells, 1):
        names.append(free_name(cell or f"column_{number}", names, "_2"))
    fitting = sum(_trimmed(row) <= len(names) <= len(row) for row in body) / max(len(body), 1)
    width = Counter(map(len, body)).most_common(1)[0][0] if body else 0
    marks = Counter(
        m[1] for row in body for cell in row if (m := _FRACTION.fullmatch(cell.strip()))
    )
    mark = max(",." if delimiter == ";" else ".,", key=marks.__getitem__)
    layout = CsvLayout(file, encoding, delimiter, line, tuple(names), max(width, len(names)), mark)
    title = " ".join(cell for row, _ in rows[:at] for cell in row).strip()
    return (len(names) > 1, fitting, delimiter != ","), layout, title
