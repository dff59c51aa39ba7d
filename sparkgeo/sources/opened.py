"""What opening a path gives."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from pyspark.sql import DataFrame

from sparkgeo.execution.trust import Trusted
from sparkgeo.sources.base import Pipeline, Storage


class Opened(NamedTuple):
    """`storage` is how Python can get the rows too. The rest goes by column name.

    `incomplete` and `not_numbers` say why a column cannot serve as geometry, or as coordinates.
    """

    df: DataFrame
    storage: Storage | Pipeline | None
    trusted: Mapping[str, Trusted] = MappingProxyType({})
    incomplete: Mapping[str, str] = MappingProxyType({})
    not_numbers: Mapping[str, str] = MappingProxyType({})
