"""What a Parquet footer says about its geometry columns."""

import contextlib
import functools
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow.parquet as pq
from pyspark.sql import types as T

from sparkgeo.errors import InputError
from sparkgeo.geometry.crs import LON_LAT, crs_of_srid, crs_text, parse
from sparkgeo.geometry.encodings import GEOARROW_DEPTHS
from sparkgeo.geometry.wkb_types import geoparquet_names
from sparkgeo.schema.derived import BOX_SIDES
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.sources.statistics import leaf_chunks


def stored_geo_types(footer: pq.FileMetaData, path: str) -> dict[str, GeometryType]:
    """Return the geometry columns that GeoParquet, Parquet's types or Spark's footer declare."""
    metadata = footer.metadata or {}
    try:
        if b"geo" in metadata:
            return _geoparquet_types(metadata[b"geo"])
        fields = (
            T.StructField(f["name"], T.NullType(), metadata=f["metadata"])
            for f in spark_footer_fields(footer)
        )
        geo_types = {
            field.name: geo_type for field in fields if (geo_type := GeometryType.of(field))
        }
        return geo_types | {
            name: replace(_native_type(about, metadata), **_native_edges(footer, name, about))
            for name, about in native_columns(footer).items()
            if name not in geo_types
        }
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} has malformed GeoParquet metadata ({error!r}). Write it again."
        ) from None


def native_columns(footer: pq.FileMetaData) -> dict[str, dict[str, str]]:
    """Return the columns of Parquet's own GEOMETRY and GEOGRAPHY types."""
    types = ((column.path, column.logical_type) for column in footer.schema)
    return {
        n: json.loads(t.to_json()) for n, t in types if str(t).startswith(("Geometry", "Geography"))
    }


def spark_footer_fields(footer: pq.FileMetaData) -> list[dict[str, Any]]:
    """Return the columns, as JSON, that Spark's own writer recorded."""
    text = (footer.metadata or {}).get(b"org.apache.spark.sql.parquet.row.metadata")
    return list(json.loads(text)["fields"]) if text else []


@functools.lru_cache(maxsize=8)
def _geoparquet_types(text: bytes) -> dict[str, GeometryType]:
    geo, geo_types = json.loads(text), {}
    for name, column in geo["columns"].items():
        types = column.get("geometry_types", column.get("geometry_type"))
        types = [types] if isinstance(types, str) else types
        points = (
            all(kind.split()[0] == "Point" for kind in types)
            if types and types != ["Unknown"]
            else None
        )
        crs, layout = column.get("crs", LON_LAT), column["encoding"].lower()
        geo_type = GeometryType(
            crs and crs_text(crs), layout if layout in GEOARROW_DEPTHS else None, points=points
        )
        geo_type = replace(geo_type, active=name == geo["primary_column"])
        if (edges := column.get("edges", "planar")) != "planar":
            oriented = column.get("orientation") == "counterclockwise" or None
            geo_type = replace(
                geo_type, oriented=oriented, **_curved(column.get("algorithm", edges))
            )
        geo_types[name] = geo_type
    return geo_types


def _native_edges(footer: pq.FileMetaData, name: str, about: dict[str, str]) -> dict[str, Any]:
    """GEOGRAPHY has spherical edges, unless its statistics show that it has only points."""
    if about["Type"] != "Geography":
        return {}
    statistics = [chunk.geo_statistics for [chunk] in leaf_chunks(footer, [name]) or []]
    listed = [each and each.geospatial_types for each in statistics]
    points = all(kinds and all(kind % 1000 == 1 for kind in kinds) for kinds in listed)
    return {"points": points or None, **_curved(about.get("algorithm", "spherical"))}


def _curved(algorithm: str) -> dict[str, Any]:
    return {"spherical": True, "curve": None if algorithm.lower() == "spherical" else algorithm}


def _native_type(about: dict[str, str], metadata: dict[bytes, bytes]) -> GeometryType:
    crs = about.get("crs") or LON_LAT
    if isinstance(crs, str) and crs.lower().startswith("srid:"):
        return GeometryType(crs_of_srid(int(crs.partition(":")[2])))
    if isinstance(crs, str) and crs.startswith("projjson:"):
        crs = metadata[crs.removeprefix("projjson:").encode()].decode()
    return GeometryType(crs_text(crs))


def declared_coverings(footer: pq.FileMetaData) -> dict[str, tuple[tuple[str, ...], ...]]:
    """Return, for each geometry column that has a sound one, the paths of its box's sides."""
    numeric = {c.path for c in footer.schema if c.physical_type in ("FLOAT", "DOUBLE")}
    found = {}
    geo = json.loads((footer.metadata or {}).get(b"geo", '{"columns": {}}'))
    for name, column in geo["columns"].items():
        with contextlib.suppress(KeyError, TypeError):
            paths = tuple(tuple(column["covering"]["bbox"][side]) for side in BOX_SIDES)
            if all(".".join(path) in numeric for path in paths):
                found[name] = paths
    return found


def geo_json(
    geo_types: Mapping[str, GeometryType],
    types: Mapping[str, Collection[int]] | None = None,
    box_column: str | None = None,
    extent: Sequence[float] | None = None,
) -> str:
    """Return the `geo` key that makes a file GeoParquet 1.1. The box is the primary column's."""
    primary = max(geo_types, key=lambda name: geo_types[name].active)
    columns: dict[str, dict[str, Any]] = {
        name: {
            "encoding": geo_type.layout or "WKB",
            "geometry_types": geoparquet_names((types or {}).get(name, ())),
            "crs": geo_type.crs and parse(geo_type.crs).to_json_dict(),
            **({"edges": geo_type.curve or "spherical"} if geo_type.spherical else {}),
            **({"orientation": "counterclockwise"} if geo_type.oriented else {}),
        }
        for name, geo_type in geo_types.items()
    }
    if box_column:
        columns[primary]["covering"] = {"bbox": {side: [box_column, side] for side in BOX_SIDES}}
    if extent:
        columns[primary]["bbox"] = list(extent)
    geo = {"version": "1.1.0", "primary_column": primary, "columns": columns}
    return json.dumps(geo, allow_nan=False)
