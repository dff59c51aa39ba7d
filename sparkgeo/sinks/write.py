"""Laying rows out as the files of a GeoParquet table."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema

from sparkgeo.errors import InputError
from sparkgeo.geometry.native import Native
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.grids.base import Grid
from sparkgeo.operators.derive import Derive
from sparkgeo.partition.clustering import Cluster
from sparkgeo.partition.layout import Survey
from sparkgeo.planner.looks import computed_once, survey
from sparkgeo.schema.arrow_types import spark_type
from sparkgeo.schema.derived import as_box, as_derived, box_name, carried_grids, make_room
from sparkgeo.schema.names import Names, as_names
from sparkgeo.sinks.cell_request import CellRequest
from sparkgeo.sinks.part_files import WRITTEN, PartWriter
from sparkgeo.sinks.storable import Storable
from sparkgeo.sinks.target import Layout, Target
from sparkgeo.sources.table_format import TableFormat
from sparkgeo.spark.feeds import map_batches
from sparkgeo.spark.lineage.model import Cost
from sparkgeo.spark.session import parallelism
from sparkgeo.spark.shuffle import shuffled, task_number
from sparkgeo.stages.pipelines import run
from sparkgeo.stages.routing import routed_blocks

_FOLDER_TYPES = (T.IntegralType, T.StringType, T.DateType, T.BooleanType)


class TableWrite:
    """Settles the layout. What the caller leaves out follows the table that is added to."""

    def __init__(
        self,
        rows: Storable,
        target: Target,
        existing: Layout | None,
        h3: Any,
        cell_size: Any,
        partition_by: Names | None,
        cluster: bool | None,
        encoding: str | None,
    ) -> None:
        self.rows, self.target, self.existing = rows, target, existing
        rows.require_parquet_types()
        request = self._cells(h3, cell_size)
        self.fields, self.claimed = rows.fields, dict[str, str]()
        self._make_room(request.grids)
        if existing and partition_by is None:
            partition_by = [n for n in existing.format.partition_by if n in rows.user_names]
        self.folders = self._folders(as_names("partition_by", partition_by))
        primary = existing and existing.geo_types.get(rows.primary_name or "")
        self.native = None
        if existing and primary and primary.layout and encoding != "wkb":
            encoding = "geoarrow"
            if not existing.is_empty:
                self.native = Native(primary.layout, existing.native_has_z)
        wants_native = encoding == "geoarrow" and rows.primary and not self.native
        if existing or not (request.automatic or wants_native):
            # All but the kind of cell column is known, so refuse before the first job.
            self._settle(request.grids, bool(existing and existing.format.cell_lists))

        self.is_sorted = bool(self.folders or (request if cluster is None else cluster))
        self.survey: Survey | None = None
        if self.is_sorted or request or wants_native:
            rows.relation = computed_once(rows.relation, self._names(), Cost.STREAMED)
            self.survey = survey(
                rows.relation, self._names(), rows.geometry, self._reader, self.folders
            )
        if self.survey and wants_native:
            self.native = Native.holding(self.survey.types, self._reader.label)
        grids = request.settled(self.survey, rows.crs)
        lists = bool(existing and existing.format.cell_lists)
        self._settle(grids, lists or bool(grids and self.survey and not self.survey.only_points))

    @property
    def _reader(self) -> GeometryReader:
        return self.rows.readers.get(self.rows.primary_name or "", GeometryReader(""))

    def _names(self) -> list[str]:
        return [self.rows.readable[name] for name in (*self.fields, *self.claimed)]

    def _user_names(self) -> list[str]:
        return [field.name for field in self.fields.values()]

    def _make_room(self, grids: Sequence[Grid]) -> None:
        if self.rows.primary:
            box = self.existing.format.box if self.existing else None
            self.fields, self.claimed = make_room(self.rows.fields, grids, box)

    def _cells(self, h3: Any, cell_size: Any) -> CellRequest:
        rows = self.rows
        if not rows.primary and (h3 is not None or cell_size is not None):
            raise InputError("cells need a geometry column. Mark one with sg.with_geometry.")
        request = CellRequest.of(h3, cell_size, rows.crs)
        if self.existing:
            stored = self.existing.format.grids(rows.crs)
            kinds = (*request.automatic, *(() if request else ("h3", "qr")))
            kept = (grid for name, grid in stored.items() if name.startswith(kinds))
            return CellRequest(tuple(dict.fromkeys([*request.grids, *kept])), ())
        named = h3 is not None or cell_size is not None or not rows.primary
        return request if named else CellRequest(carried_grids(rows.fields, rows.crs), ())

    def _folders(self, names: Sequence[str]) -> dict[str, str]:
        folders = {}
        for name in names:
            column = self.rows.relation.find(name, "the DataFrame")
            field = self.rows.fields[column]
            plain = re.fullmatch(r"\w[\w -]*", field.name) and column in self.fields
            if (
                not (plain and isinstance(field.dataType, _FOLDER_TYPES))
                or field.name in self.rows.geo_types
            ):
                raise InputError(
                    f"partition_by={name!r} cannot name folders. Choose a plainly named column of "
                    "your own that holds text, whole numbers, dates or booleans."
                )
            folders[column] = field.name
        if len(folders) == len(self.fields):
            raise InputError("the files would have no columns. Leave one out of partition_by=.")
        return folders

    def _settle(self, grids: tuple[Grid, ...], cell_lists: bool) -> None:
        rows, existing = self.rows, self.existing
        self.derive, geo_types = (
            None,
            {n: replace(m, layout=None) for n, m in rows.geo_types.items()},
        )
        if name := rows.primary_name:
            self._make_room(grids)
            if existing and sorted(existing.format.cells) == sorted(g.column for g in grids):
                grids = tuple(existing.format.grids(rows.crs).values())
            reader = GeometryReader(self._reader.label, edges=self._reader.edges)
            # Another engine's table has no box.
            if not existing or existing.format.box or grids:
                box = existing and existing.format.box
                box = box if box and box not in self._user_names() else box_name(self.fields)
                self.derive = Derive(reader, box, grids, not cell_lists)
            geo_types[name] = replace(
                geo_types[name], layout=self.native.layout if self.native else None
            )
        columns = {
            f.name: "geometry"
            if f.name in geo_types
            else rows.relation.types([n])[n].simpleString()
            for n, f in self.fields.items()
        }
        stored = TableFormat(
            columns,
            tuple(self.folders.values()),
            self.derive.box_name if self.derive else None,
            tuple(grid.column for grid in grids),
            cell_lists,
            geo_types[name].chips if name else None,
        )
        self.layout = Layout(stored, geo_types)
        self.target.require_same(existing, self.layout)
        if existing:
            ordered = {
                name: columns[name] for name in existing.format.columns | columns if name in columns
            }
            kept = replace(existing.format, columns=ordered, cell_lists=cell_lists)
            self.layout = replace(self.layout, format=kept)

    def schema(self) -> T.StructType:
        """Return the table's columns, with the labels that a log keeps."""
        fields, types = list[T.StructField](), self.rows.relation.types(list(self.fields))
        by_name = {field.name: types[name] for name, field in self.fields.items()}
        for name in self.layout.format.columns:
            field = T.StructField(name, by_name[name])
            if geo_type := self.layout.geo_types.get(name):
                kind = (
                    spark_type(self.native.arrow_type)
                    if self.native and geo_type.layout
                    else T.BinaryType()
                )
                field = replace(geo_type, points=None, computed=None).on(T.StructField(name, kind))
            fields.append(field)
        return T.StructType([*fields, *(derived_fields(self.derive) if self.derive else ())])

    def write_parts(self, folder: str, write_id: str | None = None) -> list[dict[str, Any]]:
        """Run the tasks, and return the rows of WRITTEN.

        With a `write_id`, files get their final names at once, and each name has the id.
        """
        rows, table, names = self.rows, self.rows.relation, self._names()
        by_name = {field.name: rows.readable[name] for name, field in self.fields.items()}
        every_column = {by_name[name]: name for name in self.layout.format.columns}
        writer = PartWriter(
            self.target.table.filesystem,
            folder,
            self.layout.format,
            {column: name for column, name in every_column.items() if column not in self.folders},
            table.schema(names),
            self.layout.geo_types,
            rows.readers,
            self.derive,
            self.claimed,
            self.native,
            self.survey.rows_per_group if self.survey else 0,
            write_id,
        )
        output = from_arrow_schema(WRITTEN)
        if self.survey and self.is_sorted:
            steps = self.survey.steps(self.survey.file_count(parallelism(table.spark)))
            order = Cluster(rows.geometry, self._reader, self.folders, steps)
            blocks = routed_blocks(
                table, names, partial(order.route, names), steps.tasks, steps.has_piles
            )
            written = map_batches(
                shuffled(blocks, steps.tasks),
                lambda each: writer.in_order(task_number(), order.sorted_runs(writer.types, each)),
                output,
            )
        else:
            written = run(
                table, names, lambda each: writer.as_they_come(task_number(), each), output
            )
        parts = [row.asDict() for row in written.collect()]
        if parts or self.existing or write_id:
            return parts
        return replace(writer, columns=every_column).empty().to_pylist()


def derived_fields(derive: Derive) -> list[T.StructField]:
    box, *cells = map(as_derived, from_arrow_schema(derive.schema))
    return [as_box(box, [grid.column for grid in derive.grids]), *cells]
