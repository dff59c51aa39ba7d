"""Parquet footers, and what those of one table agree on."""

import logging
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
from pyspark.sql import types as T

from sparkgeo.errors import InputError, StoreError, blaming_the_store, one_line
from sparkgeo.geometry.crs import describe, same_crs
from sparkgeo.schema.derived import as_box, as_derived, is_box
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.sources.base import Covering, Trusted
from sparkgeo.sources.geo_metadata import declared_coverings, stored_geo_types
from sparkgeo.sources.row_groups import ParquetFile
from sparkgeo.sources.table_format import TableFormat, was_rewritten

log = logging.getLogger("sparkgeo")

Footers = dict[ParquetFile, pq.FileMetaData]

_THREADS = 16


def reach(uris: Sequence[str]) -> tuple[pyarrow.fs.FileSystem, list[str]] | None:
    """Return PyArrow's file system and paths for files that Spark listed, if it sees them too."""
    uris = [re.sub("^s3[an]:", "s3:", uri) for uri in uris]
    try:
        filesystem, first = pyarrow.fs.FileSystem.from_uri(uris[0])
        if not (unquote(uris[0]).endswith(first) and filesystem.get_file_info(first).is_file):
            return None
    except (OSError, pa.ArrowException):
        return None
    prefix = len(unquote(uris[0])) - len(first)
    return filesystem, [unquote(uri)[prefix:] for uri in uris]


def footers_of(uris: Sequence[str]) -> Footers:
    """Return no footers unless these are all Parquet files that PyArrow reaches."""
    if not uris or not (reached := reach(sorted(uris))):
        return {}
    try:
        return read_footers(*reached)
    except (InputError, FileNotFoundError):
        return {}


def read_footers(filesystem: pyarrow.fs.FileSystem, paths: Sequence[str]) -> Footers:
    def read(path: str) -> tuple[ParquetFile, pq.FileMetaData]:
        try:
            with blaming_the_store(f"read {path}"):
                info = filesystem.get_file_info(path)
                with filesystem.open_input_file(path) as stream:
                    return ParquetFile.of(info), pq.read_metadata(stream)
        except (StoreError, FileNotFoundError):
            raise
        except (OSError, pa.ArrowException) as error:
            raise not_parquet(path, one_line(error)) from None

    with ThreadPoolExecutor(_THREADS) as pool:
        return dict(pool.map(read, paths))


def not_parquet(path: str, cause: str) -> InputError:
    return InputError(
        f"{path} is not a whole Parquet file ({cause}). If it has a format that sg.read does not "
        "know by its name, open it with Spark and call sg.with_geometry."
    )


@dataclass(frozen=True)
class Agreed:
    """What all the files of a table say. `trusted` goes by geometry column.

    `boxes` has the columns that the files declare as a box, each with its cell columns, and
    `folder_types` the SQL types with which the partition columns were written.
    """

    geo_types: dict[str, GeometryType]
    trusted: dict[str, Trusted]
    boxes: dict[str, tuple[str, ...]]
    derived: set[str]
    folder_types: dict[str, str]

    @classmethod
    def of(cls, footers: Footers) -> "Agreed":
        geo_types, first = _agreed_geo_types(footers), next(iter(footers.values()))
        formats = [TableFormat.of(footer, file.path) for file, footer in footers.items()]
        ours = [each for each in formats if each]
        # A partition that was written by its own path has the same boxes and cells.
        kinds = {each and (each.box, each.cells, each.cell_lists) for each in formats}
        stored = formats[0] if len(kinds) == 1 else None
        coverings = declared_coverings(first)
        for footer in footers.values():
            theirs = declared_coverings(footer) if coverings else {}
            coverings = {
                name: paths for name, paths in coverings.items() if theirs.get(name) == paths
            }
        boxes: dict[str, tuple[str, ...]] = {
            paths[0][0]: () for name, paths in coverings.items() if geo_types[name].active
        }
        if stored and stored.box:
            boxes[stored.box] = stored.cells
        if rewritten := next((f for f, footer in footers.items() if was_rewritten(footer)), None):
            log.warning(
                "%s was rewritten by another program, so its boxes and cells go unused. Check them "
                "with sg.audit, or write the table again.",
                rewritten.path,
            )
            coverings = {}
        trusted = {
            name: Trusted(
                Covering(paths, bool(stored)),
                stored.grids(geo_types[name].crs) if stored else {},
                geo_types[name].edges if stored else 0,
            )
            for name, paths in coverings.items()
        }
        if chips := next((each.chips for each in ours if each.chips), None):
            geo_types = {
                n: replace(m, chips=chips) if m.active else m for n, m in geo_types.items()
            }
        derived = {stored.box, *stored.cells} if stored and stored.box else set()
        folder_types = {name: each.columns[name] for each in ours for name in each.partition_by}
        return cls(geo_types, trusted, boxes, derived, folder_types)

    def describe(self, field: T.StructField) -> T.StructField:
        """Return a column with the type and the metadata that the footers give it."""
        if geo_type := self.geo_types.get(field.name):
            is_own_type = field.dataType.simpleString().startswith(("geometry(", "geography("))
            kind = T.BinaryType() if is_own_type else field.dataType
            return geo_type.on(T.StructField(field.name, kind, metadata=field.metadata))
        if field.name in self.derived:
            field = as_derived(field)
        if field.name in self.boxes and (field.name in self.derived or is_box(field)):
            field = as_box(field, self.boxes[field.name])
        return field


def _agreed_geo_types(footers: Footers) -> dict[str, GeometryType]:
    found = [
        (file.path, footer.num_rows, stored_geo_types(footer, file.path))
        for file, footer in footers.items()
    ]
    by_path = {file.path: footer for file, footer in footers.items()}
    (first_path, _, geo_types), *others = sorted(found, key=lambda each: not each[1])
    geo_types, seen = dict(geo_types), _columns(by_path[first_path])
    for path, rows, theirs in others:
        own = _columns(by_path[path])
        for name in geo_types.keys() | theirs.keys():
            if name not in own and not geo_types.get(name, GeometryType()).active:
                continue
            if (
                name not in seen and name in theirs and not theirs[name].active
            ):  # an append has added it
                geo_types[name] = theirs[name]
            a, b = geo_types.get(name, GeometryType()), theirs.get(name, GeometryType())
            if not same_crs(a.crs, b.crs) or a.layout != b.layout:
                raise InputError(
                    f"the files disagree on a CRS or encoding: column {name!r} is "
                    f"{a.layout or 'WKB'} in {describe(a.crs)} in {first_path}, but "
                    f"{b.layout or 'WKB'} in {describe(b.crs)} in {path}. Read them separately, "
                    "and combine them with sg.union."
                )
            if rows:
                points = a.points if a.points == b.points else None
                if (a.edges, a.curve) != (b.edges, b.curve) and not (a.points or b.points):
                    raise InputError(
                        f"the files disagree on the kind of edge in column {name!r}: {first_path} "
                        f"and {path}. Read them separately."
                    )
                shaped = b if a.points and not b.points else a
                geo_types[name] = replace(shaped, points=points, active=a.active)
        seen |= own
    return geo_types


def _columns(footer: pq.FileMetaData) -> set[str]:
    return {
        name for column in footer.schema for name in (column.path, column.path.partition(".")[0])
    }
