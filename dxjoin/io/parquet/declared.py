"""Which columns a table of Parquet files has, and what each file holds of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from dxjoin.io.parquet.footer import Footer

Stored = Mapping[str, tuple[pa.Field, pa.DataType]]
"""A column's name in the table -> the file's field, and its type with the table's nested names."""


@dataclass(frozen=True)
class Declared:
    """A table format declares this. For loose files, `inferring` works it out."""

    schema: pa.Schema
    footers: Sequence[Footer]
    stored: Callable[[pa.Schema], Stored]
    """From the schema of a file. It is called on the client only."""
    constants: Mapping[str, pa.Array]
    """One value for each file, for those that do not store the column. Otherwise it is null."""
    deleted: Mapping[int, np.ndarray] = field(default_factory=dict)
    """A file's position among the footers -> the positions of its deleted rows, in order."""
    counters: Mapping[str, str] = field(default_factory=dict)
    """The name of a footer's counter -> the table's column."""
