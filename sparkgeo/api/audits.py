"""`sg.audit`: check a table's boxes, statistics and cells against its geometry."""

import os
from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema

from sparkgeo.api.geometry import covering_of
from sparkgeo.api.reading import read
from sparkgeo.errors import MissingPathError
from sparkgeo.grids.choice import grid_of_column
from sparkgeo.operators.audit import AUDIT_COUNTS, AuditRows
from sparkgeo.plan.audit import Audit, read_share
from sparkgeo.plan.side import Side
from sparkgeo.planner.sides import side_of
from sparkgeo.schema.derived import BOX_SIDES, holds_cells, is_box, is_derived
from sparkgeo.sources.base import Covering
from sparkgeo.sources.footers import Footers, footers_of
from sparkgeo.sources.geo_metadata import declared_coverings
from sparkgeo.sources.parquet_scan import ParquetScan
from sparkgeo.sources.paths import TABLE
from sparkgeo.sources.statistics import group_boxes, leaf_chunks
from sparkgeo.stages.pipelines import run


def audit(spark: SparkSession, source: str | os.PathLike[str] | DataFrame) -> Audit:
    """Check a path, catalog table or DataFrame. See `.ok`, or print the result.

    >>> sg.audit(spark, sg.index(trips, h3=9)).ok
    """
    df = _open(spark, os.fspath(source)) if isinstance(source, str | os.PathLike) else source
    side = side_of(df, invalid="skip", as_chips=True)
    scan = side.stored_geometry and side.stored_geometry[0]
    footers = scan.footers if isinstance(scan, ParquetScan) else footers_of(df.inputFiles())
    covering, table = _covering(side, footers), side.relation
    paths = covering.paths if covering else ()
    boxes = (table.column(table.find(path[0], "the table"), *path[1:]) for path in paths)
    table = table.adding(**dict(zip(sides := BOX_SIDES[: len(paths)], boxes, strict=True)))
    cells = {
        name: grid
        for name, field in table.fields.items()
        if holds_cells(field.dataType) and (grid := grid_of_column(field.name, side.crs))
    }
    count = AuditRows(
        side.columns.geometry, side.geo_type.layout, sides, cells, side.crs, side.geo_type.edges
    )
    counted = run(table, [count.geometry, *sides, *cells], count, from_arrow_schema(AUDIT_COUNTS))
    totals = counted.agg(*map(F.sum, AUDIT_COUNTS.names)).collect()[0]
    report = Audit(
        covering and ", ".join(covering.columns),
        tuple(table.fields[name].name for name in cells),
        *(total or 0 for total in totals),
    )
    return _with_statistics(report, footers, [".".join(path) for path in paths])


def _open(spark: SparkSession, name: str) -> DataFrame:
    try:
        return read(spark, name)
    except MissingPathError as missing:
        try:
            return read(spark, TABLE + name)
        except MissingPathError:
            raise missing from None


def _covering(side: Side, footers: Footers) -> Covering | None:
    """Return the box that was vouched for, or that the files declare, or that names suggest."""
    schema = side.relation.df.schema
    geometry = side.geometry_column and side.relation.fields[side.geometry_column].name
    declared = next((declared_coverings(f).get(geometry or "") for f in footers.values()), None)
    if box := side.trusted.covering:
        return Covering(tuple((side.relation.fields[p[0]].name, *p[1:]) for p in box.paths))
    if declared and all(path[0] in schema.names for path in declared):
        return Covering(declared)
    for field in schema:
        if is_box(field) or (is_derived(field) and isinstance(field.dataType, T.StructType)):
            return covering_of(schema, [field.name])
    flat = set(BOX_SIDES) <= {name.lower() for name in schema.names}
    return covering_of(schema, list(BOX_SIDES)) if flat else None


def _with_statistics(report: Audit, footers: Footers, leaves: list[str]) -> Audit:
    found = [(f, chunks) for f in footers.values() if (chunks := leaf_chunks(f, leaves)) and leaves]
    if not found:
        return report
    groups = [group for _, chunks in found for group in chunks]
    rows = np.array([group[0].num_values for group in groups])
    missing = sum(not all(chunk.is_stats_set for chunk in group) for group in groups)
    share = read_share(np.vstack([group_boxes(footer, leaves) for footer, _ in found]), rows)
    return replace(report, row_groups=len(groups), missing_statistics=missing, read_share=share)
