"""What can be said of an expression without its data."""

import weakref
from collections.abc import Callable, Collection
from functools import wraps
from typing import TypeVar

from dxjoin.expr.functions import FUNCTIONS
from dxjoin.expr.tree import Call, Column, Expr, Literal

T = TypeVar("T")


def remembered(function: Callable[[Expr], T]) -> Callable[[Expr], T]:
    """Cache by identity. Equality will not do: two clients may give one column id two types."""
    results: dict[int, T] = {}

    @wraps(function)
    def lookup(expr: Expr) -> T:
        key = id(expr)
        if key not in results:
            results[key] = function(expr)
            weakref.finalize(expr, results.pop, key, None).atexit = False
        return results[key]

    return lookup


@remembered
def can_fail(expr: Expr) -> bool:
    """Whether some row could make it raise, so that it must not see rows that a query excludes."""
    if not isinstance(expr, Call):
        return False
    return FUNCTIONS[expr.function].fails(expr) or any(map(can_fail, expr.args))


def can_be_true_on_nulls(predicate: Expr, null_columns: Collection[Column]) -> bool:
    """False only if the predicate is sure to reject a row in which all these columns are null."""

    def is_null(expr: Expr) -> bool:
        match expr:
            case Column():
                return expr in null_columns
            case Literal():
                return expr.value is None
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

    return can_be(predicate, True)
