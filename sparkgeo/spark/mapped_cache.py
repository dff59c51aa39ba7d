"""A bounded folder of pickles whose arrays processes map, and so share."""

import contextlib
import fcntl
import mmap
import os
import pickle
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

_ALIGNMENT, _NO_BYTES = 64, memoryview(b"")
# The files last used are kept up to this size, and so many of them whatever their size.
KEPT_BYTES, KEPT_FILES = 64 << 20, 4


class Packed:
    """A value as its arrays, each aligned and not yet copied, and then a pickle of the rest.

    Arrays that are in `beside` too are left out, and must be unpacked beside that one's bytes.
    """

    def __init__(self, value: object, beside: "Packed | None" = None) -> None:
        buffers: list[pickle.PickleBuffer] = []
        skeleton = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        self._pieces: list[memoryview | bytes] = []
        self._placed: dict[tuple[int, int], slice] = {}
        elsewhere = beside._placed if beside else {}
        spans, size = [], 0
        for view in (buffer.raw() for buffer in buffers):
            # An index and its table share the WKB, which is stored once.
            identity = np.frombuffer(view, np.uint8).ctypes.data, len(view)
            if identity not in elsewhere and identity not in self._placed:
                self._placed[identity] = slice(size, size + len(view))
                self._pieces += [view, padding := bytes(-len(view) % _ALIGNMENT)]
                size += len(view) + len(padding)
            spans.append((identity in elsewhere, elsewhere.get(identity) or self._placed[identity]))
        self._pieces += [pickle.dumps((skeleton, spans)), size.to_bytes(8, "big")]
        self.size = sum(map(len, self._pieces))

    def write(self, file: IO[bytes]) -> None:
        file.writelines(self._pieces)


def unpack(memory: memoryview, beside: memoryview = _NO_BYTES) -> Any:
    skeleton, spans = pickle.loads(memory[int.from_bytes(memory[-8:], "big") : -8])
    buffers = [(beside if is_elsewhere else memory)[span] for is_elsewhere, span in spans]
    return pickle.loads(skeleton, buffers=buffers)


def mapped(file: IO[bytes]) -> memoryview:
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))


@dataclass(frozen=True)
class MappedCache:
    """Any file, or the folder itself, may vanish at any time."""

    folder: Path

    def get(self, name: str, build: Callable[[], object], beside: memoryview = _NO_BYTES) -> Any:
        """Return the value. If it is missing, one process builds it while the others wait."""
        with contextlib.suppress(FileNotFoundError):
            return self._mapped(name, beside)
        with self._locked():
            if not (self.folder / name).exists():
                self._store(name, Packed(build()))
            return self._mapped(name, beside)

    def put(self, name: str, packed: Packed) -> None:
        """Return while the file is being written. Whoever needs it waits, or builds it anew."""

        def store() -> None:
            with lock, contextlib.suppress(OSError):
                self._store(name, packed)

        lock = contextlib.ExitStack()
        lock.enter_context(self._locked())
        threading.Thread(target=store).start()

    def _mapped(self, name: str, beside: memoryview) -> Any:
        with (self.folder / name).open("rb") as file:
            # The map holds this lock for as long as it lives, which marks the file as in use.
            fcntl.flock(file, fcntl.LOCK_SH)
            os.utime(file.fileno())
            return unpack(mapped(file), beside)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        with (self.folder / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # a forked child may have the file open too

    def _store(self, name: str, packed: Packed) -> None:
        self._make_room(packed.size)
        draft = self.folder / ".draft"
        try:
            with draft.open("wb") as file:
                packed.write(file)
            draft.rename(self.folder / name)
        finally:
            draft.unlink(missing_ok=True)

    def _make_room(self, size: int) -> None:
        """Files in use stay, or a task that needs many would rebuild each of them every time."""
        files = {path: path.stat() for path in self.folder.glob("[!.]*")}
        newest_first = sorted(files, key=lambda path: -files[path].st_mtime_ns)
        for newer, path in enumerate(newest_first, 1):
            size += files[path].st_size
            if newer >= KEPT_FILES and size > KEPT_BYTES:
                with contextlib.suppress(BlockingIOError, FileNotFoundError), path.open() as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
