"""Committing our files to a Delta table as one transaction, through `deltalake`."""

import contextlib
import json
import random
import time
import uuid
from collections.abc import Callable, Collection
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import types as T

from sparkgeo.errors import InputError, StoreError, TableChangedError
from sparkgeo.partition.folders import folder_values
from sparkgeo.sinks.delta_tables import file_statistics, layout_of, require_writable, schema_after
from sparkgeo.sinks.storable import Storable
from sparkgeo.sinks.target import Layout, Target, already_exists
from sparkgeo.sinks.write import TableWrite
from sparkgeo.sources.delta import DeltaLog, schema_of
from sparkgeo.sources.footers import read_footers
from sparkgeo.sources.managed import DELTA_LOG

_ATTEMPTS = 100
Partition = tuple[str | None, ...]


class DeltaWrite:
    """Tasks write beside the table's files, where no reader looks until the log names them."""

    def __init__(self, path: str, target: Target) -> None:
        self._log, self._target, self._id = DeltaLog(path), target, uuid.uuid4().hex[:16]
        self._table, self._mode, self.at_start = target.table, target.mode, self._log.load()
        if self.at_start is not None:
            self._require_open(self.at_start)

    def _require_open(self, loaded: Any) -> None:
        if self._mode == "error":
            raise already_exists(self._table.label)
        require_writable(loaded, self._table.label, self._mode)

    def run(
        self,
        rows: Storable,
        plan: Callable[[Layout | None, list[str] | None], TableWrite],
        read: Collection[str],
    ) -> int:
        """`plan` takes the layout to follow and the table's partitioning. The job has `read`."""
        start = self.at_start
        partitioning = None if start is None else list(start.metadata().partition_columns)
        self._job = plan(
            None if start is None or self._mode == "overwrite" else layout_of(start, rows),
            partitioning,
        )
        self._rows, self._is_in_doubt = rows, False
        marks = [
            int(p.rpartition("/")[2])
            for p in read
            if p.startswith(self._log.mark("")) and p[-1].isdigit()
        ]
        is_stale = start is not None and marks and min(marks) < start.version()
        self._seen = self._log.load(min(marks)) if is_stale else start
        try:
            if start is None:
                # Until the first commit, this keeps the files from passing for a plain table's.
                self._table.make_folder(self._table / DELTA_LOG)
                self._table.filesystem.open_output_stream(
                    self._table / f"{DELTA_LOG}/.sparkgeo"
                ).close()
            else:
                self._require_partitioning(start)
            parts = self._job.write_parts(self._table.path, self._id)
            self._commit(parts)
        except BaseException:
            if not self._is_in_doubt:
                self._clear()
            raise
        return sum(part["rows"] for part in parts)

    def _clear(self) -> None:
        with contextlib.suppress(OSError):
            for name in (name for name in self._table.entries() if self._id in name):
                self._table.filesystem.delete_file(self._table / name)

    def _require_partitioning(self, loaded: Any) -> None:
        ours, theirs = (
            list(self._job.layout.format.partition_by),
            loaded.metadata().partition_columns,
        )
        if ours != theirs:
            raise InputError(
                f"the Delta table {self._table.label} is partitioned by {theirs or 'nothing'}, and "
                f"the new rows by {ours or 'nothing'}. A write keeps its partitioning."
            )

    def _commit(self, parts: list[dict[str, Any]]) -> None:
        try:
            footers = read_footers(self._table.filesystem, [part["staged"] for part in parts])
        except FileNotFoundError:
            raise InputError(
                f"files that the tasks wrote are not in {self._table.label}, so the workers do not "
                "share that path with the driver. Nothing was changed."
            ) from None
        adds = [
            self._log.library.transaction.AddAction(
                part["name"],
                file.size,
                folder_values(part["name"]),
                int(time.time() * 1000),
                True,
                file_statistics(footer),
            )
            for part, (file, footer) in zip(parts, footers.items(), strict=True)
        ]
        loaded = self._log.load()
        for attempt in range(_ATTEMPTS):
            before = -1 if loaded is None else loaded.version()
            try:
                with self._log.explaining("write"):
                    return self._try(loaded, adds)
            except (InputError, StoreError):
                if not self._is_in_doubt:
                    raise
                time.sleep(random.random() * 0.02 * attempt)
                loaded = self._log.load()
                if loaded is not None and any(
                    self._id in f["path"] for f in self._log.files(loaded)
                ):
                    return None
                if (-1 if loaded is None else loaded.version()) == before:
                    raise
                self._is_in_doubt = False
        raise TableChangedError(f"{self._table.label} keeps changing. Nothing was written.")

    def _try(self, loaded: Any, adds: list[Any]) -> None:
        """Commit the very next version or fail, so that each check is of the table as it is."""
        library, schema, job = self._log.library, self._job.schema(), self._job
        once = {"commit_properties": library.CommitProperties(max_commit_retries=0)}
        partition_by, replaces = list(job.layout.format.partition_by), self._mode == "overwrite"
        if loaded is None:
            self._is_in_doubt = True
            create = library.transaction.create_table_with_add_actions
            create(
                self._log.uri,
                library.Schema.from_json(schema.json()),
                adds,
                "error",
                partition_by,
                storage_options=self._log.settings,
                **once,
            )
            return
        self._require_open(loaded)
        self._require_partitioning(loaded)
        removes = self._removes(loaded, adds)
        if not replaces:
            self._target.require_same(existing := layout_of(loaded, self._rows), job.layout)
        schema = schema_after(loaded, schema, replaces)
        _require_values(schema, adds)
        # A table's first rows settle its CRS and the types of its geometry and cells.
        replaces = replaces or (existing.is_empty and bool(adds))
        logged, known = library.Schema.from_json(schema.json()), schema_of(loaded).names
        self._is_in_doubt = True
        if not replaces and (added := [f for f in logged.fields if f.name not in known]):
            loaded.alter.add_columns(added, **once)
        elif replaces and _has_clock_times(schema):
            if "timestampNtz" not in (loaded.protocol().reader_features or ()):
                loaded.alter.add_feature(
                    library.TableFeatures.TimestampWithoutTimezone, True, **once
                )
        if adds or replaces:
            mode = "overwrite" if replaces else "append"
            loaded.create_write_transaction([*adds, *removes], mode, logged, partition_by, **once)

    def _removes(self, loaded: Any, adds: list[Any]) -> list[Any]:
        """Check what an overwrite replaces. Return the removals that the library leaves to us."""
        if self._mode == "append":
            return []
        written = {tuple(add.partition_values.values()) for add in adds}
        now, seen = (
            {
                (file["logged_path"], len(file["deleted"])): file
                for file in ([] if version is None else self._log.files(version))
                if self._mode == "overwrite" or _partition(file) in written
            }
            for version in (loaded, self._seen)
        )
        if changed := sorted(now.keys() ^ seen.keys()):
            raise TableChangedError(
                f"{self._table.label} has changed since this job read it: "
                "overwriting would undo the "
                f"change to {changed[0][0]}. Nothing was changed. Read the "
                "table again and rerun the job."
            )
        if self._mode == "overwrite":
            kept = (
                file
                for file in now.values()
                if file["partition"] and _partition(file) not in written
            )
            self._target.require_dropping(
                {"/".join(f"{k}={v}" for k, v in f["partition"].items()) for f in kept}
            )
            return []
        if any(len(file["deleted"]) for file in now.values()):
            raise InputError(
                f"a partition of {self._table.label} has deletionVectors, which sg.write cannot "
                "replace by themselves. Purge them with REORG TABLE, or overwrite the whole table."
            )
        remove, moment = self._log.library.transaction.RemoveAction, int(time.time() * 1000)
        return [
            remove(
                unquote(f["logged_path"]),
                True,
                moment,
                None,
                dict(zip(f["partition"], _partition(f), strict=True)),
            )
            for f in now.values()
        ]


def _partition(file: dict[str, Any]) -> Partition:
    return tuple(pa.scalar(value).cast(pa.string()).as_py() for value in file["partition"].values())


def _has_clock_times(schema: T.StructType) -> bool:
    return '"timestamp_ntz"' in schema.json()


def _require_values(schema: T.StructType, adds: list[Any]) -> None:
    """The library sees no rows, so NOT NULL is checked here."""
    for name in (field.name for field in schema if not field.nullable):
        for add in adds:
            if (
                json.loads(add.stats)["nullCount"].get(name) != 0
                and add.partition_values.get(name) is None
            ):
                raise InputError(
                    f"the Delta table's column {name!r} is NOT NULL, and "
                    "the new rows may have nulls."
                )
