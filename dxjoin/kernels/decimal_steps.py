"""Sums, differences and products of decimals that fit 64 bits, read through their row numbers."""

from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl
from numba import int64, uint32

from dxjoin import types
from dxjoin.expr.tree import Call, Column, Expr, Literal
from dxjoin.kernels.buffers import series_of
from dxjoin.kernels.compiled import inlined, kernel, reads, writes
from dxjoin.kernels.memory import empty, load64
from dxjoin.kernels.operand import Operand, address_of, integer_at
from dxjoin.kernels.rows import Rows

_OPERATIONS = {"add": 0, "sub": 1, "mul": 2}


def unwidened(arg: Expr) -> Expr:
    """An operand without a cast that leaves its digits as they are."""
    match arg:
        case Call("cast", (source,)) if types.is_decimal(arg.type) and _is_exact(source):
            given, wanted = (types.as_decimal(x.type) for x in (source, arg))
            if given.scale == wanted.scale and given.precision <= wanted.precision:
                return source
    return arg


def is_step(call: Call) -> bool:
    return call.function in _OPERATIONS and types.is_decimal(call.type)


def stepped(call: Call, args: list[Expr], rows: Rows) -> pl.Series | None:
    """The result, of columns and constants. None if only the evaluator can tell whether it fits."""
    operands = [_operand(arg, rows) for arg in args]
    if None in operands:
        return None
    places: list[Any] = []
    valid = None
    for arg, operand in zip(args, filter(None, operands), strict=True):
        start, width, codes, _ = operand.in_place
        places += [start, width, 0 if isinstance(arg, Literal) else width, codes]
        if operand.valid is not None:
            valid = operand.valid if valid is None else valid & operand.valid
    wide = empty(2 * rows.height, np.int64)
    a, b = _step(_OPERATIONS[call.function], *places, wide)
    greatest = (a + 1) * (b + 1) if call.function == "mul" else a + b + 2
    if min(a, b) < 0 or greatest >= min(10**call.type.precision, 2**63):
        return None
    return series_of(call.type, wide.reshape(-1, 2), valid)


def _is_exact(arg: Expr) -> bool:
    return types.is_integer(arg.type) or types.is_decimal(arg.type)


def _operand(arg: Expr, rows: Rows) -> Operand | None:
    if isinstance(arg, Column):
        return Operand(*rows.encoded(arg.id))
    if isinstance(arg, Literal) and isinstance(arg.value, Decimal | int):
        digits = int(Fraction(arg.value) * 10 ** types.as_decimal(arg.type).scale)
        return Operand(pl.Series([digits], dtype=pl.Int64)) if abs(digits) < 2**63 else None
    return None


@inlined
def _value(start: Any, width: Any, stride: Any, codes: Any, row: Any) -> Any:
    """The low half, and a bound on its magnitude that is -1 if the high half matters."""
    address = address_of(start, stride, codes, row)
    low = integer_at(address, width)
    lost = width == 16 and load64(address + 8) != low >> 63
    return low, low ^ low >> 63 | -np.int64(lost)


@kernel(int64, *(int64, int64, int64, reads(uint32)) * 2, writes(int64))
def _step(
    operation: int,
    a: int,
    a_width: int,
    a_stride: int,
    a_codes: Any,
    b: int,
    b_width: int,
    b_stride: int,
    b_codes: Any,
    out: Any,
) -> Any:
    a_bound = b_bound = 0
    for i in range(len(out) // 2):
        x, x_size = _value(a, a_width, a_stride, a_codes, i)
        y, y_size = _value(b, b_width, b_stride, b_codes, i)
        a_bound, b_bound = a_bound | x_size, b_bound | y_size
        result = x * y if operation == 2 else x - y if operation else x + y
        out[np.uint64(2 * i)], out[np.uint64(2 * i + 1)] = result, result >> 63
    return a_bound, b_bound
