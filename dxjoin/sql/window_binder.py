"""The syntax of a window function, `f(x) OVER (...)`, to typed calls."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from sqlglot import exp

from dxjoin import types
from dxjoin.errors import QueryError
from dxjoin.expr import cast, literal, show, sort_key
from dxjoin.expr.aggregates import decomposed
from dxjoin.expr.functions.base import BIGINT, DOUBLE, common_type
from dxjoin.expr.parse import Syntax, allow, refuse, written
from dxjoin.expr.tree import AggregateCall, Expr, Literal
from dxjoin.plan.window_calls import FOLDS, RANKS, Edge, WindowCall, WindowFrame
from dxjoin.plan.windowing import WHOLE, Direction, Gathered, Over
from dxjoin.sql import functions
from dxjoin.sql.aggregate_functions import AGGREGATE_NAMES
from dxjoin.sql.binder import Binder
from dxjoin.sql.intervals import bind_interval, is_interval

# The least and the most arguments.
_FUNCTIONS = {
    **dict.fromkeys((*RANKS, "percent_rank", "cume_dist"), (0, 0)),
    **dict.fromkeys(("ntile", "first_value", "last_value"), (1, 1)),
    **dict.fromkeys(("lag", "lead"), (1, 3)),
    "nth_value": (2, 2),
}
_SYNONYMS = {"first": "first_value", "last": "last_value", "rank_dense": "dense_rank"}
_COLLECTING = ("list", "array_agg", "string_agg", "group_concat", "listagg")
_SIDES = ("preceding", "current row", "following")
_NULL_TREATMENT = exp.IgnoreNulls | exp.RespectNulls


def direction(value: Expr, ordered: Syntax) -> Direction:
    return sort_key(value), bool(ordered.args.get("desc")), not ordered.args.get("nulls_first")


@dataclass(frozen=True)
class WindowBinder:
    """`named` has the WINDOW clause's definitions. `add` gives what stands for a call's value."""

    binder: Binder
    named: Mapping[str, Syntax]
    add: Callable[[Over, WindowCall | Gathered], Expr]

    def bind(self, node: Syntax) -> Expr:
        parts = self._parts(node, ())
        order = parts["order"].expressions if "order" in parts else ()
        for ordered in order:
            allow(ordered, "this", "desc", "nulls_first")
        over = Over(
            tuple(map(self.binder.bind, parts.get("partition_by", ()))),
            tuple(direction(self.binder.bind(ordered.this), ordered) for ordered in order),
        )
        frame = self._frame(parts["spec"], over) if "spec" in parts else WindowFrame()
        if not over.order and frame.unit == "range" and not frame.exclude:
            frame = WHOLE
        function, args, ignore_nulls = _function(node.this)
        name = _SYNONYMS.get(function.name.lower(), function.name.lower())
        if isinstance(function, exp.Anonymous) and name in _FUNCTIONS:
            values = [self.binder.bind(arg) for arg in args]
            return self.add(over, _call(name, values, frame, ignore_nulls))
        called = function.this if isinstance(function, exp.Filter) else function
        if not isinstance(called, exp.Anonymous) or called.name.lower() not in AGGREGATE_NAMES:
            raise QueryError(
                f"{written(function)} cannot be used with OVER. Use an aggregate, or one of "
                f"{', '.join(_FUNCTIONS)}. Only an aggregate takes FILTER."
            )
        if ignore_nulls or node.this is not function:
            refuse("IGNORE NULLS or RESPECT NULLS with an aggregate", node)
        if called.name.lower() in _COLLECTING and "order" in parts:
            function = _in_order(function, parts["order"])
        return self.binder.aggregate(function, lambda whole: self._aggregate(whole, over, frame))

    def _aggregate(self, whole: AggregateCall, over: Over, frame: WindowFrame) -> Expr:
        def slides(one: AggregateCall) -> bool:
            if one.arg and one.function == "m2" and types.is_struct(one.arg.type):
                return False
            if one.arg and one.function in ("min", "max") and types.is_ordered(one.arg.type):
                return False
            return one.function in FOLDS and not one.distinct

        def primitive(one: AggregateCall) -> Expr:
            if not slides(one):
                return self.add(over, Gathered(one, frame))
            args = () if one.arg is None else (one.arg,)
            return self.add(over, WindowCall(one.function, args, one.type, frame))

        return decomposed(whole, primitive)

    def _parts(self, node: Syntax, seen: tuple[str, ...]) -> dict[str, Any]:
        """Its PARTITION BY, ORDER BY and frame, with those of the window that it names."""
        allow(node, "this", "partition_by", "order", "spec", "alias", "over")
        own = {
            part: node.args[part]
            for part in ("partition_by", "order", "spec")
            if node.args.get(part)
        }
        if not (base := node.args.get("alias")):
            return own
        name = base.name.lower()
        if name not in self.named or name in seen:
            raise QueryError(f"There is no window {base.name!r}. Define it in a WINDOW clause.")
        inherited = self._parts(self.named[name], (*seen, name))
        if own.keys() & inherited.keys():
            raise QueryError(f"{written(node)} gives again a part that {base.name!r} has already.")
        return inherited | own

    def _frame(self, spec: Syntax, over: Over) -> WindowFrame:
        allow(spec, "kind", "start", "start_side", "end", "end_side", "exclude")
        unit = spec.text("kind").lower()
        if unit not in ("rows", "range"):
            refuse(f"A {unit.upper()} frame", spec)
        exclude: Any = spec.text("exclude").lower().replace("no others", "")
        (start, low), (end, high) = (_edge(spec, part) for part in ("start", "end"))
        backwards = _SIDES.index(start.side) > _SIDES.index(end.side)
        if (
            backwards
            or (start.side, low) == ("following", None)
            or (end.side, high) == ("preceding", None)
        ):
            raise QueryError(f"The frame {written(spec)} starts after it ends.")
        if unit == "rows":
            first, last = (
                amount and _whole(self.binder.bind(amount), "A frame's offset")
                for amount in (low, high)
            )
            return WindowFrame("rows", Edge(start.side, first), Edge(end.side, last), exclude)
        if low is None and high is None:
            return WindowFrame("range", start, end, exclude)
        if len(over.order) != 1:
            raise QueryError(f"The frame {written(spec)} needs an ORDER BY with exactly one key.")
        key, descending, _ = over.order[0]
        first, last = (
            amount and self._reached(key, amount, (edge.side == "preceding") != descending)
            for edge, amount in ((start, low), (end, high))
        )
        type = common_type([key, *filter(None, (first, last))])
        assert type is not None
        frame = WindowFrame("range", Edge(start.side, first), Edge(end.side, last), exclude, key)
        return frame.mapped(lambda value: cast(value, type))

    def _reached(self, key: Expr, amount: Syntax, down: bool) -> Expr:
        """The value that is this far from the key."""
        if is_interval(amount):
            interval = bind_interval(amount, self.binder.bind)
            sizes = list(filter(None, (interval.months, interval.duration)))
        else:
            sizes = [self.binder.bind(amount)]
        for size in sizes:
            value = size.value if isinstance(size, Literal) else None
            if (
                value is None
                or isinstance(value, str)
                or not value >= (timedelta() if isinstance(value, timedelta) else 0)
            ):
                raise QueryError(
                    f"A RANGE's offset is a constant number or INTERVAL that is not negative, "
                    f"and {written(amount)} is not."
                )
        if types.is_integer(key.type) and not types.fits_int64(key.type):
            key = cast(key, types.as_decimal(key.type))
        elif types.is_integer(key.type):
            key = cast(key, BIGINT)
        return self.binder.shifted("sub" if down else "add", key, amount)


def _edge(spec: Syntax, part: str) -> tuple[Edge, Syntax]:
    """The edge with no offset, and the syntax of its offset."""
    amount = spec.args.get(part) or "CURRENT ROW"
    side: Any = spec.text(f"{part}_side").lower() or "current row"
    if (side == "current row") != (amount == "CURRENT ROW"):
        raise QueryError(
            f"An edge of {written(spec)} is neither CURRENT ROW, PRECEDING nor FOLLOWING."
        )
    return Edge(side), None if isinstance(amount, str) else amount


def _function(node: Syntax) -> tuple[Syntax, list[Syntax], bool]:
    """The function, its arguments, and whether it ignores nulls, wherever that is written."""
    function = node.this if isinstance(node, _NULL_TREATMENT) else node
    marks = [node, *function.expressions]
    args = [arg.this if isinstance(arg, _NULL_TREATMENT) else arg for arg in function.expressions]
    return function, args, any(isinstance(mark, exp.IgnoreNulls) for mark in marks)


def _in_order(function: Syntax, order: Syntax) -> Syntax:
    """The aggregate, collecting its values in the window's order unless it has one of its own."""
    function = function.copy()
    called = function.this if isinstance(function, exp.Filter) else function
    args = called.expressions
    if args and not any(isinstance(arg, exp.Order | exp.Distinct) for arg in args):
        last = exp.Order(this=args[-1], expressions=order.copy().expressions)
        called.set("expressions", [*args[:-1], last])
    return function


def _whole(value: Expr, what: str) -> Expr:
    if not (types.is_number(value.type) or types.is_null(value.type)):
        raise QueryError(
            f"{what} is a number, and {show(value)} is a {types.describe(value.type)}."
        )
    return cast(value, BIGINT)


def _call(name: str, args: Sequence[Expr], frame: WindowFrame, ignore_nulls: bool) -> WindowCall:
    least, most = _FUNCTIONS[name]
    if not least <= len(args) <= most:
        wanted = f"{least} to {most}" if least < most else least
        raise QueryError(f"{name} takes {wanted} argument(s), not {len(args)}.")
    if name == "ntile" or not args:
        if ignore_nulls:
            refuse(f"IGNORE NULLS with {name}")
        buckets = tuple(_whole(arg, "The argument of ntile") for arg in args)
        return WindowCall(name, buckets, BIGINT if name in (*RANKS, "ntile") else DOUBLE)
    value, type = args[0], args[0].type
    type = type if types.is_ordered(type) else types.decoded(type)
    number = _whole(args[1] if len(args) > 1 else literal(1), f"The second argument of {name}")
    result = WindowCall("nth_value", (value, number), type, frame, ignore_nulls)
    if name in ("lag", "lead"):
        default = cast(args[2] if len(args) > 2 else functions.NULL, type)
        return WindowCall(name, (value, number, default), type, ignore_nulls=ignore_nulls)
    return replace(result, function=name, args=(value,)) if name == "last_value" else result
