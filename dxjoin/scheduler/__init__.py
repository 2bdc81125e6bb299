"""Join ordering: (join graph, costs) -> tree. It knows nothing of Dask or of files."""

from dxjoin.scheduler.dp import dp
from dxjoin.scheduler.explicit import resolve
from dxjoin.scheduler.greedy import greedy
from dxjoin.scheduler.naive import naive
from dxjoin.scheduler.problem import Costs, Graph, Scheduler, Tree, members, tables_of

__all__ = [
    "Costs",
    "Graph",
    "Scheduler",
    "Tree",
    "dp",
    "greedy",
    "members",
    "naive",
    "resolve",
    "tables_of",
]
