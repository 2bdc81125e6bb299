"""Multi-table joins on Dask that plan themselves.

    import dxjoin as dx

    flights = dx.scan("flights/")
    flights.join("planes.csv", on="tailnum").filter("seats > 100").to_parquet("out/")

That query goes through the folders like this:

1. `query` binds each call to a node of the logical plan (`plan.logical`). `io` opens the files and
   finds their schemas; `sql` resolves names and reads `seats > 100` into a typed tree from `expr`.
2. `to_parquet` hands the plan to `execution`. `plan.rewrites` pushes the filter into the scan of
   planes, drops unused columns, and gathers the inner joins into a join graph.
3. `cost` estimates sizes from footers and a sample of the keys. `planner` asks `scheduler` for a
   join order, and `joins` for the cheapest of shuffle, broadcast and bloom for each join.
4. `lowering` turns that physical plan into Dask tasks, which call `kernels` on one partition each.
5. `execution` runs them a stage at a time, plans again if a real size is a surprise, and has `io`
   publish the output whole.

`merging` (`dx.merge`) and `cli` are other ways into step 1.
"""

import copyreg
import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from dxjoin.errors import (
    ClusterError,
    DxjoinError,
    EvaluationError,
    InputError,
    OptionError,
    OutputError,
    QueryError,
    TooLargeError,
    ValidationError,
)

if TYPE_CHECKING:
    from dxjoin.dataframe import merge
    from dxjoin.execution import Plan, Run
    from dxjoin.query import Diagnosis, Query, chain, concat, scan, sql

__all__ = [
    "ClusterError",
    "Diagnosis",
    "DxjoinError",
    "EvaluationError",
    "InputError",
    "OptionError",
    "OutputError",
    "Plan",
    "Query",
    "QueryError",
    "Run",
    "TooLargeError",
    "ValidationError",
    "chain",
    "concat",
    "merge",
    "scan",
    "sql",
]

# Loaded on first use, so that `import dxjoin` and `dxjoin --help` are quick.
_HOMES = {
    "Diagnosis": "query",
    "Plan": "execution",
    "Query": "query",
    "Run": "execution",
    "chain": "query",
    "concat": "query",
    "merge": "dataframe",
    "scan": "query",
    "sql": "query",
}


class _Package(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the subpackage dxjoin.sql would otherwise hide the function dx.sql.
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *__all__})


sys.modules[__name__].__class__ = _Package
# So that a function which uses `dx` can be sent to a worker, as with any other module.
copyreg.dispatch_table[_Package] = lambda package: (import_module, (package.__name__,))
