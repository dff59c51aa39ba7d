"""Which reader a path is for."""

from pathlib import Path, PurePosixPath

from sparkgeo.errors import InputError
from sparkgeo.sources.location import shown
from sparkgeo.sources.paths import local_path, matches, visible_files

JSON_SUFFIXES = (".geojson", ".geojsonl", ".geojsons", ".ndjson", ".jsonl")
VECTOR_TIERS = (
    (".shp", ".gpkg", ".fgb", *JSON_SUFFIXES),
    (".gdb", ".kml", ".kmz", ".gpx", ".gml", ".mif", ".dxf", ".topojson", ".sqlite", ".shz"),
)
# A folder is read as the first of these that it holds. The last may be its notes or its archive.
_TIERS = (
    ("vector", VECTOR_TIERS[0]),
    ("csv", (".csv", ".tsv")),
    ("vector", VECTOR_TIERS[1]),
    ("vector", (".zip", ".json")),
    ("csv", (".txt", ".psv", ".tab")),
)


def suffix_of(name: str) -> str:
    return PurePosixPath(name.lower().removesuffix(".gz")).suffix


def _starts_with(file: Path, start: bytes) -> bool:
    try:
        with file.open("rb") as stream:
            return stream.read(len(start)).lower() == start
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error}") from None


def _kind(file: Path) -> str:
    """Return the suffix, but for MapInfo's .tab, which shares its own with tab-separated text."""
    suffix = suffix_of(file.name)
    return ".mif" if suffix == ".tab" and _starts_with(file, b"!table") else suffix


def find_format(path: str) -> tuple[str, list[Path]]:
    """Return "vector" or "csv" with the files, or else "parquet"."""
    if local_path(path) is None:
        if any(suffix_of(shown(path)) in suffixes for _, suffixes in _TIERS):
            raise InputError(
                f"only Parquet is read from {shown(path)}. Give a local or mounted path, or read "
                "it with Spark and call sg.with_geometry."
            )
        return "parquet", []
    found = matches(path)
    files = [file for match in found for file in visible_files(match)]
    if any(file.suffix in (".parquet", ".parq") for file in files):
        return "parquet", []
    # A File Geodatabase is a folder.
    files = list(
        dict.fromkeys(f.parent if suffix_of(f.parent.name) == ".gdb" else f for f in files)
    )
    for name, suffixes in _TIERS:
        if chosen := [file for file in files if _kind(file) in suffixes]:
            if deeper := [f for f in chosen if f not in found and f.parent not in found]:
                raise InputError(
                    f"{deeper[0]} is in a subfolder of {path}. Use a glob such as 'folder/*/*'."
                )
            return name, chosen
    # GDAL may know any other file that is asked for by name.
    if files and files == found and not any(_starts_with(file, b"par1") for file in files):
        return "vector", files
    return "parquet", []
