"""The logical plan: what a query means. Nodes are immutable and compare by identity.

A column id is produced by one node only, so a plan that is used twice in a query is first copied
with `fresh`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from dxjoin.expr.tree import AggregateCall, Column, Expr
from dxjoin.io.source import Source
from dxjoin.plan.window_calls import WindowCall


@dataclass(frozen=True, eq=False)
class Scan:
    """Hive's TS. `fields` pairs each column with its name in the source.

    It includes the predicate's columns.
    """

    source: Source
    name: str
    fields: tuple[tuple[Column, str], ...]
    predicate: Expr | None = None

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for column, _ in self.fields)


@dataclass(frozen=True, eq=False)
class Filter:
    """Hive's FIL. Keeps the rows where the predicate is true, not those where it is null."""

    child: "Node"
    predicate: Expr

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.child.columns


@dataclass(frozen=True, eq=False)
class Project:
    """Hive's SEL. A column that passes through is paired with itself."""

    child: "Node"
    exprs: tuple[tuple[Column, Expr], ...]

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for column, _ in self.exprs)


@dataclass(frozen=True)
class Key:
    """Two columns that must be equal, of types for which `types.same_key` holds."""

    left: Column
    right: Column
    nulls_equal: bool = False


@dataclass(frozen=True, eq=False)
class Join:
    """Hive's JOIN. Rows match when all keys are equal and the condition is true.

    `how` is inner, left, right, full, semi, anti or mark. A cross join is an inner join with no
    keys. A mark join keeps each left row once, and `mark` says (never null) whether it matched.
    Front ends put equalities in `condition`; a rewrite moves them to `keys`.
    """

    left: "Node"
    right: "Node"
    how: str
    condition: Expr | None = None
    keys: tuple[Key, ...] = ()
    method: object = None
    mark: Column | None = None
    totals: tuple[tuple[Column, AggregateCall], ...] = ()
    """With these, a left row comes out with counts and sums over its partners in place of their
    columns, perhaps in several parts. Only the planner sets them, after the rewrites."""

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        if self.totals:
            return self.left.columns + tuple(column for column, _ in self.totals)
        if self.how in ("semi", "anti", "mark"):
            return self.left.columns + ((self.mark,) if self.mark else ())
        return self.left.columns + self.right.columns


@dataclass(frozen=True)
class Nearest:
    """Which right row an as-of join picks. The two columns are stored alike."""

    left: Column
    right: Column
    direction: str = "backward"
    """backward (right <= left), forward (right >= left) or nearest."""
    strict: bool = False
    """Whether an equal value does not match."""
    tolerance: int | float | None = None
    """The greatest distance, in the units in which the columns are stored."""


@dataclass(frozen=True, eq=False)
class AsOfJoin:
    """Pairs each left row with the nearest of the right rows that have its keys.

    Among tied right rows their order decides. `condition` is tested on that one pair afterwards.
    `how` is inner, left, right, full, semi or anti.
    """

    left: "Node"
    right: "Node"
    how: str
    nearest: Nearest
    keys: tuple[Key, ...] = ()
    condition: Expr | None = None
    method: object = None

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.left.columns + (() if self.how in ("semi", "anti") else self.right.columns)


@dataclass(frozen=True)
class KeyClass:
    """Columns that are all equal in a join graph's result. No two belong to the same input."""

    columns: tuple[Column, ...]
    nulls_equal: bool = False


@dataclass(frozen=True, eq=False)
class JoinGraph:
    """Inner joins that may run in any order. Inputs are in written order, and names are unique.

    Each predicate reads two or more inputs. `columns` are those that the parent needs.
    """

    inputs: tuple["Node", ...]
    names: tuple[str, ...]
    classes: tuple[KeyClass, ...]
    predicates: tuple[Expr, ...]
    columns: tuple[Column, ...]


@dataclass(frozen=True, eq=False)
class Aggregate:
    """Hive's GBY. Nulls form one group. With no keys there is exactly one row.

    With no aggregates it is DISTINCT.
    """

    child: "Node"
    keys: tuple[Column, ...]
    aggregates: tuple[tuple[Column, AggregateCall], ...] = ()

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.keys + tuple(column for column, _ in self.aggregates)


@dataclass(frozen=True)
class SortKey:
    column: Column
    descending: bool = False
    nulls_last: bool = True


@dataclass(frozen=True, eq=False)
class Sort:
    """The order survives the nodes above it for which `keeps_order` holds, and no others."""

    child: "Node"
    keys: tuple[SortKey, ...]

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.child.columns


@dataclass(frozen=True, eq=False)
class Limit:
    """Skips `offset` rows and keeps `count`, or all the rest if that is None."""

    child: "Node"
    count: int | None
    offset: int = 0

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.child.columns


@dataclass(frozen=True, eq=False)
class Window:
    """Hive's PTF. Each row, with values computed from the rows of its partition, in this order.

    With neither keys nor an order, the rows are taken as they come. `top` is a hint: all the calls
    are ranks, and a filter above keeps only rows whose column is at most this number.
    """

    child: "Node"
    keys: tuple[Column, ...]
    order: tuple[SortKey, ...]
    calls: tuple[tuple[Column, WindowCall], ...]
    top: tuple[Column, int] | None = None

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.child.columns + tuple(column for column, _ in self.calls)


@dataclass(frozen=True, eq=False)
class Unnest:
    """Each row once for each element of its longest list. Shorter lists give nulls.

    `lists` pairs each column of elements with the child's column that has them.
    """

    child: "Node"
    lists: tuple[tuple[Column, Column], ...]

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.child.columns + tuple(column for column, _ in self.lists)


@dataclass(frozen=True, eq=False)
class MapBatches:
    """The user's function, on each batch of the child. It may return any number of rows.

    `inputs` pairs the child's columns with the names that the function sees. `columns` are all new.
    """

    child: "Node"
    function: Callable[[pa.RecordBatch], Any]
    inputs: tuple[tuple[Column, str], ...]
    columns: tuple[Column, ...]


@dataclass(frozen=True, eq=False)
class Union:
    """UNION ALL. Each input's columns match `columns` in position and in type."""

    inputs: tuple["Node", ...]
    columns: tuple[Column, ...]


@dataclass(frozen=True, eq=False)
class Shared:
    """One use of a plan that is computed once for all uses with the same token.

    `columns` stand for the plan's columns, by position. No filter or projection enters the plan,
    and its ids are private to it, so `fresh` leaves it alone.
    """

    plan: "Node"
    token: str
    columns: tuple[Column, ...]


@dataclass(frozen=True, eq=False)
class Checked:
    """The child's rows, provided that `offenders`, a separate plan, has none.

    Otherwise the run fails with a `ValidationError`: the message, then the offenders' rows.
    """

    child: "Node"
    offenders: "Node"
    message: str

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.child.columns


Node = (
    Scan
    | Filter
    | Project
    | Join
    | AsOfJoin
    | JoinGraph
    | Aggregate
    | Sort
    | Limit
    | Window
    | Unnest
    | MapBatches
    | Union
    | Shared
    | Checked
)


def keeps_order(node: Node) -> bool:
    """Whether its rows come out in the order of its child's."""
    if isinstance(node, Window):
        return not (node.keys or node.order)
    return isinstance(node, Filter | Project | Limit | Unnest | MapBatches)
