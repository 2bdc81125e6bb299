"""All that touches the private parts of `distributed`. tests/exchange pins each of them."""

import asyncio
import pickle
import sys
import weakref
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from types import MethodType
from typing import Any

from dask.task_spec import Task

RECEIPT, SUMMARY, OPEN_STAGE = "dxjoin_receipt", "dxjoin_summary", "dxjoin_stage"
"""How the keys of the tasks between a piece and its readers start."""

_KEEPER = "dxjoin_pieces"
"""The plug-in's name, and that of the client in whose name it holds pieces."""
_PIECE_BYTES = "dxjoin_bytes"
_prepared = weakref.WeakSet[Any]()


def queued_task(key: Any, function: Callable[..., Any], *arguments: Any) -> Task:
    """A task that waits for any free worker, and is not drawn to the one that has its input."""
    return Task(key, function, *arguments, _data_producer=True)


@dataclass(frozen=True)
class Seat:
    """A running task's place on a worker."""

    worker: Any
    key: Any

    @classmethod
    def of(cls, key: Any) -> "Seat | None":
        """None off a cluster, and for a task of a query that was itself started in a task."""
        if (module := sys.modules.get("distributed.worker")) is None:
            return None
        running = getattr(module.thread_state, "key", None) == key
        return cls(module.get_worker(), key) if running and in_task() else None

    @property
    def address(self) -> str:
        return self.worker.address

    def is_withdrawn(self) -> bool:
        return self.worker.state.tasks[self.key].state == "cancelled"

    def made_piece(self, size: int) -> None:
        """Have the scheduler take this task's result for a piece."""
        if self.worker not in _prepared:
            register = self.worker.scheduler.register_scheduler_plugin
            plugin = pickle.dumps(_Recipe(_keeper))
            self._begin(register(plugin=plugin, name=_KEEPER, idempotent=True)).result()
            _prepared.add(self.worker)
        self.worker.state.tasks[self.key].metadata[_PIECE_BYTES] = size

    def who_has(self, key: Any) -> list[str]:
        found = self._begin(self.worker.scheduler.who_has(keys=[key])).result()
        return sorted(found[key])

    def ask(self, address: str, connect_seconds: float, **message: Any) -> Future[Any]:
        from distributed.core import send_recv

        async def ask() -> Any:
            pool = self.worker.rpc
            comm = await pool.connect(address, timeout=connect_seconds)
            try:
                return await send_recv(comm, **message)
            except ValueError as error:  # A new worker at an old address, with no handler yet.
                raise OSError(error) from error
            finally:
                pool.reuse(address, comm)

        return self._begin(ask())

    def _begin(self, call: Any) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(call, self.worker.loop.asyncio_loop)


def in_task() -> bool:
    if (distributed := sys.modules.get("distributed")) is None:
        return False
    try:
        return distributed.get_worker() is not None
    except ValueError:
        return False


def add_handler(operation: str, handler: Callable[..., Awaitable[Any]]) -> None:
    for worker in _workers():
        if operation not in worker.handlers:
            worker.handlers[operation] = MethodType(handler, worker)


def local_directory() -> str | None:
    return next((worker.local_directory for worker in _workers()), None)


def weigh_again(key: Any, value: Any) -> None:
    """Tell the worker that has this result that it now takes less memory."""

    def store(worker: Any) -> None:
        if key in getattr(worker.data, "fast", ()):
            worker.data[key] = value

    for worker in _workers() if key else ():
        worker.loop.add_callback(store, worker)


def _workers() -> list[Any]:
    """Those of this process."""
    module = sys.modules.get("distributed.worker")
    workers = list(module.Worker._instances) if module else []
    return [worker for worker in workers if worker.status.name not in ("init", "closed", "failed")]


@dataclass(frozen=True)
class _Recipe:
    """Unpickles as what the function returns."""

    function: Callable[[], Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, ()


def _keeper() -> Any:
    from distributed import SchedulerPlugin

    return type("PieceKeeper", (_PieceKeeper, SchedulerPlugin), {})()


class _PieceKeeper:
    """Stands in for the edges from pieces to their readers.

    A piece is held while any task between it and its readers is wanted. When a piece is lost, those
    tasks are dropped too, so that Dask holds the readers back until it has made them all again.
    """

    def start(self, scheduler: Any) -> None:
        from distributed.stealing import fast_tasks

        fast_tasks.add(RECEIPT)  # To steal one would be to move its piece.
        self._scheduler = scheduler

    def transition(self, key: Any, start: str, finish: str, *_: Any, **details: Any) -> None:
        scheduler = self._scheduler
        task = scheduler.tasks[key]
        if finish == "memory" and _PIECE_BYTES in (details.get("metadata") or ()):
            task.set_nbytes(details["metadata"][_PIECE_BYTES])
            scheduler.client_desires_keys([key], _KEEPER)
            if not any(_is_wanted(link) for link in _links(task)):
                scheduler.loop.add_callback(self._release_unread, [task])
        elif start == "memory" and self._holds(task):
            scheduler.loop.add_callback(self._withdraw_links, task)
        elif finish in ("released", "forgotten", "erred") and _is_link(task):
            scheduler.loop.add_callback(self._release_unread, list(_pieces([task])))

    def _holds(self, task: Any) -> bool:
        keeper = self._scheduler.clients.get(_KEEPER)
        return keeper is not None and task in keeper.wants_what

    def _withdraw_links(self, piece: Any) -> None:
        for link in list(_links(piece)):
            if link.state == "memory" and piece.state != "memory":
                self._scheduler.transitions({link.key: "released"}, "dxjoin-piece-lost")
        self._scheduler.stimulus_queue_slots_maybe_opened(stimulus_id="dxjoin-piece-lost")

    def _release_unread(self, pieces: list[Any]) -> None:
        unread = [p.key for p in pieces if self._holds(p) and not any(map(_is_wanted, _links(p)))]
        if unread:
            self._scheduler.client_releases_keys(unread, _KEEPER)


def _is_link(task: Any) -> bool:
    return task.prefix.name in (RECEIPT, SUMMARY, OPEN_STAGE)


def _is_wanted(task: Any) -> bool:
    return task.state not in ("released", "forgotten", "erred")


def _links(task: Any) -> Iterator[Any]:
    """The tasks from this one to the readers, nearest first."""
    for dependent in task.dependents:
        if _is_link(dependent):
            yield dependent
            if dependent.prefix.name != OPEN_STAGE:
                yield from _links(dependent)


def _pieces(tasks: Iterable[Any]) -> Iterator[Any]:
    for task in tasks:
        yield from _pieces(task.dependencies) if _is_link(task) else [task]
