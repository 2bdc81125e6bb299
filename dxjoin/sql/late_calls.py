"""Calls that need a node of their own: windows, `unnest` and `grouping`.

While a clause is bound, a window or an unnest is a placeholder call whose arguments are all that it
reads, so that grouping and subqueries treat it as any other function. Its node is added later.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from sqlglot import exp

from dxjoin import types
from dxjoin.errors import QueryError
from dxjoin.expr import literal, show
from dxjoin.expr.functions.base import BIGINT
from dxjoin.expr.parse import Syntax, parse_expression, written
from dxjoin.expr.tree import Call, Column, Expr, Literal, calls_in, columns_of
from dxjoin.plan.derive import column_in, extended
from dxjoin.plan.logical import Node, Unnest
from dxjoin.plan.window_calls import WindowCall
from dxjoin.plan.windowing import Gathered, Over, windowed
from dxjoin.sql.binder import Binder
from dxjoin.sql.expressions import depth_checked, select_items
from dxjoin.sql.relation import Item, Relation
from dxjoin.sql.window_binder import WindowBinder

Resolver = Callable[[Node, Sequence[Expr]], tuple[Node, list[Expr]]]
"""Adds to a plan what some values need, and restates them over it."""

_MOST_GROUPING_ARGUMENTS = 63


def _as_they_are(plan: Node, values: Sequence[Expr]) -> tuple[Node, list[Expr]]:
    return plan, list(values)


class LateCalls:
    """Those of one SELECT. `subqueries` resolves what their arguments hold."""

    def __init__(
        self, definitions: Iterable[Syntax] = (), subqueries: Resolver = _as_they_are
    ) -> None:
        self._named: dict[str, Syntax] = {}
        for definition in definitions:
            if self._named.setdefault(definition.name.lower(), definition) is not definition:
                raise QueryError(f"WINDOW defines {definition.name!r} twice. Rename one.")
        self._subqueries = subqueries
        self._windows: dict[tuple[Over, WindowCall | Gathered], int] = {}
        self._unnested = False
        self.groupings: dict[Column, tuple[Expr, ...]] = {}
        """The column that stands for each `grouping(...)`, with its arguments."""

    def bind(self, node: Syntax, binder: Binder) -> Expr:
        if isinstance(node, exp.Window):
            return WindowBinder(binder, self._named, self._window).bind(node)
        args = tuple(map(binder.bind, node.expressions))
        if isinstance(node, exp.Anonymous) and node.name.lower() != "unnest":
            if not 0 < len(args) <= _MOST_GROUPING_ARGUMENTS:
                raise QueryError(f"grouping takes 1 to {_MOST_GROUPING_ARGUMENTS} of the keys.")
            known = (column for column, own in self.groupings.items() if own == args)
            column = next(known, None) or Column.new(written(node), BIGINT)
            self.groupings[column] = args
            return column
        if len(args) != 1:
            raise QueryError(f"unnest takes one list, as {written(node)} does not.")
        self._unnested = True
        return unnest_of(args[0])

    def has_any(self, value: Expr, unnests: bool = True, groupings: bool = True) -> bool:
        if groupings and any(column in self.groupings for column in columns_of(value)):
            return True
        kinds = ("window", "unnest") if unnests else ("window",)
        return any(self._placeholders(kind, [value]) for kind in kinds)

    def refuse_in(self, place: str, values: Iterable[Expr], **kinds: bool) -> None:
        if any(self.has_any(value, **kinds) for value in values):
            raise QueryError(
                f"{place} cannot use a window function, unnest or grouping(). "
                "Compute it in a subquery, or test a window function in QUALIFY."
            )

    def windows(self, plan: Node, values: Sequence[Expr]) -> tuple[Node, list[Expr]]:
        """The plan with the values' windows, and the values restated over it."""
        if not (found := self._placeholders("window", values)):
            return plan, list(values)
        plan, resolved = self._subqueries(plan, found)
        templates = list(self._windows)
        columns, calls = {}, {}
        for placeholder, own in zip(found, resolved, strict=True):
            assert isinstance(own, Call) and isinstance(own.args[0], Literal)
            over, one = _filled(templates[own.args[0].value], own.args[1:])
            name = show(one.aggregate) if isinstance(one, Gathered) else str(one)
            columns[placeholder] = Column.new(name, one.type)
            calls[columns[placeholder]] = over, one
        return windowed(plan, calls), [_replaced(value, columns) for value in values]

    def unnests(self, plan: Node, values: Sequence[Expr]) -> tuple[Node, list[Expr]]:
        """The same for unnests. Those of one depth go side by side, the innermost first."""
        plan, values = self._subqueries(plan, values)
        while found := self._placeholders("unnest", values):
            inner = [one for one in found if not self._placeholders("unnest", one.args)]
            plan, elements = unnested(plan, [one.args[0] for one in inner])
            values = [_replaced(value, dict(zip(inner, elements, strict=True))) for value in values]
        return plan, values

    def _placeholders(self, function: str, values: Iterable[Expr]) -> list[Call]:
        if not (self._windows or self._unnested):
            return []
        return list(dict.fromkeys(one for one in calls_in(*values) if one.function == function))

    def _window(self, over: Over, one: WindowCall | Gathered) -> Expr:
        read: list[Expr] = []

        def note(value: Expr) -> Expr:
            read.append(value)
            return value

        over.mapped(note), one.mapped(note)
        if self._placeholders("window", read) or self._placeholders("unnest", read):
            raise QueryError("A window function cannot use another, or unnest. Use a subquery.")
        number = self._windows.setdefault((over, one), len(self._windows))
        return Call("window", (literal(number), *read), one.type)


@depth_checked()
def bind_late_items(
    relation: Relation, listed: Iterable[str], named: Mapping[str, str]
) -> tuple[Node, list[Item]]:
    """The columns that Python's `select` is given as text, and a plan that has what they read."""
    late = LateCalls()
    binder = Binder((relation,), extension=late.bind)

    def bound(text: str) -> list[Item]:
        field = relation.find(text)
        return (
            [(field.name, field.column)] if field else select_items(parse_expression(text), binder)
        )

    items = [item for text in listed for item in bound(text)]
    for name, text in named.items():
        field = relation.find(text)
        items.append((name, field.column if field else binder.bind(parse_expression(text))))
    if late.groupings:
        raise QueryError("grouping() needs SQL's GROUP BY. Use dx.sql.")
    plan, values = late.unnests(*late.windows(relation.plan, [value for _, value in items]))
    return plan, [(name, value) for (name, _), value in zip(items, values, strict=True)]


def unnest_of(whole: Expr) -> Call:
    if not types.is_list(whole.type):
        raise QueryError(
            f"unnest takes a list, and {show(whole)} is a {types.describe(whole.type)}."
        )
    return Call("unnest", (whole,), types.decoded(whole.type).field(0).type)


def unnested(plan: Node, lists: Sequence[Expr]) -> tuple[Node, list[Column]]:
    """The plan with the lists' elements side by side, and their columns."""
    elements = [Column.new(show(one := unnest_of(whole)), one.type) for whole in lists]
    wholes = [column_in(plan, whole) for whole in lists]
    plan = extended(plan, zip(wholes, lists, strict=True))
    return Unnest(plan, tuple(zip(elements, wholes, strict=True))), elements


def _filled(
    template: tuple[Over, WindowCall | Gathered], values: Sequence[Expr]
) -> tuple[Over, WindowCall | Gathered]:
    """The window, reading these values in place of its own."""
    remaining = iter(values)
    return template[0].mapped(lambda _: next(remaining)), template[1].mapped(
        lambda _: next(remaining)
    )


def _replaced(value: Expr, columns: dict[Call, Column]) -> Expr:
    done: dict[Expr, Expr] = {}
    for one in calls_in(value):
        done[one] = columns.get(one) or replace(one, args=tuple(done.get(a, a) for a in one.args))
    return done.get(value, value)
