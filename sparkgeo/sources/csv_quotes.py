"""Where the rows of a delimited file start, given that a quoted value may hold line breaks."""

import re
from collections.abc import Iterator
from typing import BinaryIO

# Stands for a stray quote. It is a noncharacter, which no text holds.
STRAY = "\ufdd0"
_READ_BYTES = 8 << 20


def line_start(file: BinaryIO, at: int) -> int:
    file.seek(max(at - 1, 0))
    return file.tell() + len(file.readline()) if at else 0


def up_to(file: BinaryIO, stop: int) -> Iterator[bytes]:
    """Yield a file's lines before one that starts at `stop`, in blocks."""
    file.seek(0)
    while (left := stop - file.tell()) > 0:
        block = file.read(min(left, _READ_BYTES))
        yield block if len(block) == left or block.endswith(b"\n") else block + file.readline()


def row_start(file: BinaryIO, at: int, delimiter: str) -> int:
    """Return the start of the first row from the line at `at` on."""
    is_open = False
    for block in up_to(file, at):
        if b'"' in block:
            is_open = loose_quotes(b'"\n' * is_open + block, delimiter)[1] is not None
    start = at
    while is_open and (line := file.readline()):
        if b'"' in line:
            strays, opened = loose_quotes(b'"\n' + line, delimiter)
            if strays[:1] == [0]:
                break
            is_open, start = opened is not None, start if opened == 0 else file.tell()
    return start


def loose_quotes(block: bytes, delimiter: str) -> tuple[list[int], int | None]:
    """Return the places of the stray quotes, and of one that the block leaves open.

    A quote is stray if it begins a value, and the next one is in the middle of a later line.
    Quotes that begin no value are text.
    """
    ends = re.escape(delimiter.encode()) + rb"\r\n"
    quoted = re.compile(rb"(?<![^" + ends + rb'])"[^"]*(?:""[^"]*)*("?) *([^' + ends + rb"]?)")
    strays, at = list[int](), 0
    while value := quoted.search(block, at):
        if not value[1]:
            return strays, value.start()
        at = value.end()
        if value[2] and re.search(rb"[\r\n]", value[0]):
            strays.append(value.start())
            at = value.start() + 1
    return strays, None
