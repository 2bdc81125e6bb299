"""Where tasks run: on the current Client, or on this process's threads."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.config

from dxjoin.exchange.dask_internals import in_task
from dxjoin.exchange.in_process import InProcess
from dxjoin.exchange.jobs import Job
from dxjoin.exchange.on_cluster import OnCluster

Runner = InProcess | OnCluster

_LOCAL_SCHEDULERS = ("threads", "threading", "sync", "synchronous", "single-threaded")


def current_runner() -> Runner:
    # Without `distributed` imported there can be no Client, and importing it takes a while.
    distributed = sys.modules.get("distributed")
    if not distributed or in_task() or dask.config.get("scheduler", None) in _LOCAL_SCHEDULERS:
        return InProcess()
    try:
        client = distributed.Client.current()
    except ValueError:
        return InProcess()
    # On an asynchronous Client's own loop nothing can be waited for. Dask computes locally too.
    return InProcess() if client.asynchronous else OnCluster(client)


def map_tasks(name: str, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Run `function(item)` for each item, as Dask tasks."""
    if not items:
        return []
    runner = current_runner()
    try:
        return runner.run(Job(name, [partial(_apply, item) for item in items], function))
    finally:
        runner.close(failed=False)


def wait_for(collections: Sequence[Any]) -> None:
    """Until these persisted collections are computed. A failure is raised here."""
    distributed = sys.modules.get("distributed")
    for future in distributed.futures_of(list(collections)) if distributed else ():
        if error := future.exception():
            raise error


def _apply(item: Any, function: Callable[[Any], Any]) -> Any:
    return function(item)
