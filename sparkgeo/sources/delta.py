"""Delta tables, whose log `deltalake` reads."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

import numpy as np
import pyarrow as pa
import pyarrow.fs
from pyspark.sql import SparkSession
from pyspark.sql import types as T

from sparkgeo.arrays import Integers
from sparkgeo.errors import InputError, StoreError, blaming_the_store, extra_module, one_line
from sparkgeo.sources.evolution import Evolved
from sparkgeo.sources.location import Location, shown
from sparkgeo.sources.managed import DELTA_LOG, is_log
from sparkgeo.sources.opened import Opened
from sparkgeo.sources.paths import local_path
from sparkgeo.sources.snapshot import (
    NOTHING_DELETED,
    DataFile,
    Snapshot,
    by_the_session,
    open_snapshot,
    store_settings,
)
from sparkgeo.sources.spark_files import spark_files
from sparkgeo.spark.session import runs_here

READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview"),
    # A column of variants is refused by its type.
    *("variantType", "variantType-preview", "variantShredding", "variantShredding-preview"),
}


def is_delta(spark: SparkSession, path: str) -> bool:
    local = local_path(path)
    if local is None or runs_here(spark) or Path(local).exists():
        with contextlib.suppress(InputError), blaming_the_store(f"read {shown(path)}"):
            table = Location.of(path)
            return is_log(table.filesystem, table / DELTA_LOG)
    is_glob = bool(set(path) & set("*?[{"))
    return not is_glob and is_log(spark_files(spark), f"{path.rstrip('/')}/{DELTA_LOG}")


class DeltaLog:
    """The log of the table at a path, which may have none yet."""

    def __init__(self, path: str) -> None:
        self.library, self.table = extra_module("deltalake", "delta"), Location.of(path)
        self.uri = self.table.path if self.table.is_local else shown(path)
        self.settings = {f"aws_{name}": value for name, value in store_settings(path).items()}
        if self.settings.get("aws_endpoint", "").startswith("http:"):
            self.settings["aws_allow_http"] = "true"

    @contextlib.contextmanager
    def explaining(self, action: str) -> Iterator[None]:
        try:
            yield
        except (self.library.exceptions.DeltaError, OSError) as error:
            if isinstance(error, StoreError):
                raise
            kind = StoreError if isinstance(error, OSError) else InputError
            raise kind(
                f"cannot {action} the Delta table {self.table.label}: {one_line(error)}"
            ) from None

    def load(self, version: int | None = None) -> Any:
        """Return the library's table, or None if nothing has been committed."""
        with (
            self.explaining("open"),
            contextlib.suppress(self.library.exceptions.TableNotFoundError),
        ):
            return self.library.DeltaTable(self.uri, version, self.settings)
        return None

    def mark(self, version: int | str) -> str:
        """Return what shows, among the files that a job read, that this was the latest."""
        return self.table / f"{DELTA_LOG}/{version}"

    def files(self, loaded: Any) -> list[dict[str, Any]]:
        """Return each file's `path`, `logged_path`, `partition` and `deleted` rows."""
        with self.explaining("read"):
            added = pa.table(loaded.get_add_actions())
        has_vectors = "deletionVectors" in (loaded.protocol().reader_features or ())
        deletions = self._deletions(loaded) if has_vectors else {}
        files = [
            {"partition": {}, **row, "logged_path": row["path"], "path": self._inner(row["path"])}
            for row in added.select(
                [n for n in ("path", "partition") if n in added.column_names]
            ).to_pylist()
        ]
        files = [file | {"deleted": deletions.pop(file["path"], NOTHING_DELETED)} for file in files]
        if deletions:
            raise InputError(
                f"the deletion vector of {next(iter(deletions))} fits no file of the table."
            )
        return files

    def _inner(self, uri: str) -> str:
        parts = urlparse(uri)
        if parts.scheme and uri.startswith(f"{parts.scheme}:/"):
            return parts.netloc.partition("@")[0] + unquote(parts.path)
        return unquote(uri) if uri.startswith("/") else self.table / unquote(uri)

    def _deletions(self, loaded: Any) -> dict[str, Integers]:
        with self.explaining("read"):
            vectors = pa.table(loaded.deletion_vectors())
        return {
            self._inner(path.as_py()): np.flatnonzero(~kept.values.to_numpy(zero_copy_only=False))
            for path, kept in zip(*vectors.columns, strict=True)
        }


def open_delta(spark: SparkSession, path: str, version: int | None) -> Opened:
    if version is not None and not 0 <= version < 1 << 63:
        raise InputError(f"a Delta table's versions count from 0, so it has no version {version}.")
    options = {} if version is None else {"versionAsOf": version}
    if (df := by_the_session(spark, "delta", path, options)) is not None:
        return Opened(df, None)
    try:
        log = DeltaLog(path)
    except InputError as error:
        raise InputError(
            f"{shown(path)} is a Delta table, which this session cannot read, and {error}"
        ) from None
    label = log.table.label
    if (loaded := log.load(version)) is None:
        raise InputError(f"the Delta table {label} has no commit. A write to it may have failed.")
    if lacking := sorted(set(loaded.protocol().reader_features or ()) - READER_FEATURES):
        raise InputError(
            f"{label} uses the Delta feature {lacking[0]}, which sg.read cannot honour."
        )
    files = [DataFile(f["path"], f["partition"], f["deleted"]) for f in log.files(loaded)]
    metadata, described = loaded.metadata(), json.loads(loaded.schema().to_json())
    mapping = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
    snapshot = Snapshot(
        log.table,
        schema_of(loaded),
        _evolved(described, mapping),
        files,
        tuple(metadata.partition_columns),
        frozenset([log.mark(loaded.version())] if version is None else []),
        spark_may_read=not log.settings and mapping != "id",
    )
    return open_snapshot(spark, snapshot)


def schema_of(loaded: Any) -> T.StructType:
    """Return the columns with only the metadata that means something outside the table."""

    def plain(about: dict[str, Any]) -> dict[str, Any]:
        if about.get("type") == "variant":
            raise InputError(
                f"column {about.get('name')!r} is a Delta variant, which sg.read cannot read."
            )
        if "nullable" in about and "metadata" in about:
            kept = {
                k: v for k, v in about["metadata"].items() if k.startswith(("sparkgeo", "comment"))
            }
            return about | {"nullable": True, "metadata": kept}
        return about | {key: True for key in ("containsNull", "valueContainsNull") if key in about}

    return T.StructType.fromJson(json.loads(loaded.schema().to_json(), object_hook=plain))


def _evolved(kind: Any, mapping: str) -> tuple[Evolved, ...]:
    if isinstance(kind, str):
        return ()
    if kind["type"] != "struct":
        inner = (kind[key] for key in ("elementType", "keyType", "valueType") if key in kind)
        return tuple(Evolved("", None, (), _evolved(each, mapping)) for each in inner)
    return tuple(
        Evolved(
            field["name"],
            field["metadata"]["delta.columnMapping.id"] if mapping == "id" else None,
            (
                field["name"]
                if mapping == "none"
                else field["metadata"]["delta.columnMapping.physicalName"],
            ),
            _evolved(field["type"], mapping),
        )
        for field in kind["fields"]
    )
