"""dxjoin's own nodes in a Dask expression."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from dask.dataframe.dask_expr._expr import Blockwise, Expr

from dxjoin.dataframe.encoding import dtypes

_WIDER = {"i": np.dtype("float64"), "u": np.dtype("float64"), "b": np.dtype(object)}


@dataclass(frozen=True, eq=False)
class Opaque:
    """An operand that Dask neither looks into nor hashes."""

    value: Any
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        return self.token


class Planned(Expr):
    """Stands for a region while Dask's optimiser finds which of its columns the rest needs."""

    _parameters = ["original", "declared"]  # noqa: RUF012

    @cached_property
    def _meta(self) -> Any:
        return self.original.value._meta

    def _divisions(self) -> Any:
        return self.declared

    def __str__(self) -> str:
        return f"Planned({self.original.token[:7]})"


class Redeclared(Blockwise):
    """A frame with the dtypes that its partitions were found to have."""

    _parameters = ["frame", "meta", "places"]  # noqa: RUF012

    @cached_property
    def _meta(self) -> Any:
        return self.meta

    @staticmethod
    def operation(partition: Any, meta: Any, places: tuple[int, ...]) -> Any:
        """Only what a gap would widen is converted, as when Dask puts partitions together."""
        if partition.ndim == 1:
            return _widened(partition, meta.dtype)
        partition = partition.copy(deep=False)
        for place, dtype in enumerate(meta.dtypes):
            partition.isetitem(place, _widened(partition.iloc[:, place], dtype))
        return partition


def _widened(values: pd.Series, dtype: Any) -> pd.Series:
    return values.astype(dtype) if _widens(values.dtype, dtype) else values


def _widens(narrow: Any, wide: Any) -> bool:
    return isinstance(narrow, np.dtype) and narrow.kind in _WIDER and wide == _WIDER[narrow.kind]


def redeclared(expr: Any, found: Mapping[int, Any]) -> Redeclared | None:
    """The frame with these dtypes for some of its fields; None if its partitions disagree."""
    meta, declared = expr._meta.copy(), dtypes(expr._meta)
    width = len(declared) - meta.index.nlevels
    for place, dtype in found.items():
        if isinstance(expr, Redeclared) and place in expr.places:
            return None
        if _widens(dtype, declared[place]):
            dtype = declared[place]
        if place >= width:
            if meta.index.nlevels > 1:
                return None
            meta.index = pd.Index([], dtype=dtype, name=meta.index.name)
        elif meta.ndim == 1:
            meta = pd.Series([], meta.index, dtype, meta.name)
        else:
            meta.isetitem(place, pd.Series([], meta.index, dtype))
    if isinstance(expr, Redeclared):
        return Redeclared(expr.frame, meta, (*expr.places, *found))
    return Redeclared(expr, meta, tuple(found))
