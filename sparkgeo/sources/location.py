"""A path on any file system that PyArrow reaches."""

import re
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.fs

from sparkgeo.errors import InputError, StoreError, is_denial, is_store_fault, one_line
from sparkgeo.sources.paths import is_hidden, local_path


def shown(path: str) -> str:
    """Return a URI without the credentials and settings that it may carry."""
    if local_path(path) is not None:
        return path
    return re.sub(r"(?<=://)[^@]*:[^@]*@", "", path).partition("?")[0]


@dataclass(frozen=True)
class Location:
    filesystem: pyarrow.fs.FileSystem
    path: str
    label: str

    @classmethod
    def of(cls, path: str) -> "Location":
        if (local := local_path(path)) is not None:
            return cls(pyarrow.fs.LocalFileSystem(), str(Path(local).resolve()), path)
        try:
            filesystem, inner = pyarrow.fs.FileSystem.from_uri(re.sub("^s3[an]:", "s3:", path))
        except (OSError, pa.ArrowException) as error:
            cause = one_line(error).replace(path, shown(path))
            raise (StoreError if is_store_fault(error) else InputError)(
                f"PyArrow cannot reach {shown(path)} ({cause}). Use a mounted path, or s3://, "
                "gs://, abfs:// or hdfs:// with credentials in the environment."
            ) from None
        return cls(filesystem, inner.rstrip("/"), shown(path))

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, pyarrow.fs.LocalFileSystem)

    @property
    def is_object_store(self) -> bool:
        """Such a store has no folders, and an object appears in it whole."""
        return self.filesystem.type_name in ("s3", "gcs")

    def make_folder(self, path: str) -> None:
        # PyArrow would mark each folder up to the bucket, where the credentials may not reach.
        if not self.is_object_store:
            self.filesystem.create_dir(path)

    def __truediv__(self, name: str) -> str:
        return f"{self.path}/{name}"

    @property
    def is_file(self) -> bool:
        try:
            return bool(self.filesystem.get_file_info(self.path).is_file)
        except OSError as error:
            # Credentials for "table/*" do not cover the key "table".
            if self.is_object_store and is_denial(error):
                return False
            raise

    def entries(self, recursive: bool = True) -> dict[str, pyarrow.fs.FileInfo]:
        """Return the files and folders below, by relative path."""
        selector = pyarrow.fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        found = self.filesystem.get_file_info(selector)
        return {info.path[len(self.path) :].lstrip("/"): info for info in found}

    def visible_files(self) -> list[str]:
        names = (name for name, info in self.entries().items() if info.is_file)
        return sorted(name for name in names if not any(map(is_hidden, name.split("/"))))
