"""What can be said of an expression without its data."""

import weakref
from collections.abc import Callable, Collection
from functools import wraps
from typing import TypeVar

from dxjoin.expr.depth import room_for
from dxjoin.expr.functions import FUNCTIONS
from dxjoin.expr.tree import Call, Column, Expr, Literal, calls_in

T = TypeVar("T")
_SHALLOW = 32


def remembered(function: Callable[[Expr], T]) -> Callable[[Expr], T]:
    """Cache by identity. Equality will not do: two clients may give one column id two types."""
    results: dict[int, T] = {}

    @wraps(function)
    def lookup(expr: Expr) -> T:
        key = id(expr)
        if key not in results:
            if isinstance(expr, Call) and expr.depth > _SHALLOW and not _known(expr, results):
                for call in calls_in(*expr.args):
                    lookup(call)  # From the leaves up, so that none recurses.
            results[key] = function(expr)
            weakref.finalize(expr, results.pop, key, None).atexit = False
        return results[key]

    return lookup


def _known(call: Call, results: Collection[int]) -> bool:
    return all(id(arg) in results for arg in call.args if isinstance(arg, Call))


@remembered
def can_fail(expr: Expr) -> bool:
    """Whether some row could make it raise, so that it must not see rows that a query excludes."""
    if not isinstance(expr, Call):
        return False
    return FUNCTIONS[expr.function].fails(expr) or any(map(can_fail, expr.args))


def can_be_true_on_nulls(predicate: Expr, null_columns: Collection[Column]) -> bool:
    """False only if the predicate is sure to reject a row in which all these columns are null."""

    nulls: set[Expr] = set(null_columns)

    def is_null(expr: Expr) -> bool:
        return expr.value is None if isinstance(expr, Literal) else expr in nulls

    def gives_null(expr: Call) -> bool:
        match expr:
            case Call("case", args):
                return all(map(is_null, (*args[1::2], args[-1])))
            case Call("coalesce" | "greatest" | "least" | "and" | "or", args):
                return all(map(is_null, args))
        return FUNCTIONS[expr.function].strict and any(map(is_null, expr.args))

    def can_be(expr: Expr, truth: bool) -> bool:
        match expr:
            case Literal():
                return expr.value is truth
            case Call("not", (arg,)):
                return can_be(arg, not truth)
            case Call("and" | "or", args):
                needed = all if (expr.function == "and") == truth else any
                return needed(can_be(arg, truth) for arg in args)
            case Call("is_null" | "is_not_null", (arg,)) if is_null(arg):
                return (expr.function == "is_null") == truth
        return not is_null(expr)

    for call in calls_in(predicate):
        if gives_null(call):
            nulls.add(call)
    with room_for(getattr(predicate, "depth", 0)):
        return can_be(predicate, True)
