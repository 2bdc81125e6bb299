"""The physical plan: how a query runs. Each decision is stored on its node, with its reason."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from dxjoin.expr.tree import AggregateCall, Column, Expr, columns_of, ids_of
from dxjoin.kernels.covers import intervals
from dxjoin.kernels.keys import KeyColumns
from dxjoin.kernels.ranges import without_nulls
from dxjoin.kernels.rows import Rows
from dxjoin.plan import logical
from dxjoin.plan.logical import Key, KeyClass, Nearest, SortKey

Side = Literal["left", "right"]
Totals = tuple[tuple[Column, AggregateCall], ...]

_ids = itertools.count()


@dataclass(frozen=True, eq=False)
class _Node:
    columns: tuple[Column, ...]
    rows: float
    """Estimated."""
    label: str
    """The tables below, for task names."""
    id: int = field(default_factory=_ids.__next__, kw_only=True)


@dataclass(frozen=True, eq=False)
class Operator(_Node):
    """Anything but a join. Of the logical node, only its own parameters count, not its inputs."""

    logical: logical.Node
    inputs: tuple["Node", ...]
    order: tuple[SortKey, ...] = ()
    """An order that an aggregate gives by sorting, which the Sort above it then need not."""


@dataclass(frozen=True)
class Choice:
    method: Any
    build: Side
    """The side that is broadcast, or whose keys go in the first Bloom filter."""
    reason: str
    forced: bool


@dataclass(frozen=True, eq=False)
class HashJoin(_Node):
    """Keys are found by their hash. Within a key, sorting answers inequalities and `nearest`."""

    left: "Node"
    right: "Node"
    how: str
    keys: tuple[Key, ...]
    condition: Expr | None
    mark: Column | None
    choice: Choice
    seconds: float
    """Estimated, for this join alone."""
    nearest: Nearest | None = None
    totals: Totals = ()
    sent_bytes: float = 0
    """Estimated, between all workers."""

    def input(self, side: Side) -> "Node":
        return self.left if side == "left" else self.right

    def key_columns(self, side: Side) -> tuple[Column, ...]:
        return tuple(key.left if side == "left" else key.right for key in self.keys)


@dataclass(frozen=True)
class Reach:
    """A target's `column` must be within `slack` of some source row's `low` to `high`."""

    column: Column
    low: Column | None
    high: Column | None
    slack: int = 0

    @property
    def names(self) -> tuple[str, ...]:
        return ids_of(columns_of(self.low, self.high))

    def of(self, source: Rows) -> np.ndarray:
        """The intervals that these rows reach."""
        ends = (self.low, self.high)
        if (present := without_nulls(source, columns_of(*ends))) is not None:
            source = source.where(present)
        lows, highs = (
            KeyColumns.grouping((end.id,)).encode(source).values if end else None for end in ends
        )
        return intervals(source.height, lows, highs, self.slack)


@dataclass(frozen=True)
class Transfer:
    """Drop the target's rows whose keys the source lacks. Each key's left is the source's."""

    source: "Node"
    target: "Node"
    keys: tuple[Key, ...]
    rows: float
    """The source's estimated rows by then."""
    reach: Reach | None = None
    """With this there are no keys, and the rows to drop are those outside it."""

    @property
    def route(self) -> tuple[int, int, bool]:
        """The same for filters that only differ in when they are made."""
        return self.source.id, self.target.id, self.reach is None


@dataclass(frozen=True)
class Problem:
    """Joins to plan together: a graph of inner joins, or one join of any other kind."""

    inputs: tuple["Node", ...]
    names: tuple[tuple[str, ...], ...]
    """For each input, its table's name, or several once it is the result of earlier joins."""
    classes: tuple[KeyClass, ...]
    predicates: tuple[Expr, ...]
    columns: tuple[Column, ...]
    how: str = "inner"
    mark: Column | None = None
    method: Any = None
    nearest: Nearest | None = None
    totals: Totals = ()


@dataclass(frozen=True, eq=False)
class Region(_Node):
    """A problem's solution: first the transfers, in order, and then the tree of joins."""

    problem: Problem
    transfers: tuple[Transfer, ...]
    root: HashJoin
    kept: Mapping[int, float]
    """By id, each input's estimated rows after the transfers."""


Node = Operator | HashJoin | Region


def other(side: Side) -> Side:
    return "right" if side == "left" else "left"


def preserves(how: str, side: Side) -> bool:
    """Whether rows of this side come out when they have no partner."""
    return how in (side, "full") or (side == "left" and how in ("anti", "mark"))


def inputs_of(node: Node) -> tuple[Node, ...]:
    match node:
        case Operator():
            return node.inputs
        case HashJoin():
            return node.left, node.right
    return (node.root,)


def joins_of(node: Node) -> list[HashJoin]:
    """The joins of one region's tree, each after those below it."""
    if not isinstance(node, HashJoin):
        return []
    return [*joins_of(node.left), *joins_of(node.right), node]
