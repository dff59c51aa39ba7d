"""Loops over lists of matched pairs."""

import numpy as np

from sparkgeo.arrays import Bytes, Flags, Floats, Integers, frozen
from sparkgeo.kernels.intrinsics import prefetch
from sparkgeo.kernels.jit import helper, kernel

_GOLDEN = -0x61C8864680B583EB


@kernel
def group_pairs(keys: Integers, values: Integers, offsets: Integers, grouped: Integers) -> None:
    """Counting sort: key k's values end up from `offsets[k]`, which must start as zeros.

    `offsets` is two longer than there are keys; its last place is scratch.
    """
    for key in keys:
        offsets[key + 2] += 1
    for key in range(2, len(offsets)):
        offsets[key] += offsets[key - 1]
    for pair in range(len(keys)):
        grouped[offsets[keys[pair] + 1]] = values[pair]
        offsets[keys[pair] + 1] += 1


@kernel
def count_by_group(groups: Integers, counts: Integers) -> None:
    for group in groups:
        counts[group] += 1


@kernel
def sum_by_group(
    groups: Integers, rows: Integers, values: Floats, counts: Integers, sums: Floats
) -> None:
    for pair in range(len(groups)):
        counts[groups[pair]] += 1
        sums[groups[pair]] += values[rows[pair]]


@kernel
def sum_halves_by_group(groups: Integers, values: Integers, high: Integers, low: Integers) -> None:
    for row in range(len(groups)):
        high[groups[row]] += values[row] >> 32
        low[groups[row]] += values[row] & 0xFFFFFFFF


def number_keys(keys: Integers) -> Integers:
    """Number the distinct rows of 64-bit words, as they first appear."""
    codes, slots = np.empty(len(keys), np.int64), np.full(2 << len(keys).bit_length(), -1, np.int32)
    _number_keys(frozen(keys), slots, codes)
    return codes


@kernel
def _number_keys(keys: Integers, slots: Integers, codes: Integers) -> None:
    """`slots` is a hash table of rows."""
    count, mask = 0, len(slots) - 1
    for row in range(len(keys)):
        mixed = 0
        for word in range(keys.shape[1]):
            mixed = (mixed ^ keys[row, word] ^ keys[row, word] >> 32) * _GOLDEN
            mixed = (mixed ^ mixed >> 32) * _GOLDEN
        codes[row] = mixed >> 31 & mask
    for row in range(len(keys)):
        prefetch(slots, codes[min(row + 16, len(keys) - 1)])
        at = codes[row]
        while slots[at] >= 0 and not _are_equal(keys, slots[at], row):
            at = (at + 1) & mask
        if slots[at] < 0:
            slots[at], codes[row] = row, count
            count += 1
        else:
            codes[row] = codes[slots[at]]


@helper
def _are_equal(keys: Integers, i: int, j: int) -> bool:
    equal = True
    for word in range(keys.shape[1]):
        equal &= keys[i, word] == keys[j, word]
    return equal


@kernel
def mix_bytes(offsets: Integers, data: Bytes, hashes: Integers) -> None:
    """Stir each row's bytes into its hash, as FNV-1a does."""
    for row in range(len(hashes)):
        mixed = hashes[row]
        for at in range(offsets[row], offsets[row + 1]):
            mixed = (mixed ^ data[at]) * 0x100000001B3
        hashes[row] = mixed


@kernel
def mark_owned(
    a_offsets: Integers,
    a_partitions: Integers,
    a_rows: Integers,
    b_offsets: Integers,
    b_partitions: Integers,
    b_rows: Integers,
    here: int,
    owned: Flags,
) -> None:
    """Mark the pairs whose sorted lists of partitions have none in common before `here`."""
    for pair in range(len(owned)):
        i, a_stop = a_offsets[a_rows[pair]], a_offsets[a_rows[pair] + 1]
        j, b_stop = b_offsets[b_rows[pair]], b_offsets[b_rows[pair] + 1]
        while i < a_stop and j < b_stop and a_partitions[i] != b_partitions[j]:
            if a_partitions[i] < b_partitions[j]:
                i += 1
            else:
                j += 1
        owned[pair] = i == a_stop or j == b_stop or a_partitions[i] == here
