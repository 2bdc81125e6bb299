"""How much memory a query may use, and for what."""

from pathlib import Path

import psutil

from dxjoin.execution.runners import Runner
from dxjoin.lowering.task import Budget
from dxjoin.options import Options

_LIBRARIES = 300 * 2**20
"""What a process holds once Python, Dask, Polars, Arrow and numba are loaded."""
_LEAST_BATCH = 2**18
_CGROUP_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")


def budget_for(runner: Runner, options: Options) -> Budget:
    # Dask starts to spill at 70% of a worker's limit, and pauses the worker at 80%.
    ceiling = runner.worker_memory or _machine_memory() / runner.workers
    usable = max(0.7 * ceiling - _LIBRARIES, 0.15 * ceiling)
    if options.memory_limit:
        usable = min(usable, options.memory_limit / runner.workers)
    task = int(0.45 * usable * runner.workers / runner.threads)
    return Budget(
        held=int(0.3 * usable),
        broadcast=options.broadcast_limit or int(0.12 * usable),
        task=task,
        batch=min(options.partition_size, max(task // 6, _LEAST_BATCH)),
    )


def _machine_memory() -> int:
    limits = [psutil.virtual_memory().total]
    membership = Path("/proc/self/cgroup")
    own = membership.read_text().rpartition(":")[2].strip() if membership.exists() else "/"
    for group in (Path(own), *Path(own).parents):
        for name in _CGROUP_LIMITS:
            file = Path(f"/sys/fs/cgroup{group}", name)
            if file.exists() and (text := file.read_text().strip()).isdigit():
                limits.append(int(text))
    return int(min(limits))
