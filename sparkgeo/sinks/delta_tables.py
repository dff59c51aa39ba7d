"""What a Delta table asks of a write: its layout, its features, and each new file's statistics."""

import contextlib
import datetime
import json
import math
from dataclasses import replace
from functools import reduce
from typing import Any

import pyarrow.parquet as pq
from pyspark.sql import types as T

from sparkgeo.errors import InputError
from sparkgeo.schema.derived import carried
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.sinks.storable import Storable
from sparkgeo.sinks.target import Layout
from sparkgeo.sources.delta import READER_FEATURES, schema_of
from sparkgeo.sources.table_format import TableFormat

# Those that ask nothing of whole files, and those that are refused below only if they are in use.
_WRITER_FEATURES = READER_FEATURES | {
    *("appendOnly", "changeDataFeed", "domainMetadata"),
    *("checkConstraints", "generatedColumns", "identityColumns", "invariants"),
}
_IN_USE = {
    "delta.constraints.": "checkConstraints",
    "delta.generationExpression": "generatedColumns",
    "delta.identity.": "identityColumns",
    "delta.invariants": "invariants",
    "delta.columnMapping.physicalName": "columnMapping",
}
_LONGEST_TEXT = 32


def is_append_only(loaded: Any) -> bool:
    return bool(loaded.metadata().configuration.get("delta.appendOnly") == "true")


def require_writable(loaded: Any, label: str, mode: str) -> None:
    """Our tasks write the files, so nothing would enforce a rule about their rows."""
    settings = loaded.metadata().configuration
    described = loaded.schema().to_json() + json.dumps(settings)
    features = sorted(set(loaded.protocol().writer_features or ()) - _WRITER_FEATURES)
    features += [feature for key, feature in _IN_USE.items() if f'"{key}' in described]
    if mode != "append" and is_append_only(loaded):
        features.append("appendOnly")
    if features:
        raise InputError(
            f"{label} uses the Delta feature {features[0]}, which sg.write cannot honour. Write it "
            "through a session that has Delta, as table:NAME."
        )


def layout_of(loaded: Any, rows: Storable) -> Layout:
    """Where another engine made the table, its bytes are geometry if the new rows' are."""
    fields = {field.name: field for field in schema_of(loaded)}
    derived = carried(fields)
    geo_types = {
        n: rows.geo_types[n]
        for n, f in fields.items()
        if n in rows.geo_types and f.dataType == T.BinaryType()
    }
    geo_types = {name: replace(each, layout=None) for name, each in geo_types.items()}
    geo_types |= {name: each for name, f in fields.items() if (each := GeometryType.of(f))}
    box = next((name for name, f in derived.items() if isinstance(f.dataType, T.StructType)), None)
    cells = tuple(name for name in fields if name in derived and name != box)
    stored = TableFormat(
        {
            n: "geometry" if n in geo_types else f.dataType.simpleString()
            for n, f in fields.items()
            if n not in derived
        },
        tuple(loaded.metadata().partition_columns),
        box,
        cells,
        any(isinstance(fields[name].dataType, T.ArrayType) for name in cells),
        next((each.chips for each in geo_types.values() if each.chips), None),
    )
    has_z = any(
        each.layout and "z:" in fields[n].dataType.simpleString() for n, each in geo_types.items()
    )
    return Layout(
        stored, geo_types, has_z, is_empty=not (is_append_only(loaded) or loaded.file_uris())
    )


def schema_after(loaded: Any, written: T.StructType, replaces: bool) -> T.StructType:
    """Return the table's columns after a write. One that keeps its type keeps its rules."""
    stored = T.StructType.fromJson(json.loads(loaded.schema().to_json()))
    fields = {} if replaces else {field.name: field for field in stored}
    for field in written:
        old = stored[field.name] if field.name in stored.names else None
        if old and old.dataType.simpleString() == field.dataType.simpleString():
            theirs = {k: v for k, v in old.metadata.items() if not k.startswith("sparkgeo")}
            field = T.StructField(field.name, field.dataType, old.nullable, theirs | field.metadata)
        fields[field.name] = field
    return T.StructType(list(fields.values()))


def file_statistics(footer: pq.FileMetaData) -> str:
    """Return a file's statistics as the log has them, by which other engines skip it."""
    found: dict[str, Any] = {
        "numRecords": footer.num_rows,
        "minValues": {},
        "maxValues": {},
        "nullCount": {},
    }
    groups = list(map(footer.row_group, range(footer.num_row_groups)))
    names = footer.schema.to_arrow_schema().names
    for at, leaf in enumerate(footer.schema):
        chunks = [group.column(at).statistics for group in groups]
        if leaf.max_repetition_level or not all(chunks):
            continue
        *outer, name = [leaf.path] if leaf.path in names else leaf.path.split(".")
        values = {"nullCount": sum(each.null_count for each in chunks)}
        if all(each.has_min_max for each in chunks):
            with contextlib.suppress(OverflowError):  # a time past the year 9999
                low, high = _logged(min(c.min for c in chunks)), _logged(max(c.max for c in chunks))
                values |= {} if None in (low, high) else {"minValues": low, "maxValues": high}
        for key, value in values.items():
            reduce(lambda struct, field: struct.setdefault(field, {}), outer, found[key])[name] = (
                value
            )
    return json.dumps(found)


def _logged(value: Any) -> Any:
    if isinstance(value, datetime.date):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, str):
        return value if len(value) <= _LONGEST_TEXT else None
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return value if is_number and math.isfinite(value) else None
