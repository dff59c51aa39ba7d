"""Sharing a kernel's rows among threads, which the driver has to spare while no task runs."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

# Fewer do not repay starting a thread.
_ROWS_PER_THREAD = 20_000


def in_parts(work: Callable[[slice], object], rows: int, threads: int, size: int = 1) -> None:
    """Call `work` on even runs of the rows, at the same time. A row has about `size` vertices."""
    count = max(min(threads, rows * size // _ROWS_PER_THREAD), 1)
    parts = [slice(*ends) for ends in pairwise(rows * n // count for n in range(count + 1))]
    if count == 1:
        work(parts[0])
    else:
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(work, parts))
