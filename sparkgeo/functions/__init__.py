"""`ST_` and `h3_` functions for DataFrames. docs/functions.md lists them."""

from collections.abc import Callable

from pyspark.sql import Column

from sparkgeo.functions.columns import column_function
from sparkgeo.functions.table import FUNCTIONS, no_such_function

__all__ = [function.name for function in FUNCTIONS.values() if function.is_public]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Callable[..., Column]:
    """As in SQL, case does not matter."""
    if name.lower() not in FUNCTIONS:
        raise AttributeError(no_such_function(name))
    return column_function(FUNCTIONS[name.lower()])
