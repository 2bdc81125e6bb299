"""Unaligned access by address, for kernels that walk bytes. Callers check their own bounds."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe import numbers
from numba.extending import intrinsic

SLACK = 64
"""Spare bytes after a buffer, so that a kernel may move whole words past its end."""


_POOLED_FROM_BYTES = 2**16


def empty(count: int, dtype: Any) -> np.ndarray:
    """Like np.empty, from Arrow's pool: malloc hands large blocks back to the system, which then
    has to map and clear every page again for the next batch.
    """
    size = count * np.dtype(dtype).itemsize
    if size < _POOLED_FROM_BYTES:
        return np.empty(count, dtype)
    return np.frombuffer(pa.allocate_buffer(size), dtype)


def filled(count: int, value: int, dtype: Any) -> np.ndarray:
    array = empty(count, dtype)
    array.fill(value)
    return array


def buffer(size: int) -> np.ndarray:
    return empty(size + SLACK, np.uint8)


def _operation(result: Any, emit: Callable[..., Any]) -> Callable[..., Any]:
    """The typing and the code of an operation on 64-bit integers."""

    def typed(*given: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            value = emit(builder, *args)
            return context.get_dummy_value() if result is types.void else value

        return result(*[types.int64] * len(given)), generate

    return typed


def _pointer(builder: Any, address: Any, bits: int = 8) -> Any:
    return builder.inttoptr(address, ir.IntType(bits).as_pointer())


def _loader(bits: int) -> Any:
    def emit(builder: Any, address: Any) -> Any:
        value = builder.load(_pointer(builder, address, bits), align=1)
        return value if bits == 64 else builder.zext(value, ir.IntType(64))

    return intrinsic(lambda _, address: _operation(types.int64, emit)(address))


def _storer(bits: int) -> Any:
    def emit(builder: Any, address: Any, value: Any) -> None:
        narrow = value if bits == 64 else builder.trunc(value, ir.IntType(bits))
        builder.store(narrow, _pointer(builder, address, bits), align=1)

    return intrinsic(lambda _, address, value: _operation(types.void, emit)(address, value))


def _move(builder: Any, to: Any, source: Any, size: Any) -> None:
    cgutils.raw_memmove(builder, _pointer(builder, to), _pointer(builder, source), size, 1)


def _touch(builder: Any, address: Any) -> None:
    i32 = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, i32, i32, i32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [_pointer(builder, address), i32(0), i32(3), i32(1)])


count_ones: Any = intrinsic(
    lambda _, word: _operation(types.int64, lambda builder, value: builder.ctpop(value))(word)
)
swap_bytes: Any = intrinsic(
    lambda _, word: _operation(types.int64, lambda builder, value: builder.bswap(value))(word)
)
trailing_zeros: Any = numbers.trailing_zeros
load8, load32, load64 = _loader(8), _loader(32), _loader(64)
store8, store32, store64 = _storer(8), _storer(32), _storer(64)
move: Any = intrinsic(lambda _, to, source, size: _operation(types.void, _move)(to, source, size))
touch: Any = intrinsic(lambda _, address: _operation(types.void, _touch)(address))
"""Starts loading an address into the cache. It never faults."""
