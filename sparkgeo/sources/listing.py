"""Which Parquet files a path names, as of one moment."""

import glob
import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

import pyarrow.fs
from pyspark.sql import SparkSession

from sparkgeo.errors import InputError, MissingPathError, is_store_fault, one_line
from sparkgeo.sources.footers import reach
from sparkgeo.sources.journal import committed
from sparkgeo.sources.location import Location, shown
from sparkgeo.sources.paths import is_hidden, local_path, matches, visible_files
from sparkgeo.sources.spark_files import literally, spark_files
from sparkgeo.spark.session import runs_here

_WILD = re.compile(r"[^/]*(?<!\\)[*?\[{].*")
_NO_HADOOP_JAR = re.compile(r"No FileSystem for scheme|FileSystem not found")


@dataclass(frozen=True)
class Listing:
    """`files` are the committed ones, as `filesystem` spells them. `root` is the folder or file
    that the path names, or the folder in which its wildcards begin.

    Spark opens the path as `pattern`, and a file by putting `prefix` before it. It has no pattern
    if it cannot reach the files.
    """

    filesystem: pyarrow.fs.FileSystem
    root: str
    files: list[str]
    is_glob: bool
    pattern: str | None = None
    prefix: str = ""

    @property
    def names(self) -> list[str]:
        """The files' paths below the root."""
        return [file.removeprefix(self.root) for file in self.files]


def list_files(spark: SparkSession, path: str) -> Listing:
    local = local_path(path)
    if local is None and "=" in path.partition("?")[2].partition("/")[0]:
        listing = arrow_listing(Location.of(path))  # the URI carries PyArrow's settings
    elif local is not None and runs_here(spark) and matches(path):
        listing = _local_listing(path, local)
    else:
        listing = _spark_listing(spark, path)
    if not listing.files:
        raise MissingPathError(f"{shown(path)} holds only an unfinished write. Write it again.")
    return listing


def missing(path: str) -> MissingPathError:
    return MissingPathError(f"no such file or folder: {path}. Check the path.")


def _fixed_part(pattern: str) -> str:
    wild = _WILD.search(pattern)
    return pattern[: wild.start() if wild else None].rstrip("/")


def _committed(
    filesystem: pyarrow.fs.FileSystem, relist: Callable[[], Collection[str]], label: str
) -> list[str]:
    if not (files := relist()):
        raise InputError(f"{label} holds no data files. Check the path.")
    return committed(filesystem, files, relist)


def _local_listing(path: str, local: str) -> Listing:
    """Python lists a local folder faster than Spark does."""
    filesystem, is_glob = pyarrow.fs.LocalFileSystem(), not Path(local).exists()
    fixed = _fixed_part(local) if is_glob else local
    # Links are followed, so that a write knows the files as its own. A link to a file is a name.
    root = Path(fixed).resolve() if Path(fixed).is_dir() else Path(os.path.abspath(fixed))  # noqa: PTH100
    rest = f"/{local.removeprefix(fixed).lstrip('/')}" if is_glob else ""

    def relist() -> list[str]:
        found = matches(glob.escape(str(root)) + rest) if is_glob else [root]
        files = (file for match in found for file in visible_files(match))
        # Spark passes over empty files, which some tools leave as markers.
        return [str(file) for file in files if file == root or file.stat().st_size]

    pattern = f"file:{literally(str(root))}{rest}"
    return Listing(
        filesystem, str(root), _committed(filesystem, relist, path), is_glob, pattern, "file:"
    )


def spark_lists(spark: SparkSession, pattern: str) -> list[str]:
    """Return every file at or below a pattern. Given a schema, Spark runs no job for that."""
    reader = spark.read.option("recursiveFileLookup", "true").schema("unread int")
    return sorted(reader.parquet(pattern).inputFiles())


def _spark_listing(spark: SparkSession, path: str) -> Listing:
    local = local_path(path)
    pattern = literally(path) if local is not None and Path(local).exists() else path
    try:
        uris = spark_lists(spark, pattern)
    except Exception as error:
        if _NO_HADOOP_JAR.search(str(error)):
            return arrow_listing(Location.of(path))
        if "PATH_NOT_FOUND" in str(error):
            raise missing(path) from None
        raise
    if not uris:
        raise InputError(f"{path} holds no data files. Check the path.")
    if local and runs_here(spark) and uris[0].startswith("file:") and "{" not in path:
        raise missing(path)  # the JVM has a working folder of its own
    filesystem, files = reach(uris) or (spark_files(spark), list(map(unquote, uris)))
    cut = len(unquote(uris[0])) - len(files[0])
    root, is_glob = _root_of(pattern, files), bool(_WILD.search(pattern))

    def visible(found: list[str]) -> list[str]:
        """Spark lists a hidden folder that a wildcard matches."""
        return [f for f in found if not any(map(is_hidden, f.removeprefix(root).split("/")))]

    def relist() -> list[str]:
        return visible([unquote(uri)[cut:] for uri in spark_lists(spark, pattern)])

    files = committed(filesystem, visible(files), relist)
    return Listing(filesystem, root, files, is_glob, pattern, unquote(uris[0])[:cut])


def _root_of(pattern: str, files: list[str]) -> str:
    """Find the pattern's fixed part in its files' full paths, as it may be a relative one."""
    fixed = re.sub(r"\\(.)", r"\1", _fixed_part(pattern))
    names = [name for name in fixed.rpartition(":/")[2].split("/") if name.strip(".")]
    shared = "/".join(["", *_shared_start(files), ""])
    for start in range(len(names)):
        tail = "/".join(["", *names[start:], ""])
        if (at := shared.rfind(tail)) >= 0:
            return shared[1 : at + len(tail) - 1]
    return re.sub("(/[^/]*=[^/]*)*/[^/]*$", "", shared[1:-1] if len(files) == 1 else shared[1:])


def _shared_start(files: list[str]) -> Iterator[str]:
    for names in zip(*(file.split("/") for file in files), strict=False):
        if len(set(names)) > 1:
            return
        yield names[0]


def arrow_listing(location: Location) -> Listing:
    """List a file, folder or glob that Spark cannot."""
    filesystem, root, parts = location.filesystem, location.path, list[str]()

    def relist() -> list[str]:
        names = replace(location, path=root).visible_files()
        wanted = (
            n
            for n in names
            if n.count("/") + 1 >= len(parts) and all(map(_fits, n.split("/"), parts))
        )
        return [f"{root}/{name}" for name in wanted]

    try:
        if location.is_file:
            return Listing(filesystem, root, [root], is_glob=False)
        if not (files := relist()) and (wild := _WILD.search(root)):
            root, parts = _fixed_part(root), wild[0].split("/")
            files = relist()
    except OSError as error:
        if is_store_fault(error):
            raise
        raise InputError(f"cannot list {location.label}: {one_line(error)}") from None
    if not files:
        filesystem.get_file_info(location.path)  # raises if it is a file that may not be read
        raise missing(location.label)
    return Listing(filesystem, root, committed(filesystem, files, relist), bool(parts))


def _fits(name: str, pattern: str) -> bool:
    if choice := re.search(r"\{([^{}]*)\}", pattern):
        before, after = pattern[: choice.start()], pattern[choice.end() :]
        return any(_fits(name, before + each + after) for each in choice[1].split(","))
    return fnmatchcase(name, pattern)
