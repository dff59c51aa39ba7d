"""What GDAL is asked to open: a file, a folder or a member of a zip, and nothing beyond it."""

import gzip
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from sparkgeo.errors import InputError, require_choice
from sparkgeo.sources.formats import VECTOR_TIERS, suffix_of

# GDAL picks a driver by a file's first bytes, whatever its name. These drivers open the files or
# addresses that the file gives: VRT, GDALG, WFS, PDS labels, MapInfo views and seamless tables.
_POINTS_ELSEWHERE = re.compile(
    rb"(?im)<OGRVRTDataSource|gdal_streamed_alg|<OGRWFSDataSource|<(\w+:)?WFS_Capabilities|"
    rb"PDS_VERSION_ID|pds\.nasa\.gov/pds4|\A!table(?s:.*)(^\s*open table|\\IsSeamless)"
)
_HEAD_BYTES = 2 << 20
# GML would fetch schemas, and leave a .gfs file beside the data. "@" keeps other drivers quiet.
OFFLINE = {"@DOWNLOAD_SCHEMA": "NO", "@REGISTRY": "/vsimem/none", "@WRITE_GFS": "NO"}


@dataclass(frozen=True)
class Dataset:
    file: Path
    member: str | None = None

    def __str__(self) -> str:
        return str(self.file / (self.member or ""))

    @property
    def path(self) -> Any:
        """Return a Path, or a zipfile.Path."""
        return zipfile.Path(self.file, self.member) if self.member else self.file

    @property
    def suffix(self) -> str:
        return suffix_of(str(self))

    @property
    def is_gzipped(self) -> bool:
        return str(self).lower().endswith(".gz")

    @property
    def address(self) -> str:
        plain = f"/vsizip/{{{self.file}}}/{self.member.rstrip('/')}" if self.member else self.file
        return f"/vsigzip/{plain}" if self.is_gzipped else str(plain)

    def open(self) -> Any:
        if self.is_gzipped:
            return gzip.open(self.path.open("rb") if self.member else self.file)
        return self.path.open("rb")

    def parts(self) -> list[Any]:
        """Return the files of a folder, or else the file with those that share its stem."""
        if (path := self.path).is_dir():
            return [part for part in path.iterdir() if part.is_file()]
        # A path in a zip has no stem or suffix before Python 3.11.
        stem, files = (
            PurePosixPath(path.name).stem,
            (p for p in path.parent.iterdir() if p.is_file()),
        )
        return [part for part in files if PurePosixPath(part.name).stem == stem]

    def head(self) -> bytes:
        """Return the text that GDAL looks at, having made sure that it leads nowhere else."""
        if "!" in str(self.file) and not self.address.startswith("/vsi"):
            raise InputError(f"{self} cannot be opened with a '!' in its path. Rename it.")
        if self.path.is_dir():
            return b""
        with self.open() as stream:
            head: bytes = stream.read(_HEAD_BYTES).partition(b"\0")[0]
        if _POINTS_ELSEWHERE.search(head) or self.suffix == ".moaw":
            raise only_points_elsewhere(self)
        return head.removeprefix(b"\xef\xbb\xbf").lstrip()


def only_points_elsewhere(dataset: Dataset) -> InputError:
    return InputError(
        f"{dataset} only points at other files or addresses, which sg.read does not follow. Give "
        "the path of the data itself."
    )


def size_of(part: Any) -> int:
    size = part.stat().st_size if isinstance(part, Path) else part.root.getinfo(part.at).file_size
    return int(size)


def find_dataset(file: Path, layer: str | None) -> tuple[Dataset, str | None]:
    """Return the dataset, and the layer that is still to be chosen within it."""
    if file.suffix.lower() not in (".zip", ".shz"):
        return Dataset(file), layer
    with zipfile.ZipFile(file) as archive:
        names = [name for name in archive.namelist() if "__MACOSX" not in name]
    names = list(dict.fromkeys(re.sub(r"(?i)(?<=\.gdb/).*", "", name) for name in names))
    for suffixes in (".shp",), *VECTOR_TIERS, (".json", ".tab"):
        if members := [name for name in names if suffix_of(name) in suffixes]:
            break
    else:
        raise InputError(f"{file} holds no Shapefile or other GIS layer. Unzip it, and read that.")
    stems = [PurePosixPath(name).stem for name in members]
    found = dict(zip(stems if len(set(stems)) == len(stems) else members, members, strict=True))
    if len(found) == 1:
        return Dataset(file, members[0]), layer
    if layer is None:
        raise InputError(
            f"{file} holds {len(found)} layers ({', '.join(found)}). Choose one with layer=."
        )
    require_choice("layer", layer, found)
    return Dataset(file, found[layer]), None
