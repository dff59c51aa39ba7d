"""The errors that bad input raises, and the wording they share."""

import contextlib
import difflib
import errno
import importlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

# Spark wraps what a worker raised, or what its own reader found, in a long trace.
_BAD_INPUT_IN_TRACE = re.compile(
    r"InputError: (?P<ours>.*?)(?: SQLSTATE: \w+)?$"
    r"|(?P<spark>\[(?:FAILED_READ_FILE|CAST_\w+|ARITHMETIC_OVERFLOW|DIVIDE_BY_ZERO|CANNOT_PARSE_\w+).*)",
    re.MULTILINE,
)
_STORE_ERROR_IN_TRACE = re.compile(r"StoreError: (.*?)(?: SQLSTATE: \w+)?$", re.MULTILINE)
# Neither PyArrow nor Spark has a class for a store's failures, as against a file's bad bytes.
_STORE_FAILED = re.compile(
    r"AWS Error|google::cloud::Status|Azure Error|HDFS \w+ failed|Status Code: (?:40[138]|429|5)"
    r"|\b(?:AccessDenied|AccessControl|AbfsRestOperation|Connect|Socket\w*|UnknownHost)Exception"
    r"|Permission denied"
)
_DENIED = re.compile(r"ACCESS_DENIED|PERMISSION_DENIED|\b403\b|AccessDenied|AccessControl")
_WRONG_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG)


class InputError(ValueError):
    """Something is wrong with the arguments or the data. The message says what, on one line."""


class MissingPathError(InputError, FileNotFoundError):
    """A path to read does not exist."""


class MissingColumnError(InputError):
    """A named column does not exist."""


class TableChangedError(InputError):
    """Another job changed a table while this one used it. Running again may succeed."""


class StoreError(OSError):
    """A disk or an object store was busy, full or refusing. Running again may succeed."""


class CheckFailedError(Exception):
    """A command ran, and its data failed a check. `output` is what it prints all the same."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


def suggest(given: object, choices: Iterable[str]) -> str:
    """Return the sentences that follow "no such thing": the nearest choice, then all of them."""
    choices = list(choices)
    close = difflib.get_close_matches(str(given), choices, n=1)
    guess = f"Did you mean {close[0]!r}? " if close else ""
    return f"{guess}Choose from: {', '.join(choices)}."


def require_choice(argument: str, given: object, choices: Iterable[str]) -> None:
    choices = list(choices)
    if given not in choices:
        raise InputError(f"{argument}={given!r} is not known. {suggest(given, choices)}")


def extra_module(name: str, extra: str) -> Any:
    """Import a library that is optional."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(
            f"this needs sparkgeo's extra {extra!r} ({error}). Install it: in a clone, "
            f"pip install '.[{extra}]'."
        ) from None


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())


def is_store_fault(error: BaseException) -> bool:
    """Return whether the store failed, rather than the path or the file's content being wrong."""
    if "NO_SUCH_BUCKET" in str(error):
        return False
    if number := getattr(error, "errno", None):
        return number not in _WRONG_PATH
    return bool(_STORE_FAILED.search(str(error)))


def is_denial(error: BaseException) -> bool:
    return isinstance(error, PermissionError) or bool(_DENIED.search(str(error)))


@contextlib.contextmanager
def blaming_the_store(action: str) -> Iterator[None]:
    """Turn a store's failure to do something, such as "read a.parquet", into a StoreError."""
    try:
        yield
    except OSError as error:
        if isinstance(error, StoreError) or not is_store_fault(error):
            raise
        remedy = "Check the permissions" if is_denial(error) else "Try again later"
        raise StoreError(f"the store failed to {action} ({one_line(error)}). {remedy}.") from None


def retry_message(error: BaseException) -> str | None:
    """Return the cause if the same job may succeed later, wherever it was raised."""
    if isinstance(error, StoreError | TableChangedError):
        return str(error)
    found = _STORE_ERROR_IN_TRACE.search(str(error))
    return found[1] if found else None


def bad_input_message(error: BaseException) -> str | None:
    """Return the cause if the fault is in the input, wherever it was raised."""
    if retry_message(error):
        return None
    if isinstance(error, InputError):
        return str(error)
    found = _BAD_INPUT_IN_TRACE.search(str(error))
    if not found or (found["spark"] and is_store_fault(error)):
        return None
    return found["ours"] or found["spark"]


def first_line(error: BaseException) -> str:
    """Return Spark's message without the plan or trace that follows it."""
    return str(error).strip().partition("\n")[0]
