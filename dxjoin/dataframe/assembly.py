"""Turns the engine's rows into the pandas frame or series that Dask would have made."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from dxjoin import io
from dxjoin.dataframe.encoding import decode


@dataclass(frozen=True)
class Output:
    dtype: Any
    widened: bool
    """Whether pandas has left the dtype because of a gap, which these rows may not show."""


@dataclass(frozen=True)
class Assembly:
    meta: pd.DataFrame | pd.Series
    schema: pa.Schema
    outputs: tuple[Output, ...]
    """The columns, and then the levels of the index unless it only counts the rows."""

    def arrays(self, partitions: Sequence[pl.DataFrame]) -> list[Any]:
        table = io.to_arrow(partitions, self.schema)
        return list(map(_array, table.columns, self.outputs))

    def __call__(self, partitions: Sequence[pl.DataFrame]) -> pd.DataFrame | pd.Series:
        meta, arrays = self.meta, self.arrays(partitions)
        width = len(meta.columns) if meta.ndim == 2 else 1
        levels = [pd.Index(array, dtype=array.dtype, copy=False) for array in arrays[width:]]
        index = pd.RangeIndex(sum(partition.height for partition in partitions))
        if levels:
            index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
            index = index.set_names(meta.index.names)
        if meta.ndim == 1:
            return pd.Series(arrays[0], index, arrays[0].dtype, meta.name, copy=False)
        # pandas would take an array of objects for text or times, if it were not a Series.
        columns = [
            pd.Series(x, copy=False, dtype=object) if x.dtype == object else x for x in arrays
        ]
        frame = pd.DataFrame(
            dict(enumerate(columns[:width])), pd.RangeIndex(len(index)), copy=False
        )
        frame.columns, frame.index = meta.columns, index
        return frame


def _array(values: pa.ChunkedArray, output: Output) -> Any:
    array = decode(values, output.dtype)
    if output.widened:
        return array.astype(object if output.dtype.kind == "b" else np.float64, copy=False)
    return array
