"""Iceberg tables, whose metadata `pyiceberg` reads."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import types as T

from sparkgeo.errors import InputError, MissingPathError, blaming_the_store, extra_module, one_line
from sparkgeo.schema.arrow_types import spark_type
from sparkgeo.schema.table_property import PROPERTY, with_labels
from sparkgeo.sources.evolution import Evolved
from sparkgeo.sources.location import Location, shown
from sparkgeo.sources.opened import Opened
from sparkgeo.sources.snapshot import (
    NOTHING_DELETED,
    DataFile,
    Snapshot,
    by_the_session,
    open_snapshot,
    store_settings,
)


def is_iceberg(path: str) -> bool:
    return shown(path).removesuffix(".gz").endswith(".metadata.json")


def open_iceberg(spark: SparkSession, path: str, version: int | None) -> Opened:
    options = {} if version is None else {"snapshot-id": version}
    if (df := by_the_session(spark, "iceberg", path, options)) is not None:
        return Opened(df, None)
    tables, place = extra_module("pyiceberg.table", "iceberg"), Location.of(path)
    settings = {
        f"s3.{name.replace('_', '-')}": value for name, value in store_settings(path).items()
    }
    try:
        with blaming_the_store(f"read {place.label}"):
            table = tables.StaticTable.from_metadata(
                place.path if place.is_local else place.label, settings
            )
            snapshot = _snapshot(table, place, version)
    except FileNotFoundError as error:
        raise MissingPathError(
            f"a file of the Iceberg table {place.label} is missing: {error}"
        ) from None
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, OSError):
            raise
        raise InputError(
            f"cannot read the Iceberg table {place.label}: {one_line(error)}"
        ) from None
    return open_snapshot(spark, snapshot)


def _snapshot(table: Any, place: Location, version: int | None) -> Snapshot:
    from pyiceberg.io.pyarrow import _read_all_delete_files, schema_to_pyarrow

    if version is not None and table.snapshot_by_id(version) is None:
        raise InputError(f"{place.label} has no snapshot {version}.")
    scan = table.scan(snapshot_id=version)
    tasks, schema = list(scan.plan_files()), scan.projection()
    for file in (each for task in tasks for each in (task.file, *task.delete_files)):
        if file.content.name == "EQUALITY_DELETES":
            raise InputError(f"{place.label} has equality deletes, which sg.read cannot honour.")
        if file.content.name == "DATA" and file.file_format.name != "PARQUET":
            raise InputError(
                f"{place.label} has {file.file_format.name} files, and only Parquet is read."
            )
    stored = schema_to_pyarrow(schema)
    files, every_delete = [], _read_all_delete_files(table.io, tasks)
    for task in tasks:
        deletes = every_delete.get(task.file.file_path, [])
        deleted = np.unique(
            np.concatenate([NOTHING_DELETED, *(each.to_numpy() for each in deletes)])
        )
        path = re.sub(r"^file:(//)?|^\w+://", "", task.file.file_path)
        files.append(
            DataFile(
                re.sub(r"^([^/@]+)@[^/]*", r"\1", path),
                _constants(table, schema, stored, task),
                deleted,
            )
        )
    fields = [T.StructField(field.name, spark_type(field.type, field.name)) for field in stored]
    old_names = _old_names(table.name_mapping() or ())
    return Snapshot(
        place,
        with_labels(T.StructType(fields), table.properties.get(PROPERTY)),
        tuple(_evolved(field, old_names) for field in schema.fields),
        files,
    )


def _constants(table: Any, schema: Any, stored: pa.Schema, task: Any) -> dict[str, Any]:
    """Return the values of columns that a file may lack: their defaults, or its partition's."""
    values = {field.field_id: field.initial_default for field in schema.fields}
    for at, field in enumerate(table.specs()[task.file.spec_id].fields):
        if str(field.transform) == "identity":
            values[field.source_id] = task.file.partition[at]
    return {
        field.name: pa.scalar(value, kind).as_py() if pa.types.is_temporal(kind) else value
        for field, kind in zip(schema.fields, stored.types, strict=True)
        if (value := values[field.field_id]) is not None
    }


def _old_names(mapped: Any) -> dict[int, tuple[str, ...]]:
    """Return the names of the fields in files that were added to the table with no numbers."""
    found: dict[int, tuple[str, ...]] = {}
    for field in mapped:
        found |= {field.field_id: tuple(field.names), **_old_names(field.fields)}
    return found


def _evolved(field: Any, old_names: dict[int, tuple[str, ...]]) -> Evolved:
    kind = field.field_type
    inner = [
        getattr(kind, name)
        for name in ("element_field", "key_field", "value_field")
        if hasattr(kind, name)
    ]
    children = tuple(_evolved(child, old_names) for child in getattr(kind, "fields", inner))
    names = old_names.get(field.field_id, ()) if old_names else (field.name,)
    return Evolved(field.name, field.field_id, names, children)
