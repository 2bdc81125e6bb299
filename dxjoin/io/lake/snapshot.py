"""One version of a table: its files, and what its log says about each without opening it."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa

from dxjoin.errors import InputError
from dxjoin.io.files import File
from dxjoin.io.lake.column_mapping import ColumnMapping
from dxjoin.io.pruning import UNKNOWN, Extent

METADATA_FILE = re.compile(r"\.metadata\.json(\.gz)?$")
Version = int | str | datetime | None


class LiveFile(File):
    """A table's files are never rewritten, so the log's word for one takes the place of a stamp."""

    def check(self) -> None:
        if self.local and not (
            os.path.isfile(self.path) and os.path.getsize(self.path) == self.size
        ):
            raise InputError(
                f"{self.url} is in the table's log, but is missing or has another size. If it was "
                "vacuumed, scan the table again; on a cluster, every worker must see that path."
            )


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Sequences have an entry for each file, and a file's number is its place in `files`."""

    name: str
    roots: Sequence[str]
    schema: pa.Schema
    mapping: ColumnMapping
    files: Sequence[File]
    rows: Sequence[int | None]
    """Deleted rows included. It is None where the log does not say."""
    constants: Mapping[str, pa.Array]
    """The value of a column in a file that does not store it: a partition value, or a default."""
    partitions: frozenset[str] = frozenset()
    """The columns that have their constant's value in every file."""
    statistics: Callable[[str], list[Extent]] | None = None
    deleted: Callable[[int], np.ndarray | None] = lambda number: None
    """The sorted positions of a file's deleted rows."""

    def extents(self, name: str) -> list[Extent]:
        return self.statistics(name) if self.statistics else [UNKNOWN] * len(self.files)


def extent(low: object, high: object, nulls: int | None, rows: int | None) -> Extent:
    """From a log's statistics, of which any may be missing."""
    if nulls is not None and nulls == rows:
        return Extent(has_values=False)
    if low is None or high is None:
        return Extent(has_nulls=nulls != 0)
    return Extent(low, high, nulls != 0)


def unsupported(table: str, feature: str) -> InputError:
    return InputError(
        f"{table} uses {feature}, which dxjoin does not read. "
        "Rewrite the table without it, or read it with another engine and pass the frame."
    )
