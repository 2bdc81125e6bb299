"""A Dask frame, series or scalar, as rows of a logical plan and expressions over them."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import numpy as np

from dxjoin.dataframe.columns.value import Value
from dxjoin.dataframe.internals import DaskExpr
from dxjoin.plan.logical import Node


class Arrangement(Enum):
    """What Dask's order of the rows says, beyond the `order` that the plan can give them."""

    FREE = "Dask would shuffle them, so their order says nothing"
    STORED = "Dask would keep them in the order of an input"
    ARRANGED = "the program has sorted or partitioned them"


class Numbering(Enum):
    """An index that pandas made by counting the rows of each partition."""

    ANY = "The rows were in no set order, so any count will do"
    IN_ORDER = "It counts the rows in their `order`"
    LOST = "It counted them in an order that they no longer have"


@dataclass(frozen=True)
class OrderKey:
    value: Value
    descending: bool = False
    missing_last: bool = True

    def reversed(self) -> "OrderKey":
        return OrderKey(self.value, not self.descending, not self.missing_last)


@dataclass(frozen=True, eq=False)
class AlignedRows:
    """Frames with the same `AlignedRows` are aligned: row for row, and label for label."""

    plan: Node
    arrangement: Arrangement
    order: tuple[OrderKey, ...] = ()
    """It is applied only if it can be seen: by a limit, or in the result."""
    filtered: "AlignedRows | None" = None
    """The rows that these are some of, under the same labels."""
    divided: bool = False
    """Whether Dask keeps them in the order of their index."""

    @property
    def chosen_order(self) -> tuple[OrderKey, ...]:
        """The order, unless it is only that of an index with which the rows were stored."""
        return () if self.divided and self.arrangement is Arrangement.STORED else self.order

    @property
    def is_arranged(self) -> bool:
        return self.arrangement is Arrangement.ARRANGED or bool(self.chosen_order)

    def within(self, other: "AlignedRows") -> bool:
        rows: AlignedRows | None = self
        while rows is not None and rows is not other:
            rows = rows.filtered
        return rows is other


@dataclass(frozen=True, eq=False)
class Frame:
    rows: AlignedRows | None
    """None for a scalar."""
    columns: tuple[Value, ...]
    index: tuple[Value, ...] | Numbering = Numbering.ANY
    meta: Any = None
    """Dask's empty example, which has the labels."""

    @property
    def own_rows(self) -> AlignedRows:
        assert self.rows is not None
        return self.rows

    @property
    def levels(self) -> tuple[Value, ...]:
        return () if isinstance(self.index, Numbering) else self.index

    @property
    def fields(self) -> tuple[Value, ...]:
        return self.columns + self.levels

    @property
    def labels(self) -> list[Any]:
        return list(self.meta.columns) if self.meta.ndim == 2 else [self.meta.name]

    def with_fields(self, fields: list[Value]) -> "Frame":
        width = len(self.columns)
        return replace(self, columns=tuple(fields[:width]), index=(*fields[width:],) or self.index)

    def thinned(self, rows: AlignedRows) -> "Frame":
        """Over some of its rows, or over all of them in another order."""
        fields = [replace(x, shows_gaps=False) if x.gaps else x for x in self.fields]
        index = Numbering.LOST if self.index is Numbering.IN_ORDER else self.index
        return replace(self, rows=rows, index=index).with_fields(fields)


def dtypes_of(expr: DaskExpr) -> list[Any]:
    """What Dask declares for the columns of a frame, for a series or for a scalar."""

    meta = expr._meta
    if getattr(meta, "ndim", 0) == 2:
        return list(meta.dtypes)
    return [meta.dtype if hasattr(meta, "dtype") else np.asarray(meta).dtype]
