"""Every operator and scalar function: its type rule and its Polars form, side by side."""

from dxjoin.expr.functions import arithmetic, casts, comparison, logic, rounding, temporal, text
from dxjoin.expr.functions.base import Function

FUNCTIONS: dict[str, Function] = {
    **arithmetic.FUNCTIONS,
    **casts.FUNCTIONS,
    **comparison.FUNCTIONS,
    **logic.FUNCTIONS,
    **rounding.FUNCTIONS,
    **temporal.FUNCTIONS,
    **text.FUNCTIONS,
}
