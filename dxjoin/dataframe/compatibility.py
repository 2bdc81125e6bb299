"""Whether this Dask is one whose private expressions dxjoin knows."""

import hashlib
import warnings
from importlib import import_module

import dask
import pandas as pd
from packaging.version import Version

_OLDEST, _NEWEST = Version("2026.1"), Version("2027.12")
_SHAPE = "a6097e727214"
"""What `shape` gives for the Dask that the translation was tested with."""

_said: set[str] = set()


def shape() -> str:
    """A digest of the parameters of every class that is translated."""
    from dxjoin.dataframe.parquet_input import READERS
    from dxjoin.dataframe.steps import STEPS

    found = []
    for kind in sorted({*STEPS, *READERS, "io.io.FromPandas"}):
        module, _, name = kind.rpartition(".")
        if module != "dxjoin":
            home = module if module.startswith("io.") else f"_{module}"
            cls = getattr(import_module(f"dask.dataframe.dask_expr.{home}"), name)
            found.append((kind, cls._parameters))
    return hashlib.sha256(repr(found).encode()).hexdigest()[:12]


def is_known() -> bool:
    """If it is not, this says so once."""
    try:
        hooks = import_module("dask._expr")
        known = (
            _OLDEST <= Version(dask.__version__) <= _NEWEST
            and Version(pd.__version__).major == 3
            and "optimize_until" in hooks.optimize.__code__.co_names
            and callable(hooks.optimize_until)
            and callable(hooks.Expr.simplify_once)
            and shape() == _SHAPE
        )
    except (ImportError, AttributeError, ValueError):
        known = False
    versions = f"Dask {dask.__version__} with pandas {pd.__version__}"
    if not known and versions not in _said:
        _said.add(versions)
        message = f"dxjoin does not know the internals of {versions}, so Dask will run all merges."
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return known
