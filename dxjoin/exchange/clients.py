"""Getting a Client: of new worker processes that listen on loopback only, or by address."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import dask.config

from dxjoin.errors import ClusterError

_CONNECT_SECONDS = 10


@contextmanager
def local_cluster(
    workers: int, memory_limit: int | str | None = None, threads: int = 1, dashboard_port: int = 0
) -> Iterator[Any]:
    """Yield a Client, which is the current one meanwhile. `memory_limit` is each worker's."""
    from distributed import Client, LocalCluster

    # Dask caps the threads of other libraries in its workers, but not those of Polars.
    capped: dict[str, Any] = {"distributed.nanny.pre-spawn-environ.POLARS_MAX_THREADS": threads}
    # By default a worker that is down again soon after a restart is given up for good.
    capped["distributed.deploy.lost-worker-timeout"] = "1h"
    with (
        _environment_restored(),
        dask.config.set(capped),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            memory_limit=memory_limit or "auto",
            host="127.0.0.1",
            dashboard_address=f"127.0.0.1:{dashboard_port}",
            worker_dashboard_address="127.0.0.1:0",
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster) as client,
    ):
        client.run(_ignore_interrupts)
        yield client


def connect(address: str, seconds: float = _CONNECT_SECONDS) -> Any:
    """A Client of a scheduler that is already running."""
    from distributed import Client

    try:
        return Client(address, timeout=seconds)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Check --cluster."
        ) from None


def _ignore_interrupts() -> None:
    """A terminal sends Ctrl-C to the workers too, but it is for the client to close them."""
    import_module("polars")  # It installs a handler of its own, so it must come first.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def _environment_restored() -> Iterator[None]:
    """A nanny sets its workers' variables in this process, for any later child to inherit."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in {*dask.config.get("distributed.nanny.pre-spawn-environ"), "POLARS_MAX_THREADS"}:
            if name in before:
                os.environ[name] = before[name]
            else:
                os.environ.pop(name, None)
