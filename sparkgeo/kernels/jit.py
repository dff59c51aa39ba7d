"""How kernels are compiled and where their machine code is kept."""

import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from sparkgeo.kernels.subscripts import ForwardSubscripts

Function = TypeVar("Function", bound=Callable[..., Any])

# Without the Numba runtime a kernel cannot allocate, and so counts no references as it passes
# arrays to helpers. No fastmath: orientation signs depend on IEEE rounding.
_OPTIONS = {
    "nogil": True,
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "pipeline_class": ForwardSubscripts,
}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls.

    Callers allocate. Nothing checks bounds, and no subscript may be negative.
    """
    users_locators = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{SourceDigestLocator.__name__}"
    try:
        return cast(Function, numba.njit(cache=_cache_folder() is not None, **_OPTIONS)(function))
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = users_locators


def helper(function: Function) -> Function:
    """Compile a function that only kernels call, into its callers."""
    compiler = numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)
    return cast(Function, compiler(function))


@functools.cache
def _cache_folder() -> Path | None:
    """Return a private, writable folder named after the source of all kernels.

    Numba's own choice fails for wheels and read-only installs, and keeps stale code when a
    helper in another file changes.
    """
    digest = hashlib.sha256(f"{numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    for file in sorted(resources.files(__package__).iterdir(), key=lambda file: file.name):
        if file.name.endswith(".py"):
            digest.update(file.read_bytes())
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    for root in filter(None, [numba.config.CACHE_DIR, user_cache, tempfile.gettempdir()]):
        private = Path(root, f"sparkgeo-{os.getuid()}")
        try:
            private.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Cached code is executed, so a folder that someone else made cannot be trusted.
            if private.lstat().st_uid == os.getuid() and os.access(private, os.W_OK):
                return private / digest.hexdigest()[:16]
        except OSError:
            continue
    return None


class SourceDigestLocator:
    """Numba's cache locator protocol, pointing at `_cache_folder`."""

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "SourceDigestLocator":
        return cls()

    def get_cache_path(self) -> str:
        return str(_cache_folder())

    def ensure_cache_path(self) -> None:
        Path(self.get_cache_path()).mkdir(parents=True, exist_ok=True)

    def get_source_stamp(self) -> int:
        return 0

    def get_disambiguator(self) -> str:
        return "0"
