"""How kernels are compiled: on first use, for one signature, cached on disk, free of the GIL."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from dxjoin.kernels.memory import touch

AHEAD = 16
"""How many keys ahead a kernel asks for the cache line that it will need."""

_njit: Any = functools.partial(numba.njit, error_model="numpy", no_cfunc_wrapper=True)
inlined: Callable[[Any], Any] = _njit(forceinline=True, no_cpython_wrapper=True)

_lock = threading.Lock()
_loaders: list[Callable[[], Any]] = []


def reads(dtype: Any) -> types.Array:
    """An array argument that may be a read-only view of a Polars column."""
    return types.Array(dtype, 1, "C", readonly=True)


def writes(dtype: Any) -> types.Array:
    return types.Array(dtype, 1, "C")


def kernel(*signature: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        dispatcher = _njit(nogil=True)(function)

        @functools.cache
        def load() -> Any:
            with _lock:
                if not dispatcher.signatures:
                    # With nowhere to write, each process compiles for itself.
                    with contextlib.suppress(RuntimeError):
                        dispatcher.enable_caching()
                    if not _load_cached(dispatcher, signature):
                        dispatcher.compile(signature)
                    dispatcher.disable_compile()
            return dispatcher

        _loaders.append(load)
        return functools.wraps(function)(lambda *args: load()(*args))

    return decorate


def _load_cached(dispatcher: Any, signature: Any) -> bool:
    """`compile` would find it too, but first imports all that numba can compile, and scipy."""
    context = dispatcher.targetctx
    with global_compiler_lock, contextlib.suppress(AttributeError, OSError):
        rtsys.initialize(context)
        if (found := dispatcher._cache._load_overload(signature, context)) is not None:
            dispatcher.add_overload(found)
    return bool(dispatcher.signatures)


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


@inlined
def prefetch(array: Any, index: Any) -> None:
    touch(np.int64(array.ctypes.data) + np.int64(index) * array.itemsize)
