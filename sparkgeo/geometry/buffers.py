"""The one place that reads and assembles Arrow buffers by position."""

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Bytes, Flags, Floats, Integers, frozen


def present(array: pa.Array) -> Flags:
    if not array.null_count:
        return np.ones(len(array), bool)
    return np.array(array.is_valid().to_numpy(zero_copy_only=False))


def floats(array: pa.Array) -> Floats:
    """Return any numeric array as doubles, with NaN for null."""
    return frozen(array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def low_words(decimals: pa.Array) -> Integers:
    """Return the digits of decimals that have at most 18, as whole numbers."""
    words = np.frombuffer(decimals.buffers()[1] or b"", np.int64)
    return words[2 * decimals.offset :: 2][: len(decimals)]


def binary_parts(array: pa.Array) -> tuple[Integers, Bytes]:
    """Return a binary or string array's offsets, and the bytes that they point into."""
    array = array.cast(pa.binary())
    _, offsets, data = array.buffers()
    if not len(array):
        return frozen(np.zeros(1, np.int32)), frozen(np.empty(0, np.uint8))
    return (
        frozen(np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset)),
        frozen(np.frombuffer(data or b"", np.uint8)),
    )


def binary_array(offsets: Integers, data: Bytes | bytes, valid: Flags | None = None) -> pa.Array:
    validity = None if valid is None else pa.array(valid).buffers()[1]
    buffers = [validity, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def from_records(records: np.ndarray, valid: Flags | None = None) -> pa.Array:
    """Return each packed record as one binary value."""
    offsets = np.arange(len(records) + 1) * records.itemsize
    return binary_array(offsets, records.view(np.uint8), valid)


def row_sizes(array: pa.Array) -> Integers:
    """Return about how many bytes each row occupies."""
    kind = array.type
    if pa.types.is_struct(kind):
        children = (row_sizes(array.field(i)) for i in range(kind.num_fields))
        return sum(children, np.ones(len(array), np.int64))
    if len(array) and isinstance(array, pa.ListArray | pa.LargeListArray):
        before = np.concatenate([[0], np.cumsum(row_sizes(array.values))])
        return np.asarray(4 + np.diff(before[array.offsets.to_numpy()]))
    if kind in (pa.binary(), pa.string(), pa.large_binary(), pa.large_string()):
        return np.add(np.diff(binary_parts(array)[0]), 4, dtype=np.int64)
    return np.full(len(array), 8)


def one_array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
