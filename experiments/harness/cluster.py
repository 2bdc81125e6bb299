"""The cluster that a sweep runs on."""

import os.path
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dxjoin.errors import ClusterError

_CONNECT_SECONDS = 15


@contextmanager
def connect(given: Namespace) -> Iterator[Any]:
    """A Client of --cluster or of new worker processes on loopback, or None for --workers 0."""
    from dxjoin import execution

    if given.cluster:
        with join(given.cluster) as client:
            yield client
    elif given.workers:
        with execution.local_cluster(given.workers, dashboard_port=given.dashboard_port) as client:
            yield client
    else:
        yield None


@contextmanager
def join(address: str, workers: int = 1, seconds: int = _CONNECT_SECONDS) -> Iterator[Any]:
    """A Client of a running scheduler, once it has this many workers."""
    from dxjoin.execution import connect as client_of

    with client_of(address, seconds) as client:
        try:
            client.wait_for_workers(workers, timeout=seconds)
        except TimeoutError:
            raise ClusterError(f"Too few workers joined {address}. Start `dask worker`.") from None
        yield client


def check_shared(client: Any, folder: str) -> None:
    """Refuses a local scratch folder that some worker cannot see."""
    if client and "://" not in folder:
        for worker, seen in client.run(os.path.isdir, folder).items():
            if not seen:
                raise ClusterError(
                    f"Worker {worker} cannot see {folder}. Give --scratch a shared folder or URL."
                )
