"""Partition values as folder names, spelled as Spark and Hive spell them."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Integers
from sparkgeo.errors import InputError

_NULL = "__HIVE_DEFAULT_PARTITION__"
_RESERVED = re.compile(r"""[\x00-\x1f\x7f"#%'*/:=?\\{\[\]^]""")
_LONGEST_NAME = 255


def folders_of(batch: pa.RecordBatch, columns: Mapping[str, str]) -> tuple[Integers, list[str]]:
    """Return each row's place in a list of folders. `columns` maps batch names to the user's."""
    codes, folders = np.zeros(len(batch), np.int64), [""]
    for column, name in columns.items():
        encoded = batch[column].dictionary_encode("encode")
        parts = [_folder(name, v) for v in encoded.dictionary.cast(pa.string()).to_pylist()]
        combined = codes * len(parts) + encoded.indices.to_numpy()
        both = pa.array(combined).dictionary_encode()
        codes = both.indices.to_numpy().astype(np.int64)
        pairs = (divmod(code, len(parts)) for code in both.dictionary.to_pylist())
        folders = [f"{folders[outer]}{parts[inner]}/" for outer, inner in pairs]
    return codes, folders


def _folder(name: str, value: str | None) -> str:
    text = _NULL if value is None else _RESERVED.sub(lambda c: f"%{ord(c[0]):02X}", value)
    # Spark takes a name with this ending for a copy in progress.
    is_reserved = value in ("", _NULL) or text.endswith("._COPYING_")
    if is_reserved or len(f"{name}={text}".encode()) > _LONGEST_NAME:
        raise InputError(
            f"partition column {name!r} holds {text[:40]!r}, which cannot name a folder: it is "
            "empty, reserved or too long. Replace the value, or partition by another column."
        )
    return f"{name}={text}"


def folder_values(path: str, encoding: str = "utf-8") -> dict[str, str | None]:
    """Return the values that the folders above a file give it."""
    parts = (part.split("=", 1) for part in path.split("/")[:-1] if "=" in part)
    return {
        unquote(name, encoding): None if text == _NULL else unquote(text, encoding)
        for name, text in parts
    }
