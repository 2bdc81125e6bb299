"""Second moments by group, merged by Chan's formula, which does not cancel."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numba import float64, uint32

from dxjoin.kernels.buffers import series_of
from dxjoin.kernels.compiled import kernel, reads, writes
from dxjoin.kernels.groups import Groups
from dxjoin.kernels.memory import filled

_NONE = np.empty(0, np.float64)


def moments(
    groups: Groups,
    means: Sequence[pl.Series],
    counts: pl.Series | None = None,
    own: pl.Series | None = None,
) -> list[pl.Series]:
    """Each group's m2, count and one or two means, from those of its parts.

    A part that is one row is its own mean, and needs neither a count nor an m2.
    """
    if counts is None and groups.count == len(means) == 1 and means[0].count():
        rows = means[0]  # Polars sums one column many values at a time.
        whole = (rows.var(ddof=0), rows.count(), rows.mean())
        spread, count, mean = (pl.Series([part]) for part in whole)
        return [spread * count, count, mean]
    if counts is None and means[0].has_nulls():
        counts = means[0].is_not_null()
    weights, values = _floats(counts), [_floats(mean) for mean in means]
    centres = []
    for variable in values:
        origins, shifts, sizes = (filled(groups.count, 0, np.float64) for _ in range(3))
        _centre(groups.numbers, weights, variable, origins, shifts, sizes)
        centres.append(origins)
    spreads = filled(groups.count, 0, np.float64)
    ends = values[0], centres[0], values[-1], centres[-1]
    _spread(groups.numbers, weights, _floats(own), *ends, spreads)
    spread, *rest = (series_of(pa.float64(), each, sizes > 0) for each in (spreads, *centres))
    return [spread, pl.Series(sizes.astype(np.int64)), *rest]


def _floats(series: pl.Series | None) -> np.ndarray:
    return _NONE if series is None else series.cast(pl.Float64).fill_null(0.0).to_numpy()


@kernel(reads(uint32), reads(float64), reads(float64), *[writes(float64)] * 3)
def _centre(groups: Any, weights: Any, values: Any, means: Any, shifts: Any, sizes: Any) -> None:
    """Measured from one of the group's own values, the mean of a constant is exactly that."""
    for i in range(len(groups)):
        group, weight = groups[i], weights[i] if len(weights) else 1.0
        if weight:
            if not sizes[group]:
                means[group] = values[i]
            shifts[group] += weight * (values[i] - means[group])
            sizes[group] += weight
    for group in range(len(means)):
        means[group] += shifts[group] / max(sizes[group], 1.0)


@kernel(reads(uint32), *[reads(float64)] * 6, writes(float64))
def _spread(
    groups: Any, weights: Any, own: Any, xs: Any, x_means: Any, ys: Any, y_means: Any, out: Any
) -> None:
    for i in range(len(groups)):
        group, weight = groups[i], weights[i] if len(weights) else 1.0
        if weight:
            apart = weight * (xs[i] - x_means[group]) * (ys[i] - y_means[group])
            out[group] += apart + own[i] if len(own) else apart
