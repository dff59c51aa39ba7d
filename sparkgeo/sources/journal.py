"""Telling a table's files from those of an unfinished commit. sinks/commit.py has the protocol."""

import json
import re
import time
from collections.abc import Callable, Collection

import pyarrow.fs

from sparkgeo.errors import TableChangedError

JOURNAL = "_sparkgeo_journal"
FOLDERS = r"(?:[^/=]+=[^/]*/)*"
PART = re.compile(rf"{FOLDERS}part-[^/]*\.parquet")
_LISTING_ATTEMPTS = 10


def journalled(filesystem: pyarrow.fs.FileSystem, folder: str) -> set[str]:
    """Return the files that lie in a table's folder without being part of it."""
    try:
        with filesystem.open_input_stream(f"{folder}/{JOURNAL}") as stream:
            return set(filter(PART.fullmatch, json.loads(stream.read())))
    except (FileNotFoundError, NotADirectoryError):
        return set()


def committed(
    filesystem: pyarrow.fs.FileSystem, files: Collection[str], relist: Callable[[], Collection[str]]
) -> list[str]:
    """Return those of a listing's full paths that made up their tables at one moment.

    A listing takes time, so it may hold half of a commit whose journal has since gone. Part files
    never return once deleted, so it is whole if one made after the journal was read agrees.
    """
    for attempt in range(_LISTING_ATTEMPTS):
        if not (roots := _possible_roots(files)):
            return sorted(files)
        journals = filesystem.get_file_info([f"{root}/{JOURNAL}" for root in roots])
        found = (root for root, info in zip(roots, journals, strict=True) if info.is_file)
        ignored = {f"{root}/{name}" for root in found for name in journalled(filesystem, root)}
        before, files = set(files) - ignored, relist()
        if before == set(files) - ignored:
            return sorted(before)
        time.sleep(0.05 * attempt)
    raise TableChangedError(f"the files in {min(roots)} keep changing. Try again later.")


def _possible_roots(files: Collection[str]) -> list[str]:
    """Return the folders whose journals could name these files."""
    folders = {file.rpartition("/")[0] for file in files if "/part-" in file}
    roots: set[str] = set()
    while folders:
        roots |= folders
        splits = (folder.rpartition("/") for folder in folders)
        folders = {parent for parent, _, name in splits if "=" in name}
    return list(roots)
