"""Multi-table joins on Dask that plan themselves.

    import dxjoin as dx

    flights = dx.scan("flights/")
    flights.join("planes.csv", on="tailnum").filter("seats > 100").to_parquet("out/")

docs/architecture.md follows that query through the folders.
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
    from dxjoin.dataframe import accelerate, explain, merge, merge_asof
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
    "accelerate",
    "chain",
    "concat",
    "explain",
    "merge",
    "merge_asof",
    "scan",
    "sql",
]

# Loaded on first use, so that `import dxjoin` and `dxjoin --help` are quick.
_HOMES = {
    "Diagnosis": "query",
    "Plan": "execution",
    "Query": "query",
    "Run": "execution",
    "accelerate": "dataframe",
    "chain": "query",
    "concat": "query",
    "explain": "dataframe",
    "merge": "dataframe",
    "merge_asof": "dataframe",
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
