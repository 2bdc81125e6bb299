"""Fixtures that every test module may use."""

import os
from pathlib import Path

import pytest

from dxjoin import thresholds


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes on loopback. Work goes to them only through the `client` fixture."""
    import dask
    from distributed import LocalCluster

    # Dask gives all its workers one hash seed. Those started by hand need not have one.
    seeds = dask.config.set({"distributed.nanny.pre-spawn-environ.PYTHONHASHSEED": "random"})

    with (
        seeds,
        # By default a worker that is killed again soon after a restart is given up for good.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            env={"POLARS_MAX_THREADS": "1"},
        ) as started,
    ):
        yield started


@pytest.fixture
def client(cluster):
    """Makes `cluster` the current one for a test."""
    from distributed import Client

    with Client(cluster) as current:
        yield current


@pytest.fixture(scope="session")
def public_data():
    """The folder of public test files that DXJOIN_TEST_DATA names."""
    if not os.environ.get("DXJOIN_TEST_DATA"):
        pytest.skip("DXJOIN_TEST_DATA is not set")
    return Path(os.environ["DXJOIN_TEST_DATA"])


def lower_thresholds(monkeypatch):
    for name in filter(str.isupper, dir(thresholds)):
        monkeypatch.setattr(thresholds, name, 0)


@pytest.fixture
def large_paths(monkeypatch):
    """Sends even a few rows through the code that large inputs take."""
    lower_thresholds(monkeypatch)


@pytest.fixture(params=["small paths", "large paths"])
def both_paths(request, monkeypatch):
    """Runs a test on each side of every size threshold."""
    if request.param == "large paths":
        lower_thresholds(monkeypatch)
