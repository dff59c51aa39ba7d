"""Fields that are taken from a GIS file as text, because GDAL would alter their values.

Each gets the first of its possible types that holds every value, and otherwise stays text.
"""

import contextlib
from collections.abc import Iterable, Mapping

import pyarrow as pa

DECLARED = b"GDAL:OGR:type"
_POSSIBLE = {
    b"DateTime": (pa.timestamp("us"), pa.timestamp("us", "UTC")),
    b"Date": (pa.date32(),),
    b"Integer64": (pa.int64(), pa.decimal128(38, 0), pa.float64()),
}

Fits = dict[str, list[pa.DataType]]


def possible_types(field: pa.Field) -> tuple[pa.DataType, ...]:
    declared = (field.metadata or {}).get(DECLARED, b"")
    return _POSSIBLE.get(declared, ()) if pa.types.is_string(field.type) else ()


def _holds(kind: pa.DataType, texts: pa.Array) -> bool:
    with contextlib.suppress(pa.ArrowInvalid):
        return texts.cast(kind) is not None
    return False


def fitting_types(batch: pa.RecordBatch) -> Fits:
    return {
        field.name: [kind for kind in possible if _holds(kind, texts)]
        for field, texts in zip(batch.schema, batch.columns, strict=True)
        if (possible := possible_types(field))
    }


def in_common(found: Iterable[Fits]) -> Fits:
    common: Fits = {}
    for fits in found:
        for name, kinds in fits.items():
            common[name] = [kind for kind in common.get(name, kinds) if kind in kinds]
    return common


def settled(schema: pa.Schema, fits: Mapping[str, list[pa.DataType]]) -> pa.Schema:
    return pa.schema(
        (
            field.name,
            fits[field.name][0] if possible_types(field) and fits.get(field.name) else field.type,
        )
        for field in schema
    )
