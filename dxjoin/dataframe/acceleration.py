"""`dx.accelerate`, and `dxjoin run`."""

import runpy
import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from dxjoin.dataframe import compatibility, internals
from dxjoin.errors import InputError


class Acceleration:
    """It is on from when it is made until `undo`, or until the end of its `with` block."""

    _lock = threading.Lock()
    _on: ClassVar[set["Acceleration"]] = set()
    _dasks_own: ClassVar[list[Any]] = []

    def __init__(self) -> None:
        if not compatibility.is_known():
            return
        hooks: Any = import_module("dask._expr")
        with self._lock:
            if not self._on:
                self._dasks_own[:] = [hooks.optimize_until]
                hooks.optimize_until = _optimize_until
            self._on.add(self)

    def undo(self) -> None:
        """Dask is as it was, once every call of `accelerate` has been undone."""
        with self._lock:
            if self._on == {self}:
                hooks: Any = import_module("dask._expr")
                hooks.optimize_until = self._dasks_own[0]
            self._on.discard(self)

    def __enter__(self) -> "Acceleration":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        return f"<dxjoin acceleration: {'on' if self in self._on else 'off'}>"


def accelerate() -> Acceleration:
    """From now on, the merges of every Dask DataFrame that is computed run here.

    The result's `undo()` turns it off, and so does the end of `with dx.accelerate():`.
    """
    return Acceleration()


def _optimize_until(expr: Any, stage: str) -> Any:
    from dxjoin.dataframe.takeover import take_over

    # Dask also optimises a frame, without fusing, just to show it or to learn its divisions.
    computed = stage == "simplified-physical" and not internals.has_meta(expr)
    if computed or stage == "fused":
        expr = take_over(expr, everything=True)
    return Acceleration._dasks_own[0](expr, stage)


def run_script(path: str, arguments: Sequence[str]) -> None:
    """Run a script under `accelerate`, as `python path arguments` would."""
    if not Path(path).is_file():
        raise InputError(f"There is no script {path}.")
    before = sys.argv, sys.path[:]
    sys.argv = [path, *arguments]
    sys.path.insert(0, str(Path(path).resolve().parent))
    try:
        with accelerate():
            runpy.run_path(path, run_name="__main__")
    finally:
        sys.argv, sys.path[:] = before
