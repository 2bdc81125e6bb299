"""Where each column and index level of a merge's result comes from.

With an index among the keys, pandas has many rules for this. Rather than repeat them, merge two
tiny frames whose values say which field they are, and read the answer.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dxjoin.dataframe.columns.value import require
from dxjoin.dataframe.encoding import dtypes

_PRESENT = {"left": "dxjoin left row", "right": "dxjoin right row"}


@dataclass(frozen=True)
class MergeSide:
    meta: pd.DataFrame
    on: list[Any] | None
    """The labels of the keys; None joins on the index."""

    def keys(self) -> list[int]:
        """The position of each key among the fields."""
        labels = [*self.meta.columns, *self.meta.index.names]
        if self.on is None:
            return list(range(len(self.meta.columns), len(labels)))
        require(all(labels.count(label) == 1 for label in self.on), "a key is not one column")
        return [labels.index(label) for label in self.on]


@dataclass(frozen=True)
class Origin:
    """The field of each side that a result field shows. A merged key has both."""

    left: int | None = None
    right: int | None = None


def origins(left: MergeSide, right: MergeSide, how: str, suffixes: Any) -> list[Origin]:
    """One for each field of the result, but for the indicator. An index that counts has no side."""
    pairs = list(zip(left.keys(), right.keys(), strict=True))
    ours, theirs = left.meta.columns, right.meta.columns
    if any(i >= len(ours) or j >= len(theirs) for i, j in pairs):
        return _probed(left, right, how, suffixes)
    merged = {i: j for i, j in pairs if ours[i] == theirs[j]}
    rest = [Origin(None, j) for j in range(len(theirs)) if j not in merged.values()]
    return [*(Origin(i, merged.get(i)) for i in range(len(ours))), *rest, Origin()]


def _probed(left: MergeSide, right: MergeSide, how: str, suffixes: Any) -> list[Origin]:
    left_values, right_values = _probe_values(left, right)
    probed = pd.merge(
        _probe(left, left_values, "left"),
        _probe(right, right_values, "right"),
        how=how,
        left_on=left.on,
        right_on=right.on,
        left_index=left.on is None,
        right_index=right.on is None,
        suffixes=suffixes,
    )
    on_left, on_right = (probed.pop(_PRESENT[side]).notna().to_numpy() for side in _PRESENT)
    kinds = np.where(on_left & on_right, "both", np.where(on_left, "left", "right")).tolist()
    require(kinds.count("both") == 1, "the two indexes have different levels")

    def sources(values: list[list[int]], alone: str) -> list[int | None]:
        row = kinds.index(alone if alone in kinds else "both")
        owners: dict[Any, int] = {
            value: i for i, own in reversed([*enumerate(values)]) for value in own
        }
        levels = [probed.index.get_level_values(i)[row] for i in range(probed.index.nlevels)]
        return [owners.get(value) for value in [*probed.to_numpy()[row], *levels]]

    return list(map(Origin, sources(left_values, "left"), sources(right_values, "right")))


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
