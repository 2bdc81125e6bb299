"""The aggregates that SQL can call by name, as expressions over those of `dxjoin.expr`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from sqlglot import exp

from dxjoin import types
from dxjoin.errors import QueryError
from dxjoin.expr import aggregate, call, cast, literal, sort_key, struct
from dxjoin.expr.aggregates import AGGREGATES, can_interpolate, per_freedom, quantile
from dxjoin.expr.functions.base import BIGINT, BOOLEAN, DOUBLE, TEXT, constant
from dxjoin.expr.parse import Syntax, allow, written
from dxjoin.expr.tree import AggregateCall, Call, Expr

NULL = literal(None)


@dataclass(frozen=True)
class OrderedValue:
    value: Expr
    descending: bool
    nulls_last: bool


@dataclass(frozen=True)
class Use:
    """What is written around an aggregate's arguments. `add` gives a call's result."""

    add: Callable[[AggregateCall], Expr]
    distinct: bool = False
    condition: Expr | None = None
    order: Sequence[OrderedValue] = ()

    def kept(self, value: Expr, *required: Expr) -> Expr:
        """Null, which every aggregate skips, where FILTER fails or a required value is null."""
        tests = [call("is_not_null", arg) for arg in required]
        tests = tests if self.condition is None else [self.condition, *tests]
        return call("case", call("and", *tests), value, NULL) if tests else value

    def of(self, function: str, value: Expr, *required: Expr) -> Expr:
        return self.add(aggregate(function, self.kept(value, *required), self.distinct))


def _plain(function: str, use: Use, value: Expr) -> Expr:
    return use.of(function, value)


def _logical(function: str, use: Use, value: Expr) -> Expr:
    return use.of(function, cast(value, BOOLEAN))


def _count(use: Use, value: Expr | None = None) -> Expr:
    if value is None and use.condition is None:
        return use.add(aggregate("count"))
    return use.of("count", literal(True) if value is None else value)


def _at_extreme(
    function: str, use: Use, value: Expr, keys: Sequence[Expr], *required: Expr
) -> Expr:
    """Structs compare a field at a time, so the least of them has the value at the least key."""
    fields = {f"key{number}": key for number, key in enumerate(keys)} | {"value": value}
    return call("field", use.of(function, struct(fields), *required), literal("value"))


def _arg(function: str, skips_nulls: bool, use: Use, value: Expr, key: Expr) -> Expr:
    return _at_extreme(function, use, value, [key], key, *[value] * skips_nulls)


def _end(last: bool, skips_nulls: bool, use: Use, value: Expr) -> Expr:
    required = [value] * skips_nulls
    if not use.order:
        return call("field", use.of("any", struct({"value": value})), literal("value"))
    if len(directions := {key.descending for key in use.order}) > 1:
        return call("element", _list(use, value, *required), literal(-1 if last else 1))
    keys = []
    for key in use.order:
        keys += [call("is_null" if key.descending != key.nulls_last else "is_not_null", key.value)]
        keys += [key.value]
    return _at_extreme("max" if last != directions.pop() else "min", use, value, keys, *required)


def _any_value(use: Use, value: Expr) -> Expr:
    return _end(False, True, use, value) if use.order else use.of("any", value)


def _list(use: Use, value: Expr, *required: Expr, shown: Expr | None = None) -> Expr:
    """The group's values, or what each is `shown` as."""
    if use.distinct and any(key.value != value for key in use.order):
        raise QueryError("With DISTINCT, an aggregate's ORDER BY can use only its argument.")
    fields = {"value": shown or value}
    fields |= {f"key{number}": sort_key(key.value) for number, key in enumerate(use.order)}
    flags = [literal(flag) for key in use.order for flag in (key.descending, key.nulls_last)]
    return call("sorted_values", use.of("list", struct(fields), *required), *flags)


def _string_agg(use: Use, value: Expr, separator: Expr | None = None) -> Expr:
    separator = separator or literal(",")
    constant(separator, "The separator of string_agg")
    text = cast(value, TEXT)
    items = _list(use, value, value, shown=text) if use.order else use.of("list", text)
    return call("array_to_string", items, separator)


def _quantile(interpolated: bool, use: Use, value: Expr, fraction: Expr) -> Expr:
    if isinstance(fraction, Call) and fraction.function == "list_value":
        results = [_quantile(interpolated, use, value, one) for one in fraction.args]
        return call("case", call("is_not_null", results[0]), call("list_value", *results), NULL)
    if not types.is_number(fraction.type) or (share := constant(fraction, "A quantile")) is None:
        raise QueryError("A quantile is a number between 0 and 1, or a list of them.")
    if any(key.descending for key in use.order):
        share = -share or 1
    wanted = quantile(
        use.kept(value), float(share), interpolated=interpolated, distinct=use.distinct
    )
    return use.add(wanted)


def _percentile(interpolated: bool, use: Use, fraction: Expr) -> Expr:
    if len(use.order) != 1:
        raise QueryError("A percentile needs WITHIN GROUP (ORDER BY value).")
    return _quantile(interpolated, use, use.order[0].value, fraction)


def _median(use: Use, value: Expr) -> Expr:
    return _quantile(can_interpolate(value.type), use, value, literal(0.5))


def _mode(use: Use, value: Expr | None = None) -> Expr:
    if value is None and len(use.order) != 1:
        raise QueryError("mode needs an argument.")
    return use.of("mode", value or use.order[0].value)


def _regression(name: str, use: Use, y: Expr, x: Expr) -> Expr:
    """The statistics of two variables, over the rows that have both."""
    if use.distinct or not all(types.is_number(v.type) or types.is_null(v.type) for v in (y, x)):
        raise QueryError(f"{name} takes two numbers, and no DISTINCT.")
    y, x = cast(y, DOUBLE), cast(x, DOUBLE)

    def of(function: str, value: Expr) -> Expr:
        return use.of(function, value, y, x)

    def joint() -> Expr:
        return of("m2", struct({"y": y, "x": x}))

    match name:
        case "regr_count":
            return cast(of("count", x), BIGINT)
        case "regr_avgx" | "regr_avgy":
            return of("avg", x if name == "regr_avgx" else y)
        case "covar_pop" | "covar_samp":
            return per_freedom(joint(), of("count", x), name == "covar_samp")
        case "corr":
            return call("div", joint(), call("sqrt", call("mul", of("m2", x), of("m2", y))))
    slope = call("div", joint(), of("m2", x))
    if name == "regr_slope":
        return slope
    intercept = call("sub", of("avg", y), call("mul", slope, of("avg", x)))
    return call("case", call("ne", of("m2", x), literal(0)), intercept, NULL)


_REGRESSIONS = ["corr", "covar_pop", "covar_samp"]
_REGRESSIONS += [f"regr_{part}" for part in ("count", "avgx", "avgy", "slope", "intercept")]
# The least and the most arguments, and the expansion.
_FUNCTIONS: dict[str, tuple[int, int, Callable[..., Expr]]] = {
    **{name: (1, 1, partial(_plain, name)) for name in AGGREGATES if name != "any"},
    **{name: (2, 2, partial(_regression, name)) for name in _REGRESSIONS},
    "count": (0, 1, _count),
    "any_value": (1, 1, _any_value),
    "approx_count_distinct": (
        1,
        1,
        lambda use, x: Use(use.add, True, use.condition).of("count", x),
    ),
    "arg_max": (2, 2, partial(_arg, "max", True)),
    "arg_min": (2, 2, partial(_arg, "min", True)),
    "arg_max_null": (2, 2, partial(_arg, "max", False)),
    "arg_min_null": (2, 2, partial(_arg, "min", False)),
    "bool_and": (1, 1, partial(_logical, "min")),
    "bool_or": (1, 1, partial(_logical, "max")),
    "count_if": (1, 1, partial(_logical, "sum")),
    "first": (1, 1, partial(_end, False, False)),
    "last": (1, 1, partial(_end, True, False)),
    "geomean": (1, 1, lambda use, x: call("exp", use.of("avg", call("ln", x)))),
    "list": (1, 1, _list),
    "median": (1, 1, _median),
    "mode": (0, 1, _mode),
    "percentile_cont": (1, 1, partial(_percentile, True)),
    "percentile_disc": (1, 1, partial(_percentile, False)),
    "quantile_cont": (2, 2, partial(_quantile, True)),
    "quantile_disc": (2, 2, partial(_quantile, False)),
    "string_agg": (1, 2, _string_agg),
}
AGGREGATE_NAMES = {name: name for name in _FUNCTIONS} | {
    "approx_quantile": "quantile_disc",
    "arbitrary": "first",
    "argmax": "arg_max",
    "argmin": "arg_min",
    "array_agg": "list",
    "count_star": "count",
    "countif": "count_if",
    "geometric_mean": "geomean",
    "group_concat": "string_agg",
    "listagg": "string_agg",
    "max_by": "arg_max",
    "mean": "avg",
    "min_by": "arg_min",
    "quantile": "quantile_disc",
    "stddev": "stddev_samp",
    "variance": "var_samp",
}


def aggregate_parts(node: Syntax) -> tuple[str, list[Syntax], bool, Syntax, list[Syntax]]:
    """The function's name, its arguments, DISTINCT, FILTER's condition, and the sort keys."""
    condition, order, distinct = None, [], False
    if isinstance(node, exp.Filter):
        condition, node = node.expression.this, node.this
    if isinstance(node, exp.WithinGroup):
        order, node = node.expression.expressions, node.this
    if not isinstance(node, exp.Anonymous) or (name := node.name.lower()) not in AGGREGATE_NAMES:
        raise QueryError(
            f"FILTER and WITHIN GROUP apply to aggregates. {written(node)} is not one."
        )
    args = node.expressions
    if args and isinstance(args[-1], exp.Order):
        args, order = [*args[:-1], *filter(None, [args[-1].this])], args[-1].expressions
    match args:
        case [exp.Star() as star]:
            allow(star)
            args = []
        case [exp.Distinct() as listed, *others]:
            allow(listed, "expressions")
            args, distinct = [*listed.expressions, *others], True
    for key in order:
        allow(key, "this", "desc", "nulls_first")
    return name, args, distinct, condition, order


def aggregate_value(name: str, args: Sequence[Expr], use: Use) -> Expr:
    least, most, expand = _FUNCTIONS[AGGREGATE_NAMES[name]]
    if not args and least:
        raise QueryError(f"{name} needs an argument. Only count takes *.")
    if not least <= len(args) <= most:
        raise QueryError(
            f"{name} takes {('one argument', 'two arguments')[most - 1]}, not {len(args)}."
        )
    return expand(use, *args)
