"""What `dd.merge`'s arguments mean: which frames, and which of their fields are the keys.

A frame's fields are its columns and then its index levels, known by position.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import dask.config
import dask.dataframe as dd
import pandas as pd
from pandas.api.types import infer_dtype, is_list_like

from dxjoin.errors import InputError, OptionError, QueryError, suggest

Frame: TypeAlias = dd.DataFrame | pd.DataFrame


@dataclass(frozen=True)
class MergeSide:
    frame: Frame
    on: list[Any] | None
    """The labels of the keys; None joins on the index."""

    @cached_property
    def meta(self) -> pd.DataFrame:
        return self.frame.iloc[:0] if isinstance(self.frame, pd.DataFrame) else self.frame._meta

    def keys(self) -> list[int]:
        """The position of each key among the fields."""
        labels = [*self.meta.columns, *self.meta.index.names]
        if self.on is None:
            return list(range(len(self.meta.columns), len(labels)))
        for label in self.on:
            if label not in labels:
                known = map(str, self.meta.columns)
                raise QueryError(f"There is no column {label!r}. {suggest(str(label), known)}")
        return [labels.index(label) for label in self.on]


def fields(frame: pd.DataFrame) -> list[pd.Series]:
    levels = [frame.index.get_level_values(i) for i in range(frame.index.nlevels)]
    columns = [values for _, values in frame.reset_index(drop=True).items()]
    return columns + [pd.Series(level.array, dtype=level.dtype, copy=False) for level in levels]


def dtypes(frame: pd.DataFrame) -> list[Any]:
    """Those of the fields."""
    index = frame.index
    return [*frame.dtypes, *(index.get_level_values(i).dtype for i in range(index.nlevels))]


def key_arguments(left: MergeSide, right: MergeSide) -> dict[str, Any]:
    """The keys, as `pd.merge` takes them."""
    return {
        "left_on": left.on,
        "right_on": right.on,
        "left_index": left.on is None,
        "right_index": right.on is None,
    }


def sides(
    left: Any, right: Any, on: Any, left_on: Any, right_on: Any, left_index: bool, right_index: bool
) -> tuple[MergeSide, MergeSide]:
    left, right = _frame(left), _frame(right)
    if on is not None and (left_on is not None or right_on is not None):
        raise OptionError("Give either on=, or left_on= and right_on=, not both.")
    if on is not None:
        left_on = right_on = on
    elif left_on is None and right_on is None and not left_index and not right_index:
        left_on = right_on = [label for label in left.columns if label in right.columns] or None
        left_index = right_index = left_on is None
    first = _side("left", left, left_on, left_index, right_index)
    second = _side("right", right, right_on, right_index, left_index)
    if len(first.keys()) != len(second.keys()):
        raise OptionError("The left and the right side must have the same number of keys.")
    return first, second


def keys_only(right: MergeSide, left: MergeSide) -> MergeSide:
    """The right side of a semi join, which adds no column to the result."""
    if left.on is None or right.on is None or any(c not in right.meta.columns for c in right.on):
        raise OptionError("how='leftsemi' needs keys that are columns. Call reset_index() first.")
    keys = right.frame[right.on]
    return MergeSide(keys.rename(columns=dict(zip(right.on, left.on, strict=True))), left.on)


def _side(name: str, frame: Frame, on: Any, index: bool, other_index: bool) -> MergeSide:
    if (on is not None) == bool(index):
        raise OptionError(f"Give exactly one of {name}_on= and {name}_index=True.")
    if index:
        return MergeSide(frame, None)
    if isinstance(on, dd.Series | dd.DataFrame | pd.Series):
        raise OptionError(f"{name}_on= takes column names. Assign the values to a column first.")
    if is_list_like(on) and not (isinstance(on, tuple) and on in frame.columns):
        return MergeSide(frame, list(on))
    if other_index and isinstance(frame, pd.DataFrame) and on in frame.columns:
        # Dask makes this a join of two indexes, which shows in the result's index.
        return MergeSide(frame.set_index(frame[on]), None)
    return MergeSide(frame, [on])


def _frame(data: Any) -> Frame:
    if isinstance(data, pd.Series | dd.Series):
        data = data.to_frame()
    if isinstance(data, pd.DataFrame):
        return _with_dask_strings(data)
    if not isinstance(data, dd.DataFrame):
        kind = type(data).__name__
        raise InputError(f"merge takes Dask or pandas frames, not {kind}. Use scan() and join().")
    return data


def _with_dask_strings(frame: pd.DataFrame) -> pd.DataFrame:
    """Text in the dtype that Dask gives it. Dask would turn other objects into text as well."""
    if dask.config.get("dataframe.convert-string", None) is False:
        return frame
    frame = frame.copy(deep=False)
    for position, (_, column) in enumerate(frame.items()):
        if _is_text(column):
            frame.isetitem(position, column.astype("string[pyarrow]"))
    if _is_text(frame.index):
        frame.index = frame.index.astype("string[pyarrow]")
    return frame


def _is_text(values: pd.Series | pd.Index) -> bool:
    return not isinstance(values.dtype, pd.ArrowDtype) and infer_dtype(values) == "string"
