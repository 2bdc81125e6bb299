"""Every operator and scalar function: its type rule and its Polars form, side by side."""

from dxjoin.expr.functions import (
    arithmetic,
    bits,
    casts,
    comparison,
    encoding,
    formats,
    logic,
    nested,
    numpy_rules,
    rounding,
    temporal,
    text,
    zones,
)
from dxjoin.expr.functions.base import Function

FUNCTIONS: dict[str, Function] = {
    **arithmetic.FUNCTIONS,
    **bits.FUNCTIONS,
    **casts.FUNCTIONS,
    **comparison.FUNCTIONS,
    **encoding.FUNCTIONS,
    **formats.FUNCTIONS,
    **logic.FUNCTIONS,
    **nested.FUNCTIONS,
    **numpy_rules.FUNCTIONS,
    **rounding.FUNCTIONS,
    **temporal.FUNCTIONS,
    **text.FUNCTIONS,
    **zones.FUNCTIONS,
}
