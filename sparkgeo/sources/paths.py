"""Paths as users give them: files, folders, globs and URIs."""

import glob
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlparse

TABLE = "table:"


def local_path(path: str) -> str | None:
    """Return the path on this machine, or None for a URI of another file system."""
    parts = urlparse(path)
    if parts.scheme == "file":
        return unquote(parts.path)
    return None if parts.scheme and path[len(parts.scheme) :].startswith(":/") else path


def matches(path: str) -> list[Path]:
    local = local_path(path)
    if local is None:
        return []
    if Path(local).exists():
        return [Path(local).absolute()]
    found = (Path(name).absolute() for name in sorted(glob.glob(local)))  # noqa: PTH207
    return [match for match in found if not is_hidden(match.name)]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def visible_files(path: Path) -> Iterator[Path]:
    """Yield the files at or under a path, passing over those that Spark treats as hidden."""
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        if not is_hidden(child.name):
            yield from visible_files(child)
