"""A window function, and the frame of rows that it looks at."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa

from dxjoin.expr import show
from dxjoin.expr.tree import Expr

RANKS = ("row_number", "rank", "dense_rank")
FOLDS = ("count", "sum", "min", "max", "any", "m2")
"""The aggregates that slide over frames."""


@dataclass(frozen=True)
class Edge:
    """One end of a frame. Before or after the current row, it is unbounded if it has no `offset`.

    In a ROWS frame the offset is a number of rows. In a RANGE frame it is the value to reach.
    """

    side: Literal["preceding", "current row", "following"]
    offset: Expr | None = None

    @property
    def unbounded(self) -> bool:
        return self.offset is None and self.side != "current row"


@dataclass(frozen=True)
class WindowFrame:
    """The default is SQL's: from the partition's first row to the current row's last peer."""

    unit: Literal["rows", "range"] = "range"
    start: Edge = Edge("preceding")
    end: Edge = Edge("current row")
    exclude: Literal["", "current row", "group", "ties"] = ""
    key: Expr | None = None
    """What a RANGE's offsets are sought in: the order's only key, in their type."""

    def mapped(self, change: Callable[[Expr], Expr]) -> "WindowFrame":
        start, end = (Edge(e.side, e.offset and change(e.offset)) for e in (self.start, self.end))
        return replace(self, start=start, end=end, key=self.key and change(self.key))


@dataclass(frozen=True)
class WindowCall:
    """In a plan, its value and its frame's key are columns.

    `function` is one of RANKS or FOLDS; percent_rank, cume_dist or ntile(buckets); lag or lead, of
    (value, offset, default); nth_value(value, n) or last_value(value); or frame_start or frame_end,
    the row numbers of the frame's first and last rows.
    """

    function: str
    args: tuple[Expr, ...]
    type: pa.DataType
    frame: WindowFrame = WindowFrame()
    ignore_nulls: bool = False

    @property
    def reads(self) -> tuple[Expr, ...]:
        frame = self.frame
        return (*self.args, *filter(None, (frame.start.offset, frame.end.offset, frame.key)))

    def mapped(self, change: Callable[[Expr], Expr]) -> "WindowCall":
        return replace(self, args=tuple(map(change, self.args)), frame=self.frame.mapped(change))

    def __str__(self) -> str:
        listed = ", ".join(map(show, self.args)) or "*" * (self.function == "count")
        return f"{self.function}({listed}{' IGNORE NULLS' * self.ignore_nulls})"
