"""Building the plan of window functions, from calls whose parts are any expressions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from dxjoin.expr import call, literal
from dxjoin.expr.tree import (
    AggregateCall,
    Column,
    Expr,
    columns_of,
    conjunction,
    substitute,
)
from dxjoin.plan.building import select, where
from dxjoin.plan.derive import column_in, extended, same_values, shared
from dxjoin.plan.logical import Aggregate, Join, Node, SortKey, Window
from dxjoin.plan.traverse import fresh, settled
from dxjoin.plan.window_calls import Edge, WindowCall, WindowFrame

WHOLE = WindowFrame("rows", Edge("preceding"), Edge("following"))

Direction = tuple[Expr, bool, bool]
"""A value to sort by, whether it descends, and whether nulls come last."""


@dataclass(frozen=True)
class Over:
    keys: tuple[Expr, ...] = ()
    order: tuple[Direction, ...] = ()

    def mapped(self, change: Callable[[Expr], Expr]) -> "Over":
        keys = tuple(map(change, self.keys))
        return Over(keys, tuple((change(value), down, last) for value, down, last in self.order))


@dataclass(frozen=True)
class Gathered:
    """An aggregate that cannot slide, such as a median: each frame's rows are gathered for it."""

    aggregate: AggregateCall
    frame: WindowFrame

    @property
    def type(self) -> pa.DataType:
        return self.aggregate.type

    def mapped(self, change: Callable[[Expr], Expr]) -> "Gathered":
        arg = self.aggregate.arg and change(self.aggregate.arg)
        return Gathered(replace(self.aggregate, arg=arg), self.frame.mapped(change))


def windowed(plan: Node, calls: Mapping[Column, tuple[Over, WindowCall | Gathered]]) -> Node:
    """The plan with these columns too. Calls share a sort, and windows an exchange, if they can."""
    windows: dict[Over, dict[Column, WindowCall]] = {}
    gathered: dict[tuple[Over, WindowFrame], dict[Column, AggregateCall]] = {}
    for column, (over, one) in sorted(calls.items(), key=lambda item: not item[1][0].order):
        if isinstance(one, Gathered):
            gathered.setdefault((over, one.frame), {})[column] = one.aggregate
            continue
        if one.frame == WHOLE and not over.order and over.keys:
            over = next((known for known in windows if set(known.keys) == set(over.keys)), over)
        windows.setdefault(over, {})[column] = one
    # With no keys and no order, a window takes the rows as they come, so it must be first.
    places = {keys: n for n, keys in enumerate(frozenset(over.keys) for over in windows)}
    columns: dict[Expr, Column] = {}
    for over in sorted(
        windows, key=lambda o: (len(o.keys), places[frozenset(o.keys)], len(o.order))
    ):
        plan = _window(plan, over, windows[over], columns)
    for (over, frame), aggregates in gathered.items():
        plan = _gathered(plan, over, frame, aggregates)
    return plan


def numbered(plan: Node, over: Over) -> tuple[Node, Column]:
    """The plan with each row's number in its partition, and the column of those."""
    number = Column.new("row_number()", pa.int64())
    return windowed(plan, {number: (over, WindowCall("row_number", (), number.type))}), number


def first_rows(plan: Node, over: Over, count: int | None, offset: int = 0) -> Node:
    """A LIMIT in each partition."""
    ranked, number = numbered(plan, over)
    limits = [call("gt", number, literal(offset))] if offset else []
    limits += [] if count is None else [call("le", number, literal(offset + count))]
    return select(where(ranked, limits), plan.columns)


def _window(
    plan: Node, over: Over, calls: Mapping[Column, WindowCall], columns: dict[Expr, Column]
) -> Node:
    def as_column(value: Expr) -> Column:
        return columns.setdefault(value, column_in(plan, value))

    def plain(one: WindowCall) -> WindowCall:
        """What is fetched or sought from other rows must be a column."""
        subject = one.args[:1] if one.function == "ntile" else map(as_column, one.args[:1])
        frame = replace(one.frame, key=one.frame.key and as_column(one.frame.key))
        return replace(one, args=(*subject, *one.args[1:]), frame=frame)

    keys = tuple(dict.fromkeys(as_column(key) for key in over.keys if columns_of(key)))
    order = tuple(SortKey(as_column(value), down, last) for value, down, last in over.order)
    made = tuple((column, plain(one)) for column, one in calls.items())
    plan = extended(plan, ((column, value) for value, column in columns.items()))
    return settled(Window(plan, keys, order, made))


def _gathered(
    plan: Node, over: Over, frame: WindowFrame, calls: Mapping[Column, AggregateCall]
) -> Node:
    """Aggregate each partition, or each row's join with the rows of its frame, and join that on."""
    keys = {column_in(plan, key): key for key in over.keys}
    plan, over = extended(plan, keys.items()), replace(over, keys=tuple(keys))
    identity, limits = list(keys), list[Column]()
    if frame != WHOLE:
        names = ("row_number", "rank", "frame_start", "frame_end")
        limits = [Column.new(name, pa.int64()) for name in names]
        plan = windowed(plan, {c: (over, WindowCall(c.name, (), c.type, frame)) for c in limits})
        identity.append(limits[0])
    plan = shared(plan)
    rows, theirs = fresh(plan)
    own = theirs
    if limits:
        frames, own = fresh(plan)
        inside = _in_frame(frame, [own[c] for c in limits], [theirs[c] for c in limits])
        same = same_values([own[key] for key in keys], [theirs[key] for key in keys])
        rows = Join(frames, rows, "inner", conjunction([*same, *inside]))
    results = {
        column: Column.new(column.name, column.type) if one.function == "count" else column
        for column, one in calls.items()
    }
    aggregates = tuple(
        (results[column], replace(one, arg=one.arg and substitute(one.arg, theirs)))
        for column, one in calls.items()
    )
    grouped = Aggregate(rows, tuple(own[column] for column in identity), aggregates)
    joined = Join(
        plan,
        grouped,
        "left" if limits else "inner",
        conjunction(same_values(identity, grouped.keys)),
    )
    return extended(
        joined, ((c, call("coalesce", r, literal(0))) for c, r in results.items() if c != r)
    )


def _in_frame(frame: WindowFrame, own: Sequence[Column], theirs: Sequence[Column]) -> list[Expr]:
    (number, rank, start, end), (other, other_rank, _, _) = own, theirs
    tests = [call("ge", other, start), call("le", other, end)]
    if frame.exclude == "current row":
        tests.append(call("ne", other, number))
    elif frame.exclude:
        itself = [call("eq", other, number)] * (frame.exclude == "ties")
        tests.append(call("or", call("ne", other_rank, rank), *itself))
    return tests
