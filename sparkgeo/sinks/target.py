"""The table that a write lands on, and what each mode may do to it."""

import posixpath
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import pyarrow.parquet as pq

from sparkgeo.errors import InputError, TableChangedError, blaming_the_store, require_choice
from sparkgeo.geometry.crs import describe, same_crs
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.sinks.commit import table_files
from sparkgeo.sinks.part_files import EMPTY_PART
from sparkgeo.sources.geo_metadata import stored_geo_types
from sparkgeo.sources.location import Location
from sparkgeo.sources.managed import refuse_managed_tables
from sparkgeo.sources.table_format import TableFormat

WRITE_MODES = ("error", "append", "overwrite", "overwrite_partitions")


def already_exists(label: str) -> InputError:
    return InputError(
        f"{label} already exists. Choose another path, or replace it with "
        'mode="overwrite" (--overwrite on the command line).'
    )


@dataclass(frozen=True)
class Layout:
    """What the files of one table must share."""

    format: TableFormat
    geo_types: dict[str, GeometryType]
    native_has_z: bool = field(default=False, compare=False)
    is_empty: bool = field(default=False, compare=False)

    def difference(self, new: "Layout") -> str | None:
        ours, theirs = self.format, new.format
        for name in ours.columns | theirs.columns:
            if (a := ours.columns.get(name)) != (b := theirs.columns.get(name)):
                return (
                    f"schema differs: column {name!r} is {a or 'absent'} in the table and "
                    f"{b or 'absent'} in the new rows"
                )
        for name, geo_type in self.geo_types.items():
            other = new.geo_types[name]
            if not same_crs(geo_type.crs, other.crs):
                return (
                    f"CRS differs: column {name!r} is in {describe(geo_type.crs)} in the table "
                    f"and in {describe(other.crs)} in the new rows"
                )
        aspects: dict[str, Callable[[Layout], object]] = {
            "grid": lambda each: ", ".join(sorted(each.format.cells)),
            "kind of cell column": lambda each: "lists" if each.format.cell_lists else "single",
            "partitioning": lambda each: ", ".join(each.format.partition_by),
            "tessellation": lambda each: each.format.chips,
            "geometry column": lambda each: next(
                (n for n, m in each.geo_types.items() if m.active), ""
            ),
            "encoding": lambda each: {
                name: m.layout or "WKB" for name, m in each.geo_types.items()
            },
            "kind of edge": lambda each: {n: bool(m.spherical) for n, m in each.geo_types.items()},
        }
        if self.is_empty:
            # These follow from the rows' geometry types, which the first rows settle.
            del aspects["kind of cell column"], aspects["encoding"]
        for aspect, read in aspects.items():
            if read(self) != read(new):
                return (
                    f"{aspect} differs: the table has {read(self) or 'none'} and the new rows "
                    f"have {read(new) or 'none'}"
                )
        return None


@dataclass(frozen=True)
class Target:
    table: Location
    mode: str
    drop_partitions: bool = False

    def __post_init__(self) -> None:
        require_choice("mode", self.mode, WRITE_MODES)

    def check(self) -> list[str]:
        """Refuse what can be refused now, and return the table's files."""
        table = self.table
        with blaming_the_store(f"list {table.label}"):
            if self.mode == "error" and table.is_file:
                raise already_exists(table.label)
            remedy = "Write to it with Spark's own writer, or choose another path."
            refuse_managed_tables(table.filesystem, [table.path], table.label, remedy)
            files = table_files(table)
            self.layout(files)
        return files

    def layout(self, files: list[str]) -> Layout | None:
        """Return the layout that rows must follow to be added to these files."""
        if files and self.mode == "error":
            raise already_exists(self.table.label)
        if not files or self.mode == "overwrite":
            return None
        # A partition that was written by its own path does not know of the folders above it.
        for name in {name.rpartition("/")[0]: name for name in files}.values():
            path = self.table / name
            footer = pq.read_metadata(path, filesystem=self.table.filesystem)
            stored = TableFormat.of(footer, path)
            if stored is None or len(stored.partition_by) == name.count("/"):
                break
        if stored is None:
            raise InputError(
                f"{self.table.label} was not laid out by this sg.write, so rows cannot be added "
                'to it. Read it and write it again with mode="overwrite" first.'
            )
        geo_types = stored_geo_types(footer, path)
        native = tuple(f"{name}." for name, geo_type in geo_types.items() if geo_type.layout)
        has_z = any(c.path.startswith(native) and c.name == "z" for c in footer.schema)
        return Layout(stored, geo_types, has_z, all(name.startswith(EMPTY_PART) for name in files))

    def require_same(self, existing: Layout | None, new: Layout) -> None:
        if self.mode == "overwrite_partitions" and not new.format.partition_by:
            raise InputError(
                'mode="overwrite_partitions" needs partition_by=. To replace the whole table, '
                'use mode="overwrite".'
            )
        if existing and (difference := existing.difference(new)):
            raise InputError(
                f"cannot add to {self.table.label}, as the {difference}. Make them agree, or "
                'write the table anew with mode="overwrite".'
            )

    def require_seen(self, doomed: list[str], at_start: list[str], read: Collection[str]) -> None:
        """Refuse to delete files that came after the write began, or after the job read the table.

        `read` has the job's files, and any folders that it listed whole with a final slash.
        """
        root = self.table / ""
        seen = {path.removeprefix(root) for path in read if path.startswith(root)}
        folders = {name.rpartition("/")[0] for name in seen if not name.endswith("/") and name}
        trees = [path for path in read if path.endswith("/") and path[:-1] not in read]
        if folders and not any(t.startswith(root) or root.startswith(t) for t in trees):
            trees.append(posixpath.join(root, posixpath.commonpath(list(folders)), ""))
        present, within = set(at_start), tuple(trees if folders else ())
        for name in doomed:
            was_listed = (root + name).startswith(within)
            unseen = name not in present or (was_listed and name not in seen)
            if unseen and not name.startswith(EMPTY_PART):
                raise TableChangedError(
                    f"{self.table.label} has changed since this job read it: overwriting would "
                    f"drop the rows that were added in {name}. Nothing was changed. Read the "
                    "table again and rerun the job."
                )

    def replaced(self, layout: Layout, new: list[str], old: list[str]) -> list[str]:
        """Return the old files that the new ones replace."""
        self.require_same(self.layout(old), layout)
        written = {name.rpartition("/")[0] for name in new}
        if self.mode != "overwrite":
            folders = written if self.mode == "overwrite_partitions" else set()
            return [
                name
                for name in old
                if name.rpartition("/")[0] in folders or (new and name.startswith(EMPTY_PART))
            ]
        absent = sorted({name.rpartition("/")[0] for name in old} - written - {""})
        if absent and not self.drop_partitions:
            raise InputError(
                f"overwriting {self.table.label} would drop {len(absent):,} partitions that the "
                f'new rows lack, such as {absent[0]}. Use mode="overwrite_partitions" to keep '
                "them, or drop_partitions=True to let them go."
            )
        return old
