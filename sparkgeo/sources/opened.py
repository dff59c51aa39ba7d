"""What opening a path gives."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from pyspark.sql import DataFrame

from sparkgeo.sources.base import Source, Trusted


class Opened(NamedTuple):
    """`source` is how Python can get the rows too. The rest goes by column name.

    `incomplete` and `not_numbers` say why a column cannot serve as geometry, or as coordinates.
    """

    df: DataFrame
    source: Source | None
    trusted: Mapping[str, Trusted] = MappingProxyType({})
    incomplete: Mapping[str, str] = MappingProxyType({})
    not_numbers: Mapping[str, str] = MappingProxyType({})
