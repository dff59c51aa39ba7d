"""The table that a write lands on, and what each mode may do to it."""

import posixpath
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

import pyarrow.parquet as pq

from sparkgeo.errors import InputError, TableChangedError, blaming_the_store, require_choice
from sparkgeo.geometry.crs import ORIENTED, SPHERICAL, describe, same_crs
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.sinks.commit import table_files
from sparkgeo.sinks.part_files import EMPTY_PART
from sparkgeo.sources.footers import read_footers
from sparkgeo.sources.geo_metadata import stored_geo_types
from sparkgeo.sources.location import Location
from sparkgeo.sources.managed import refuse_managed_tables
from sparkgeo.sources.table_format import TableFormat

WRITE_MODES = ("error", "append", "overwrite", "overwrite_partitions")

EDGE_NAMES = {0: "planar", SPHERICAL: "spherical", SPHERICAL | ORIENTED: "spherical and oriented"}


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

    def difference(self, new: "Layout", merges: bool = False) -> str | None:
        """If the write `merges` schemas, a column may be absent from either."""
        ours, theirs = self.format, new.format
        every = ours.columns | theirs.columns
        spellings, shared = (
            Counter(map(str.lower, every)),
            [n for n in self.geo_types if n in new.geo_types],
        )
        for name in every:
            a, b = ours.columns.get(name), theirs.columns.get(name)
            if a != b and not (merges and not (a and b) and spellings[name.lower()] == 1):
                return (
                    f"schema differs: column {name!r} is {a or 'absent'} in the table and "
                    f"{b or 'absent'} in the new rows"
                )
        for name in shared:
            geo_type, other = self.geo_types[name], new.geo_types[name]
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
            "encoding": lambda each: {n: each.geo_types[n].layout or "WKB" for n in shared},
            "kind of edge": lambda each: {n: EDGE_NAMES[each.geo_types[n].edges] for n in shared},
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
    merge_schema: bool = False
    _footers: dict[str, pq.FileMetaData] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        require_choice("mode", self.mode, WRITE_MODES)

    def check(self) -> list[str]:
        """Refuse what can be refused now, and return the table's files."""
        table = self.table
        with blaming_the_store(f"list {table.label}"):
            if self.mode == "error" and table.is_file:
                raise already_exists(table.label)
            remedy = "Give a Delta table's own folder, or a catalog's name for it as table:NAME."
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
        unread = [self.table / name for name in files if self.table / name not in self._footers]
        self._footers.update(
            {f.path: each for f, each in read_footers(self.table.filesystem, unread).items()}
        )
        found = [(TableFormat.of(self._footers[self.table / n], self.table / n), n) for n in files]
        # A partition that was written by its own path does not know of the folders above it.
        whole = (at for at in found if not at[0] or len(at[0].partition_by) == at[1].count("/"))
        stored, name = next(whole, found[-1])
        footer = self._footers[self.table / name]
        if stored is None:
            raise InputError(
                f"{self.table.label} was not laid out by this sg.write, so rows cannot be added "
                'to it. Read it and write it again with mode="overwrite" first.'
            )
        geo_types = stored_geo_types(footer, self.table / name)
        # An append may have added columns.
        for other, name in found:
            if other and not other.columns.keys() <= stored.columns.keys():
                stored = replace(stored, columns=stored.columns | other.columns)
                geo_types = stored_geo_types(self._footers[self.table / name], name) | geo_types
        native = tuple(f"{name}." for name, geo_type in geo_types.items() if geo_type.layout)
        has_z = any(c.path.startswith(native) and c.name == "z" for c in footer.schema)
        return Layout(stored, geo_types, has_z, all(name.startswith(EMPTY_PART) for name in files))

    def require_same(self, existing: Layout | None, new: Layout) -> None:
        if self.mode == "overwrite_partitions" and not new.format.partition_by:
            raise InputError(
                'mode="overwrite_partitions" needs partition_by=. To replace the whole table, '
                'use mode="overwrite".'
            )
        if existing and (difference := existing.difference(new, self.merge_schema)):
            merging = (
                "pass merge_schema=True, "
                if "absent" in difference and not self.merge_schema
                else ""
            )
            raise InputError(
                f"cannot add to {self.table.label}, as the {difference}. Make them agree, "
                f'{merging}or write the table anew with mode="overwrite".'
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
        self.require_dropping({name.rpartition("/")[0] for name in old} - written - {""})
        return old

    def require_dropping(self, partitions: Collection[str]) -> None:
        if (absent := sorted(partitions)) and not self.drop_partitions:
            raise InputError(
                f"overwriting {self.table.label} would drop {len(absent):,} partitions that the "
                f'new rows lack, such as {absent[0]}. Use mode="overwrite_partitions" to keep '
                "them, or drop_partitions=True to let them go."
            )
