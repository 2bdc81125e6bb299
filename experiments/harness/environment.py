"""The hardware and versions that a record carries."""

import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
from dask.system import CPU_COUNT

_PACKAGES = ("dxjoin", "dask", "distributed", "numba", "numpy", "pandas", "polars", "pyarrow")


def describe(client: Any) -> dict[str, Any]:
    threads = client.nthreads() if client else {}
    facts = {
        "processor": _processor(),
        "cores": CPU_COUNT,
        "memory_bytes": psutil.virtual_memory().total,
        "system": platform.platform(),
        "workers": len(threads),
        "worker_threads": sum(threads.values()),
        "python": platform.python_version(),
    }
    for package in (*_PACKAGES, "pybloom-live"):
        with suppress(metadata.PackageNotFoundError):
            facts[package] = metadata.version(package)
    return facts


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
