"""Our columns' metadata as a table's property, for formats that drop it, as Iceberg does."""

import json
from urllib.parse import quote, unquote

from pyspark.sql import types as T

PROPERTY = "sparkgeo.columns"


def labels_text(schema: T.StructType) -> str:
    """Return text that needs no escapes in SQL."""
    ours = {
        f.name: {k: v for k, v in f.metadata.items() if k.startswith("sparkgeo")} for f in schema
    }
    return quote(json.dumps({name: labels for name, labels in ours.items() if labels}), safe="")


def with_labels(schema: T.StructType, text: str | None) -> T.StructType:
    labels = json.loads(unquote(text or "{}"))
    return T.StructType(
        [
            T.StructField(f.name, f.dataType, f.nullable, labels.get(f.name, {}) | f.metadata)
            for f in schema
        ]
    )
