"""The functions that SQL can call by name, in terms of those of `dxjoin.expr`."""

import difflib
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import partial

from dxjoin import types
from dxjoin.errors import QueryError
from dxjoin.expr import call, cast, literal
from dxjoin.expr.functions import FUNCTIONS, numpy_rules
from dxjoin.expr.functions.base import BIGINT, DATE, TEXT
from dxjoin.expr.functions.comparison import COMPARISONS
from dxjoin.expr.functions.temporal import MICROSECONDS, PART_FUNCTIONS
from dxjoin.expr.tree import Call, Expr
from dxjoin.sql import access
from dxjoin.sql.aggregate_functions import AGGREGATE_NAMES

NULL = literal(None)
_OPERATORS = {
    *COMPARISONS,
    *("and", "or", "not", "in", "is_null", "is_not_null", "case", "like", "append", "only_row"),
    *("add", "sub", "mul", "div", "idiv", "neg", "cast", "try_cast", "exact_cast"),
    *("add_months", "time_add", "time_sub", "time_mul", "time_div", "time_neg", "time_abs"),
    *("lookup", "rank_of", "of_rank", "struct", "field", "element", "map_value", "sorted_values"),
    *("bitwise_and", "bitwise_or", "bitwise_not", "shift_left", "shift_right", "text_slice"),
    *("is_infinite_moment", "from_epoch_ms", "from_epoch_us", "hex_of_number", "list_length"),
    *("interpolate", *numpy_rules.FUNCTIONS),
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
    "array_contains": "list_contains",
    "array_cat": "list_concat",
    "array_concat": "list_concat",
    "array_sort": "list_sort",
    "datesub": "date_sub",
    "list_cat": "list_concat",
    "list_pack": "list_value",
    "round_even": "round_half_even",
    "string_split_regex": "regexp_split_to_array",
    "base64": "to_base64",
    "from_hex": "unhex",
    "ord": "unicode",
    "to_hex": "hex",
    "list_has": "list_contains",
    "split": "string_split",
    "str_split": "string_split",
    "string_to_array": "string_split",
    "power": "pow",
    "prefix": "starts_with",
    "substr": "substring",
    "suffix": "ends_with",
    "ucase": "upper",
}


def _concat_ws(separator: Expr, *parts: Expr) -> Expr:
    """Each part that is not null gets a separator before it, and the first separator is cut."""
    joined = call("concat", *(call("append", separator, part) for part in parts))
    return call("substring", joined, call("add", call("length", separator), literal(1)))


def _is_infinite(value: Expr) -> Expr:
    return call("is_infinite_moment" if types.is_moment(value.type) else "isinf", value)


def _is_finite(value: Expr) -> Expr:
    if types.is_moment(value.type):
        return call("not", _is_infinite(value))
    return call("isfinite", value)


def _full_match(text: Expr, pattern: Expr) -> Expr:
    whole = call("append", call("append", literal("^(?:"), pattern), literal(")$"))
    return call("regexp_matches", text, whole)


def _least_multiple(a: Expr, b: Expr) -> Expr:
    divisor = call("greatest", call("gcd", a, b), literal(1))
    return call("abs", call("mul", call("idiv", a, divisor), b))


def _units(unit: str, count: Expr) -> Expr:
    if types.is_integer(count.type):
        return call("mul", literal(timedelta(microseconds=MICROSECONDS[unit])), count)
    ticks = cast(call("mul", count, literal(MICROSECONDS[unit])), BIGINT)
    return _units("microsecond", ticks)


def _contains(whole: Expr, part: Expr) -> Expr:
    return call("list_contains" if types.is_list(whole.type) else "contains", whole, part)


# The number of arguments, or None for two or more, and the expansion.
_MACROS: dict[str, tuple[int | None, Callable[..., Expr]]] = {
    "concat_ws": (None, _concat_ws),
    "date": (1, lambda value: cast(value, DATE)),
    "if": (3, partial(call, "case")),
    "ifnull": (2, partial(call, "coalesce")),
    "nullif": (2, partial(call, "nullif")),
    **dict.fromkeys(("len", "length", "array_length", "cardinality"), (1, access.length)),
    **dict.fromkeys(("struct_extract", "list_extract", "array_extract"), (2, access.element)),
    **dict.fromkeys(("list_slice", "array_slice"), (3, access.part)),
    "epoch_ms": (1, lambda x: call("from_epoch_ms" if types.is_number(x.type) else "epoch_ms", x)),
    "hex": (1, lambda x: call("hex_of_number" if types.is_integer(x.type) else "hex", x)),
    "isinf": (1, _is_infinite),
    "isfinite": (1, _is_finite),
    "regexp_full_match": (2, _full_match),
    "bit_length": (1, lambda text: call("mul", call("strlen", text), literal(8))),
    "lcm": (2, _least_multiple),
    **{f"to_{unit}s": (1, partial(_units, unit)) for unit in MICROSECONDS},
    "typeof": (1, lambda value: literal(types.describe(value.type), TEXT)),
    "contains": (2, _contains),
    "timezone": (2, lambda zone, moment: call("at_time_zone", moment, zone)),
    "now": (0, lambda: literal(datetime.now(UTC))),
    "today": (0, lambda: literal(date.today())),
    **{part: (1, partial(call, "date_part", literal(part))) for part in PART_FUNCTIONS},
}


def scalar_names() -> list[str]:
    return list(_NAMES | _MACROS)


def check_known(name: str) -> None:
    if name not in _NAMES and name not in _MACROS and name not in AGGREGATE_NAMES:
        nearest = difflib.get_close_matches(name, [*scalar_names(), *AGGREGATE_NAMES], 1, 0.8)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else "See docs/sql.md for what is."
        raise QueryError(f"The function {name} is not supported. {hint}")


def scalar_call(name: str, args: Sequence[Expr]) -> Expr:
    if name == "make_timestamp" and len(args) == 1:
        return call("from_epoch_us", *args)
    if name not in _MACROS:
        return call(_NAMES[name], *args)
    count, expand = _MACROS[name]
    if len(args) < 2 if count is None else len(args) != count:
        wanted = "two or more" if count is None else count
        raise QueryError(f"{name} takes {wanted} argument(s), not {len(args)}.")
    return expand(*args)


def one_of(value: Expr, items: Expr) -> Expr:
    """`value IN items`, for a list that is one value."""
    if isinstance(items, Call) and items.function == "list_value":
        return call("in", value, *items.args)
    return scalar_call("contains", [items, value])
