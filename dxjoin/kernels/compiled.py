"""How kernels are compiled: on first use, for one signature, cached on disk, free of the GIL."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

AHEAD = 16
"""How many keys ahead a kernel asks for the cache line that it will need."""

inlined: Callable[[Any], Any] = numba.njit(inline="always")

_lock = threading.Lock()
_loaders: list[Callable[[], Any]] = []


def reads(dtype: Any) -> types.Array:
    """An array argument that may be a read-only view of a Polars column."""
    return types.Array(dtype, 1, "C", readonly=True)


def writes(dtype: Any) -> types.Array:
    return types.Array(dtype, 1, "C")


def kernel(*signature: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        dispatcher = numba.njit(cache=True, nogil=True, error_model="numpy")(function)

        @functools.cache
        def load() -> Any:
            with _lock:
                if not dispatcher.signatures:
                    dispatcher.compile(signature)
                    dispatcher.disable_compile()
            return dispatcher

        _loaders.append(load)
        return functools.wraps(function)(lambda *args: load()(*args))

    return decorate


def compile_all() -> None:
    for load in _loaders:
        load()


@inlined
def mix(word: Any) -> Any:
    """Spread a word's bits. It is a bijection, so distinct words stay distinct."""
    h = np.uint64(word)
    h = (h ^ (h >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return (h ^ (h >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)


@inlined
def scale(h: Any, size: Any) -> Any:
    """Map a hash's high half to range(size), without a division."""
    return ((h >> np.uint64(32)) * np.uint64(size)) >> np.uint64(32)


def _prefetch(_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        i32 = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, i32, i32, i32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, i32(0), i32(3), i32(1)])
        return context.get_dummy_value()

    return types.void(array, index), generate


prefetch: Any = intrinsic(_prefetch)
"""prefetch(array, index) starts loading that element into the cache. It never faults."""
