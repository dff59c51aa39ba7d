"""Changing a table's files all at once, on a disk or an object store.

Tasks write into a hidden folder. A journal then names the files that are not part of the table:
first the new ones, while they are moved in, and then the old ones, while they are deleted.
Replacing the journal is the commit. Readers ignore what it names, and the next writer deletes it.
"""

import contextlib
import errno
import fcntl
import json
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from sparkgeo.errors import InputError, StoreError, is_store_fault, one_line
from sparkgeo.sinks.part_files import EMPTY_PART
from sparkgeo.sources.journal import FOLDERS, JOURNAL, PART, journalled
from sparkgeo.sources.location import Location

_STAGING = "_sparkgeo_staging_"
_HARMLESS = re.compile(
    rf"{FOLDERS}(?:_SUCCESS|\.[^/]*\.crc|\.DS_Store)|{JOURNAL}[^/]*|{_STAGING}.*"
)
_THREADS = 16


def table_files(table: Location) -> list[str]:
    """Return a table's committed files, and refuse a folder that holds anything else."""
    files = [] if table.is_file else [n for n, info in table.entries().items() if info.is_file]
    strays = [name for name in files if not (PART.fullmatch(name) or _HARMLESS.fullmatch(name))]
    if table.is_file or strays:
        raise InputError(
            f"{table.label} already exists and is not a folder of Parquet part files"
            f"{f' (it holds {strays[0]})' if strays else ''}, so it will not be overwritten or "
            "added to. Remove it yourself, or choose another path."
        )
    return sorted(set(filter(PART.fullmatch, files)) - journalled(table.filesystem, table.path))


@contextlib.contextmanager
def staging(table: Location) -> Iterator[str]:
    """Yield a hidden folder in the table for tasks to write to, and remove it afterwards."""
    name, filesystem = f"{_STAGING}{uuid.uuid4().hex}", table.filesystem
    is_new_folder = table.is_local and not Path(table.path).exists()
    with contextlib.ExitStack() as held:
        try:
            table.make_folder(table.path)
            with _locked(table, table.path):
                _clear_abandoned(table)
                table.make_folder(table / name)
                held.enter_context(_locked(table, table / name))
        except OSError as error:
            if is_store_fault(error) and error.errno not in (errno.EACCES, errno.EROFS):
                raise
            cause = os.strerror(error.errno) if error.errno else one_line(error)
            raise InputError(f"cannot write {table.label}: {cause}. Choose another path.") from None
        try:
            yield table / name
        finally:
            with contextlib.suppress(OSError):
                filesystem.delete_dir(table / name)
                if is_new_folder:
                    Path(table.path).rmdir()


def commit(
    table: Location, staged: Mapping[str, str], replaced: Callable[[list[str]], list[str]]
) -> None:
    """Move in the `staged` files, given by their names in the table, and delete those replaced.

    `replaced` chooses from the table's files as they are now, and may refuse the write.
    """
    filesystem = table.filesystem
    if not all(info.is_file for info in filesystem.get_file_info(list(staged.values()))):
        raise InputError(
            f"files that the tasks wrote are not in {table.label}. Either the workers do not "
            "share that path with the driver, or another job is writing there. Nothing was changed."
        )
    with _locked(table, table.path):
        _finish(table)
        old = replaced(table_files(table))
        try:
            _set_journal(table, list(staged))
            for folder in {name.rpartition("/")[0] for name in staged} - {""}:
                table.make_folder(table / folder)
            with ThreadPoolExecutor(_THREADS) as pool:
                list(pool.map(filesystem.move, staged.values(), (table / name for name in staged)))
            _set_journal(table, old)
        except BaseException:
            # Whatever is left stays in the journal, for the next write to delete.
            with contextlib.suppress(OSError):
                _finish(table)
            raise
        try:
            _finish(table)
        except OSError as error:
            # An append is done by now, and must not be run again.
            if any(not name.startswith(EMPTY_PART) for name in old):
                raise StoreError(
                    f"the new rows are in {table.label}, but its old files could not be deleted "
                    f"({one_line(error)}). sg.read ignores them, and other readers do not. The "
                    "next write to the table deletes them."
                ) from None


def _set_journal(table: Location, names: list[str]) -> None:
    # A file on a disk needs a rename to appear whole.
    on_store = table.is_object_store
    draft = table / (JOURNAL if on_store else f"{JOURNAL}_draft")
    with table.filesystem.open_output_stream(draft) as stream:
        stream.write(json.dumps(names).encode())
    if not on_store:
        table.filesystem.move(draft, table / JOURNAL)


def _finish(table: Location) -> None:
    """Delete what the journal names, then the folders that this empties, then the journal."""
    filesystem, names = table.filesystem, journalled(table.filesystem, table.path)

    def delete(name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            filesystem.delete_file(table / name)

    paths = list(map(PurePosixPath, names))
    checksums = [str(path.with_name(f".{path.name}.crc")) for path in paths]
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(delete, [*names, *checksums]))
    for folder in sorted({str(f) for path in paths for f in path.parents[:-1]}, reverse=True):
        if not Location(filesystem, table / folder, "").entries():
            with contextlib.suppress(FileNotFoundError):
                filesystem.delete_dir(table / folder)
    delete(JOURNAL)


def _clear_abandoned(table: Location) -> None:
    _finish(table)
    for name in table.entries(recursive=False):
        if name.startswith(_STAGING):
            with contextlib.suppress(OSError), _locked(table, table / name, wait=False):
                table.filesystem.delete_dir(table / name)


@contextlib.contextmanager
def _locked(table: Location, folder: str, wait: bool = True) -> Iterator[None]:
    """Hold a lock that dies with this process. Object stores and some mounts have none."""
    if not table.is_local:
        yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise
        except OSError:
            pass
        yield
    finally:
        os.close(descriptor)
