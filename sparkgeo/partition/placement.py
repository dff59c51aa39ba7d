"""Shuffle keys that put each planned partition in a task of its own.

Hashing the partition numbers themselves would double some tasks up and leave others empty.
"""

import numpy as np
from numpy.typing import NDArray

from sparkgeo.arrays import Integers

Words = NDArray[np.uint32]


def spark_hash(values: Integers) -> Integers:
    """Return Spark's `hash` of 32-bit integers: Murmur3 with the seed 42."""

    def rotate(words: Words, bits: int) -> Words:
        return (words << np.uint32(bits)) | (words >> np.uint32(32 - bits))

    mixed = rotate(values.astype(np.uint32) * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)
    state = rotate(mixed ^ np.uint32(42), 13) * np.uint32(5) + np.uint32(0xE6546B64)
    state ^= np.uint32(4)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ (state >> np.uint32(shift))) * np.uint32(factor)
    return state.view(np.int32)


def placement_keys(partitions: int) -> Integers:
    """Return, for each partition, an integer that Spark's shuffle sends to it."""
    # So many tries miss a partition with a chance of e**-40, and a miss would cost only balance.
    tries = np.arange(40 * partitions, dtype=np.int32)
    keys = np.zeros(partitions, np.int32)
    keys[spark_hash(tries) % partitions] = tries
    return keys
