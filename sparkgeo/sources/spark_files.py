"""Reaching the files that only Spark can: dbfs:, wasbs:, a Connect server's own disk and the like.

Both classes have the few methods of a PyArrow file system that opening a table calls. A path is a
URI with nothing escaped.
"""

import contextlib
import errno
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileInfo, FileSelector, FileType
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkgeo.errors import InputError, TableChangedError, is_denial
from sparkgeo.sources.footers import Footers, not_parquet
from sparkgeo.sources.journal import JOURNAL
from sparkgeo.sources.row_groups import ParquetFile
from sparkgeo.spark.session import is_connect

# Spark's binaryFile source reads a file whole to give its footer, and no file of 2 GB.
_MOST_SAMPLED_BYTES = 256 << 20
_LONGEST_BINARY = (1 << 31) - 1


def literally(name: str) -> str:
    """A name such as "zones[1].parquet" is a name, not a pattern."""
    return re.sub(r"([*?\[\]{}\\])", r"\\\1", name)


def binary_files(spark: SparkSession, paths: Sequence[str]) -> DataFrame:
    """Return the `path`, `length` and `content` of each file at or below these paths."""
    reader = spark.read.format("binaryFile").option("recursiveFileLookup", "true")
    return reader.load(list(map(literally, paths)))


def spark_files(spark: SparkSession) -> "HadoopFiles | BinaryFiles":
    if is_connect(spark):
        return BinaryFiles(spark)
    from py4j.protocol import Py4JError  # absent from the Connect-only client

    try:
        return HadoopFiles(spark)
    except (AttributeError, Py4JError):  # some platforms hide the JVM
        return BinaryFiles(spark)


class _Files:
    def get_file_info(self, wanted: str | list[str] | FileSelector) -> Any:
        if isinstance(wanted, FileSelector):
            return list(map(FileInfo, self._children(wanted.base_dir)))
        return self._info(wanted) if isinstance(wanted, str) else list(map(self._info, wanted))

    def _info(self, path: str) -> FileInfo:
        raise NotImplementedError

    def _children(self, folder: str) -> list[str]:
        raise NotImplementedError


class HadoopFiles(_Files):
    """Hadoop's file systems, with the session's settings and credentials."""

    def __init__(self, spark: SparkSession) -> None:
        jvm: Any = spark._jvm
        self._conf = spark._jsparkSession.sessionState().newHadoopConf()
        self._path = jvm.org.apache.hadoop.fs.Path

    def misses(self, local: str) -> bool:
        """Return whether Spark takes this existing local path for one elsewhere, and finds none."""
        is_elsewhere = not self._conf.get("fs.defaultFS", "file:").startswith("file:")
        return is_elsewhere and self._info(local).type == FileType.NotFound

    def open_input_file(self, path: str) -> io.RawIOBase:
        return _HadoopFile(self._call("open", path), self._info(path).size)

    open_input_stream = open_input_file

    def _call(self, method: str, path: str) -> Any:
        with _as_os_errors():
            named = self._path(path)
            return getattr(named.getFileSystem(self._conf), method)(named)

    def _info(self, path: str) -> FileInfo:
        try:
            status = self._call("getFileStatus", path)
        except FileNotFoundError:
            return FileInfo(path, FileType.NotFound)
        kind = FileType.Directory if status.isDirectory() else FileType.File
        return FileInfo(path, kind, size=status.getLen())

    def _children(self, folder: str) -> list[str]:
        return [status.getPath().toString() for status in self._call("listStatus", folder)]


class _HadoopFile(io.RawIOBase):
    def __init__(self, stream: Any, size: int) -> None:
        self._stream, self._size, self._at = stream, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        with _as_os_errors():
            self._stream.seek(self._at)
            data = bytes(self._stream.readNBytes(self._size - self._at if size < 0 else size))
        self._at += len(data)
        return data

    def close(self) -> None:
        if not self.closed:
            self._stream.close()
        super().close()


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    from py4j.protocol import Py4JJavaError

    try:
        yield
    except Py4JJavaError as error:
        cause = error.java_exception.toString()
        if re.search("FileNotFoundException|NotInMountpointException", cause):
            raise FileNotFoundError(cause) from None
        raise OSError(errno.EIO, cause) from None


class BinaryFiles(_Files):
    """Spark's binaryFile source, which needs no JVM here but passes over hidden files."""

    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark

    def footers(self, paths: Sequence[str]) -> Footers:
        """Return the footers of the smallest files, which in a small table are all of them."""
        sizes = binary_files(self._spark, paths).select("length", "path").collect()
        chosen, total = list[str](), 0
        for size, path in sorted(sizes):
            total += size
            if chosen and total > _MOST_SAMPLED_BYTES:
                break
            chosen.append(path)
        if min(sizes)[0] > _LONGEST_BINARY:
            raise InputError(
                f"the CRS of {chosen[0]} cannot be read from here, as the file is over 2 GB. Open "
                "it with spark.read and call sg.with_geometry with crs=."
            )
        # A file ends with its footer, that footer's length in four bytes, and "PAR1".
        length = " + ".join(
            f"bigint(conv(hex(substring(content, {at - 8}, 1)), 16, 10)) * {256**at}"
            for at in range(4)
        )
        tail = F.expr(f"substring(content, -int(least({length} + 8, length)))")
        spelled = {_without_slashes(path): path for path in paths}
        found = {}
        for path, size, data in sorted(
            binary_files(self._spark, chosen).select("path", "length", tail).collect()
        ):
            try:
                footer = pq.read_metadata(pa.BufferReader(bytes(data)))
            except (OSError, pa.ArrowException) as error:
                raise not_parquet(path, str(error).strip()) from None
            found[ParquetFile(spelled[_without_slashes(path)], size, None)] = footer
        return found

    def open_input_stream(self, path: str) -> io.RawIOBase:
        raise TableChangedError(
            f"{path} shows that a write is under way or was interrupted, and Spark Connect cannot "
            "read which files count. Try again once a write to the table has finished."
        )

    def _info(self, path: str) -> FileInfo:
        try:
            binary_files(self._spark, [path]).inputFiles()
        except AnalysisException:
            return FileInfo(path, FileType.NotFound)
        except Exception as error:
            if is_denial(error):
                raise PermissionError(path) from None
            raise
        return FileInfo(path, FileType.File if path.endswith(JOURNAL) else FileType.Directory)

    def _children(self, folder: str) -> list[str]:
        return list(map(unquote, binary_files(self._spark, [folder]).inputFiles()))


def _without_slashes(uri: str) -> str:
    """Spark spells one file both file:/a and file:///a."""
    return re.sub(":/+", ":/", uri, count=1)
