"""Telling the folders of Delta, Iceberg and Hudi tables from plain ones.

A log says which of such a table's files count. Read as plain Parquet it gives deleted rows back,
and written as plain Parquet it breaks.
"""

from collections.abc import Iterable

import pyarrow.fs

from sparkgeo.errors import InputError, is_denial

DELTA_LOG = "_delta_log"
_LOGS = {DELTA_LOG: "a Delta", ".hoodie": "a Hudi", "metadata": "an Iceberg"}


def refuse_managed_tables(
    filesystem: pyarrow.fs.FileSystem, folders: Iterable[str], label: str, remedy: str
) -> None:
    """Refuse folders that are, or lie within, such a table."""
    for folder in sorted({above for each in set(folders) for above in _lineage(each)}):
        for log, kind in _LOGS.items():
            if is_log(filesystem, f"{folder}/{log}"):
                raise InputError(
                    f"{label} is part of {kind} table, not a plain folder of Parquet. {remedy}"
                )


def _lineage(folder: str) -> list[str]:
    """Return a folder and those above it, less partitions, of which there may be thousands."""
    parts = folder.split("/")
    named = (at for at, part in enumerate(parts) if part and "=" not in part and part[-1] != ":")
    return ["/".join(parts[: at + 1]) for at in named]


def is_log(filesystem: pyarrow.fs.FileSystem, path: str) -> bool:
    try:
        if filesystem.get_file_info(path).type != pyarrow.fs.FileType.Directory:
            return False
        if not path.endswith("/metadata"):
            return True
        inside = filesystem.get_file_info(pyarrow.fs.FileSelector(path))
        return any(info.path.removesuffix(".gz").endswith(".metadata.json") for info in inside)
    except OSError as error:
        # Credentials may be limited to a prefix, and whoever reads a table may read its log.
        if is_denial(error):
            return False
        raise
