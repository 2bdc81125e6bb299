"""Running stages that do not depend on each other at the same time.

Each branch of the plan is walked by a thread of its own, but only one walks at a time: a branch
gives way only while it waits for a stage. So the walk needs no other locks.
"""

import contextvars
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_MOST_BRANCHES = 8


class Replan(Exception):
    """Abandons a plan, but not the stages that are running: the next plan will use their rows."""


class Overlap:
    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._walker: threading.Thread | None = None

    @contextmanager
    def waiting(self) -> Iterator[None]:
        if self._walker is not threading.current_thread():
            yield
            return
        self._give_way()
        try:
            yield
        finally:
            self._take_turn()

    def together(self, branches: Sequence[Callable[[], T]]) -> list[T]:
        if len(branches) < 2:
            return [branch() for branch in branches]
        results: list[Any] = [None] * len(branches)
        waiting, ends = iter(enumerate(branches)), queue.SimpleQueue[BaseException | None]()

        def walk() -> None:
            self._take_turn()
            try:
                for number, branch in waiting:
                    results[number] = branch()
                ends.put(None)
            except BaseException as error:
                ends.put(error)
            finally:
                self._give_way()

        count, replan = min(len(branches), _MOST_BRANCHES), None
        with self.waiting():
            for _ in range(count):
                context = contextvars.copy_context()
                threading.Thread(target=context.run, args=[walk], daemon=True).start()
            for _ in range(count):
                if isinstance(error := ends.get(), Replan):
                    replan = error
                elif error is not None:
                    raise error
        if replan:
            raise Replan
        return results

    def _take_turn(self) -> None:
        self._turn.acquire()
        self._walker = threading.current_thread()

    def _give_way(self) -> None:
        self._walker = None
        self._turn.release()
