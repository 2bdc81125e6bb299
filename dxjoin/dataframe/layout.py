"""Where each column and index level of a merge's result comes from.

pandas has many rules for this: suffixes, keys that merge, which index survives. Rather than repeat
them, merge two tiny frames whose values say which field they are, and read the answer.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from dask.dataframe.utils import make_meta, meta_nonempty

from dxjoin.dataframe.arguments import MergeSide, dtypes, key_arguments
from dxjoin.errors import OptionError

_PRESENT = {"left": "dxjoin left row", "right": "dxjoin right row"}


@dataclass(frozen=True)
class Origin:
    """The field of each side that a result field shows. A merged key has both."""

    left: int | None
    right: int | None


@dataclass(frozen=True)
class Layout:
    meta: pd.DataFrame
    origins: tuple[Origin, ...]
    """One for each field of `meta`. The indicator, and an index that counts rows, have no side."""


def find_layout(
    left: MergeSide, right: MergeSide, how: str, suffixes: Any, indicator: bool | str
) -> Layout:
    arguments = key_arguments(left, right) | {"how": how, "suffixes": suffixes}
    left_values, right_values = _probe_values(left, right)
    try:
        with warnings.catch_warnings(action="ignore"):
            examples = _example(left.meta), _example(right.meta)
            meta = make_meta(pd.merge(*examples, indicator=indicator, **arguments))
        probes = _probe(left, left_values, "left"), _probe(right, right_values, "right")
        probed = pd.merge(*probes, **arguments)
    except (ValueError, TypeError) as error:
        raise OptionError(f"These frames cannot be merged: {error}") from None
    on_left, on_right = (probed.pop(_PRESENT[side]).notna().to_numpy() for side in _PRESENT)
    kinds = np.where(on_left & on_right, "both", np.where(on_left, "left", "right")).tolist()
    if kinds.count("both") != 1:
        raise OptionError("The two indexes have different levels. Call reset_index() and use on=.")

    def sources(values: list[list[int]], alone: str) -> list[int | None]:
        row = kinds.index(alone if alone in kinds else "both")
        owners: dict[Any, int] = {
            value: i for i, own in reversed([*enumerate(values)]) for value in own
        }
        levels = [probed.index.get_level_values(i)[row] for i in range(probed.index.nlevels)]
        shown = [*probed.to_numpy()[row], *([None] if indicator else []), *levels]
        return [owners.get(value) for value in shown]

    origins = map(Origin, sources(left_values, "left"), sources(right_values, "right"))
    return Layout(meta, tuple(origins))


def _example(meta: pd.DataFrame) -> pd.DataFrame:
    """Made-up rows, as pandas checks the keys' dtypes only when there are some."""
    try:
        return meta_nonempty(meta)
    except TypeError:  # Dask cannot make up values of every extension dtype.
        return meta


def _probe_values(left: MergeSide, right: MergeSide) -> tuple[list[list[int]], list[list[int]]]:
    """Two values for each field, all different, except that the first rows' keys match."""
    numbers = iter(range(10, 2**31))
    left_values, right_values = (
        [[next(numbers), next(numbers)] for _ in dtypes(side.meta)] for side in (left, right)
    )
    for left_key, right_key in zip(left.keys(), right.keys(), strict=True):
        taken = right_values[right_key][0]
        for values in left_values + right_values:
            values[0] = left_values[left_key][0] if values[0] == taken else values[0]
    return left_values, right_values


def _probe(side: MergeSide, values: list[list[int]], name: str) -> pd.DataFrame:
    width, names = len(side.meta.columns), side.meta.index.names
    index = pd.Index(values[width], name=names[0])
    if len(names) > 1:
        index = pd.MultiIndex.from_arrays(values[width:], names=names)
    probe = pd.DataFrame(np.array(values, np.int64)[:width].T, index, side.meta.columns)
    probe[_PRESENT[name]] = 1
    return probe
