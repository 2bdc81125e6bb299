"""Turns the engine's joined rows into the pandas frame that `pd.merge` would have made of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from dxjoin import io
from dxjoin.dataframe.arguments import dtypes
from dxjoin.dataframe.encoding import decode, is_native

PRESENT = {"left": "left_present", "right": "right_present"}
"""Columns that are null where an outer join found no row on that side."""


@dataclass(frozen=True)
class Carried:
    """A field of one side, as a column of the engine's result."""

    side: str
    name: str
    dtype: Any


@dataclass(frozen=True)
class Assembly:
    meta: pd.DataFrame
    schema: pa.Schema
    sources: tuple[tuple[Carried, ...], ...]
    """For each field of `meta`, where its values are: in the first source that has the row."""

    def __call__(self, partitions: Sequence[pl.DataFrame]) -> pd.DataFrame:
        table = io.to_arrow(partitions, self.schema)
        present = {
            side: np.asarray(table[name].is_valid())
            if name in table.column_names
            else np.ones(len(table), dtype=bool)
            for side, name in PRESENT.items()
        }
        values = [
            _gather(table, sources, present, dtype) if sources else None
            for sources, dtype in zip(self.sources, dtypes(self.meta), strict=True)
        ]
        width = len(self.meta.columns)
        columns = [_indicator(present) if field is None else field for field in values[:width]]
        frame = pd.DataFrame(dict(enumerate(columns)), index=range(len(table)), copy=False)
        frame.columns = self.meta.columns
        levels = [pd.Index(level) for level in values[width:] if level is not None]
        if levels:
            index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
            frame.index = index.set_names(self.meta.index.names)
        return frame


def _gather(
    table: pa.Table, sources: Sequence[Carried], present: Mapping[str, np.ndarray], dtype: Any
) -> pd.Series:
    """Rows that no source has get pandas' own missing value, and so its own wider dtype."""
    first = sources[0]
    # Arrow's nulls convert to the same values, but for None among booleans.
    pads_itself = len(sources) == 1 and is_native(first.dtype) and first.dtype != "bool"
    if pads_itself or present[first.side].all():
        return _as_declared(decode(_whole(table[first.name]), first.dtype), dtype)
    missing = np.ones(len(table), dtype=bool)
    positions = np.full(len(table), -1)
    pieces: list[pd.Series] = []
    for source in sources:
        rows = missing & present[source.side]
        array = _whole(table[source.name]).filter(rows)
        piece = _as_declared(decode(array, source.dtype), dtype)
        positions[rows] = sum(map(len, pieces)) + np.arange(len(piece))
        pieces.append(piece)
        missing &= ~rows
    return pd.concat(pieces, ignore_index=True).reindex(positions).reset_index(drop=True)


def _whole(values: pa.ChunkedArray) -> pa.Array:
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def _as_declared(values: pd.Series, dtype: Any) -> pd.Series:
    """Keys of two unlike dtypes, such as two sets of categories, merge into a plainer one."""
    if isinstance(dtype, pd.CategoricalDtype):
        return values
    is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
    if is_categorical and dtype.kind in "biu" and values.hasnans:
        return values.astype(object).infer_objects()
    return values.astype(dtype) if is_categorical or dtype.kind == "O" else values


def _indicator(present: Mapping[str, np.ndarray]) -> pd.Series:
    codes = present["left"] + 2 * present["right"] - 1
    return pd.Series(pd.Categorical.from_codes(codes, ["left_only", "right_only", "both"]))
