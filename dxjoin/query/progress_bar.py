"""Progress under a notebook's cell. It is plain HTML, so it needs no widget extension."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from html import escape
from typing import Any

from dxjoin import execution

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.25
_showing = ContextVar("showing", default=False)


@contextmanager
def progress_bar() -> Iterator[None]:
    """Shows the running stage once work has taken a while, and leaves nothing behind."""
    ipython = sys.modules.get("IPython")
    if _showing.get() or not hasattr(ipython and ipython.get_ipython(), "kernel"):
        yield
        return
    bar = _Bar()
    # A kernel sends a thread's output to the cell that started the thread. Dask's threads, which
    # report the progress, may date from an earlier cell.
    painter = threading.Thread(target=copy_context().run, args=(bar.paint,), daemon=True)
    token = _showing.set(True)
    painter.start()
    try:
        with execution.progress(bar.report):
            yield
    finally:
        _showing.reset(token)
        bar.finished.set()
        painter.join()


class _Bar:
    def __init__(self) -> None:
        self.finished = threading.Event()
        self._start = time.monotonic()
        self._state = "planning", 0, 0

    def report(self, stage: str, done: int, total: int) -> None:
        self._state = stage, done, total

    def paint(self) -> None:
        from IPython.display import display

        if self.finished.wait(_QUIET_SECONDS):
            return
        shown = display(self._picture(), raw=True, display_id=True)
        while not self.finished.wait(_REDRAW_SECONDS):
            shown.update(self._picture(), raw=True)
        shown.update({"text/plain": "", "text/html": ""}, raw=True)

    def _picture(self) -> dict[str, Any]:
        stage, done, total = self._state
        tasks = f": {done:,} of {total:,} tasks" if total else ""
        text = f"{stage.replace('_', ' ')}{tasks}, {time.monotonic() - self._start:.0f} s"
        amount = f' value="{done}" max="{total}"' if total else ""
        return {"text/plain": text, "text/html": f"<progress{amount}></progress> {escape(text)}"}
