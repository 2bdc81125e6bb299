"""Work as Dask tasks, in the form that both runners take."""

import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from dask.task_spec import Task, TaskRef

from dxjoin import types
from dxjoin.errors import InputError
from dxjoin.exchange.dask_internals import queued_task
from dxjoin.exchange.stage import OpenStage, Part

Graph = dict[Any, Any]
Progress = Callable[[str, int, int], None]

listener: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def progress(callback: Progress) -> Iterator[None]:
    """Call back with a stage's name, its finished tasks and all its tasks, as stages run.

    Stages may run at the same time, and the calls may come from other threads.
    """
    outer = listener.get()

    def both(name: str, done: int, total: int) -> None:
        callback(name, done, total)
        if outer:
            outer(name, done, total)

    token = listener.set(both)
    try:
        yield
    finally:
        listener.reset(token)


@dataclass(frozen=True)
class Job:
    """Tasks that hold no rows. Task i is `calls[i](shared)`."""

    name: str
    calls: Sequence[Callable[[Any], Any]]
    shared: Any = None

    def tasks(self) -> Graph:
        name = unique(self.name)
        return {
            (name, n): Task((name, n), _call, call, self.shared)
            for n, call in enumerate(self.calls)
        }


@dataclass(frozen=True)
class Wave:
    """Some or all of a stage's tasks, numbered from `first`."""

    name: str
    placed: Sequence[tuple[Part, str | None]]
    """Parts, each with the worker where it had best run."""
    first: int = 0
    graph: Mapping[Any, Any] = field(default_factory=dict)
    inputs: Sequence[Any] = ()
    """For each part, the key in `graph` of what it is to be `given`."""
    bare: bool = False
    """Whether tasks give their ending's value alone, without their counts."""
    brief: bool = False
    """Whether, in one process, it had better run in the thread that asks than wait for another."""

    def tasks(self, opened: Any) -> Graph:
        """`opened` is an `OpenStage`, or stands for the task that gives it."""
        name, tasks = unique(self.name), {}
        for n, (part, _) in enumerate(self.placed):
            key = (name, self.first + n)
            if self.inputs:
                tasks[key] = Task(key, _run_on, opened, part, key, TaskRef(self.inputs[n]))
            else:
                tasks[key] = queued_task(key, _value if self.bare else _run, opened, part, key)
        return tasks


def unique(name: str) -> str:
    # The dashboard cuts a name at its first hyphen.
    return f"{re.sub(r'[^0-9A-Za-z]+', '_', name)}-{uuid.uuid4().hex}"


def _call(call: Callable[[Any], Any], shared: Any) -> Any:
    with types.library_errors("read the input", InputError):
        return call(shared)


def _run(opened: OpenStage, part: Part, key: tuple[str, int]) -> Any:
    return opened.run(part, key[1], key)


def _value(opened: OpenStage, part: Part, key: tuple[str, int]) -> Any:
    return _run(opened, part, key).value


def _run_on(opened: OpenStage, part: Any, key: tuple[str, int], value: Any) -> Any:
    return _run(opened, part.given(value), key)
