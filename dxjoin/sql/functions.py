"""The functions that SQL can call by name, in terms of those of `dxjoin.expr`."""

import difflib
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime
from functools import partial

from dxjoin.errors import QueryError
from dxjoin.expr import aggregate, call, cast, literal
from dxjoin.expr.aggregates import AGGREGATES
from dxjoin.expr.functions import FUNCTIONS
from dxjoin.expr.functions.base import BOOLEAN, DATE
from dxjoin.expr.functions.comparison import COMPARISONS
from dxjoin.expr.functions.temporal import PART_FUNCTIONS
from dxjoin.expr.tree import AggregateCall, Expr

NULL = literal(None)
_OPERATORS = {
    *COMPARISONS,
    *("and", "or", "not", "in", "is_null", "is_not_null", "case", "like", "append", "only_row"),
    *("add", "sub", "mul", "div", "idiv", "neg", "cast", "try_cast", "exact_cast"),
    *("add_months", "time_add", "time_sub", "time_mul"),
}
_NAMES = {name: name for name in FUNCTIONS if name not in _OPERATORS} | {
    "ceiling": "ceil",
    "char_length": "length",
    "character_length": "length",
    "date_add": "add",
    "datediff": "date_diff",
    "datepart": "date_part",
    "datetrunc": "date_trunc",
    "instr": "strpos",
    "lcase": "lower",
    "len": "length",
    "power": "pow",
    "prefix": "starts_with",
    "substr": "substring",
    "suffix": "ends_with",
    "ucase": "upper",
}
AGGREGATE_NAMES = {name: name for name in AGGREGATES if name != "any"} | {
    "any_value": "any",
    "bool_and": "min",
    "bool_or": "max",
    "count_if": "sum",
    "count_star": "count",
    "mean": "avg",
    "stddev": "stddev_samp",
    "variance": "var_samp",
}


def _concat_ws(separator: Expr, *parts: Expr) -> Expr:
    """Each part that is not null gets a separator before it, and the first separator is cut."""
    joined = call("concat", *(call("append", separator, part) for part in parts))
    return call("substring", joined, call("add", call("length", separator), literal(1)))


# The number of arguments, or None for two or more, and the expansion.
_MACROS: dict[str, tuple[int | None, Callable[..., Expr]]] = {
    "concat_ws": (None, _concat_ws),
    "date": (1, lambda value: cast(value, DATE)),
    "if": (3, partial(call, "case")),
    "ifnull": (2, partial(call, "coalesce")),
    "nullif": (2, lambda a, b: call("case", call("eq", a, b), NULL, a)),
    "now": (0, lambda: literal(datetime.now(UTC))),
    "today": (0, lambda: literal(date.today())),
    **{part: (1, partial(call, "date_part", literal(part))) for part in PART_FUNCTIONS},
}


def check_known(name: str) -> None:
    if name not in _NAMES and name not in _MACROS and name not in AGGREGATE_NAMES:
        nearest = difflib.get_close_matches(name, [*_NAMES, *_MACROS, *AGGREGATE_NAMES], 1, 0.8)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else "See docs/sql.md for what is."
        raise QueryError(f"The function {name} is not supported. {hint}")


def scalar_call(name: str, args: Sequence[Expr]) -> Expr:
    if name in _NAMES:
        return call(_NAMES[name], *args)
    count, expand = _MACROS[name]
    if len(args) < 2 if count is None else len(args) != count:
        wanted = "two or more" if count is None else count
        raise QueryError(f"{name} takes {wanted} argument(s), not {len(args)}.")
    return expand(*args)


def aggregate_call(
    name: str, args: Sequence[Expr], distinct: bool, condition: Expr | None
) -> AggregateCall:
    """FILTER's condition makes the argument null, which every aggregate skips."""
    if len(args) > 1:
        raise QueryError(f"{name} takes one argument, not {len(args)}.")
    arg = args[0] if args else None
    function = AGGREGATE_NAMES[name]
    if arg is not None and name in ("bool_and", "bool_or", "count_if"):
        arg = cast(arg, BOOLEAN)
    if condition is not None and (arg is not None or function == "count"):
        arg = call("case", condition, literal(True) if arg is None else arg, NULL)
    return aggregate(function, arg, distinct)
