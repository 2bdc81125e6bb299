"""A query on the client. `run.py` has the life of a query."""

from dxjoin.exchange.clients import connect, local_cluster
from dxjoin.exchange.jobs import progress
from dxjoin.exchange.runners import map_tasks
from dxjoin.execution.calibration import calibrate
from dxjoin.execution.persisting import persist
from dxjoin.execution.run import Run, collect, count, defer, explain, lazy, stream, write
from dxjoin.execution.statistics import TableStatistics, statistics
from dxjoin.kernels.compiled import compile_all as warm_up
from dxjoin.plan.explain import Plan

__all__ = [
    "Plan",
    "Run",
    "TableStatistics",
    "calibrate",
    "collect",
    "connect",
    "count",
    "defer",
    "explain",
    "lazy",
    "local_cluster",
    "map_tasks",
    "persist",
    "progress",
    "statistics",
    "stream",
    "warm_up",
    "write",
]
