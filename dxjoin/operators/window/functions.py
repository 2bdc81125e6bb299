"""Each window function, from the positions of a sheet's rows."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import EvaluationError
from dxjoin.expr.tree import Column
from dxjoin.kernels import sliding
from dxjoin.kernels.buffers import from_arrow, series_of
from dxjoin.kernels.gather import gather, not_null
from dxjoin.operators.window.positions import FARTHEST, Positions
from dxjoin.operators.window.sheets import Fold, stacked
from dxjoin.plan.window_calls import FOLDS, WindowCall


def computed(call: WindowCall, at: Positions) -> pl.Series:
    match call.function:
        case "row_number":
            return pl.Series(at.row - at.partition_start + 1)
        case "rank":
            return pl.Series(at.peer_start - at.partition_start + 1)
        case "dense_rank":
            return pl.Series(at.dense_rank())
        case "percent_rank":
            others = np.maximum(at.partition_end - at.partition_start - 1, 1)
            return pl.Series((at.peer_start - at.partition_start) / others)
        case "cume_dist":
            size = at.partition_end - at.partition_start
            return pl.Series((at.peer_end - at.partition_start) / size)
        case "ntile":
            return _ntile(at.values(call.args[0]), at)
        case "lag" | "lead":
            return _shifted(call, at)
        case "nth_value" | "last_value":
            return _picked(call, at)
        case "frame_start":
            return pl.Series(at.frame(call.frame)[0][0] - at.partition_start + 1)
        case "frame_end":
            return pl.Series(at.frame(call.frame)[-1][1] - at.partition_start)
        case "count" if not call.args:
            return pl.Series(reduce(np.add, (end - start for start, end in at.frame(call.frame))))
    try:
        return _aggregated(call, at)
    except OverflowError:
        raise overflow(call) from None


def overflow(call: WindowCall) -> EvaluationError:
    return EvaluationError(
        f"A sum overflows: {call}, a {types.describe(call.type)}. Cast its argument to DOUBLE."
    )


def fold_of(call: WindowCall) -> Fold | None:
    """What the call needs to know of a sheet that it passes over."""
    if call.ignore_nulls or (call.function in FOLDS and call.args):
        return "count" if call.ignore_nulls else call.function, _subject(call)
    return None


def _subject(call: WindowCall) -> str:
    assert isinstance(call.args[0], Column)
    return call.args[0].id


def _aggregated(call: WindowCall, at: Positions) -> pl.Series:
    function, height = call.function, at.sheets.rows.height
    spans = [at.sheets.folded((function, _subject(call)), *span) for span in at.frame(call.frame)]
    states = spans[0]
    if len(spans) > 1:
        by_row = np.arange(len(spans) * height, dtype=np.uint32).reshape(-1, height).T.ravel()
        starts = np.arange(height) * len(spans)
        states = sliding.folded(
            function, gather(stacked(spans), by_row), starts, starts + len(spans)
        )
    return sliding.finished(function, states, call.type)


def _ntile(buckets: pl.Series, at: Positions) -> pl.Series:
    """The first `larger` tiles have one row more than the rest."""
    if (buckets < 1).any():
        raise EvaluationError("The argument of ntile must be greater than zero.")
    number, rows = at.row - at.partition_start, at.partition_end - at.partition_start
    size, larger = np.divmod(rows, np.minimum(buckets.fill_null(1).to_numpy(), rows))
    tiles = np.maximum(number // (size + 1), (number - larger) // size) + 1
    valid = np.broadcast_to(not_null(buckets), len(tiles)) if buckets.has_nulls() else None
    return series_of(pa.int64(), tiles, valid)


def _counter(call: WindowCall, at: Positions) -> Callable[[np.ndarray], np.ndarray]:
    """From row numbers to numbers among the rows that the call counts."""
    if call.ignore_nulls:
        return lambda places: at.sheets.present_before(_subject(call), places)
    return lambda places: places


def _whole_numbers(values: pl.Series) -> np.ndarray:
    return values.fill_null(0).to_numpy().clip(-FARTHEST, FARTHEST)


def _shifted(call: WindowCall, at: Positions) -> pl.Series:
    count, offsets = _counter(call, at), at.values(call.args[1])
    steps = _whole_numbers(offsets) * (-1 if call.function == "lag" else 1)
    places = at.row + steps
    if call.ignore_nulls:
        places = np.where(steps < 0, count(at.row), count(at.row + 1) - 1) + steps
    found = (places >= count(at.partition_start)) & (places < count(at.partition_end))
    result = _fetched(call, at, places, found, at.values(call.args[2]))
    if call.ignore_nulls:
        result = _chosen(pl.Series(steps != 0), result, at.values(call.args[0]))
    return _chosen(offsets.is_not_null(), result, None) if offsets.has_nulls() else result


def _picked(call: WindowCall, at: Positions) -> pl.Series:
    count = _counter(call, at)
    spans = [(count(start), count(end)) for start, end in at.frame(call.frame)]
    if call.function == "last_value":
        skipped = sum(end - start for start, end in spans) - 1
    else:
        skipped = _whole_numbers(at.values(call.args[1])) - 1
    places, found = spans[0][0] + skipped, np.zeros(len(at.row), np.bool_)
    for start, end in spans:
        here = (skipped >= 0) & (skipped < end - start)
        if len(spans) > 1:
            places, skipped = np.where(here, start + skipped, places), skipped - (end - start)
        found |= here
    return _fetched(call, at, places, found, None)


def _fetched(
    call: WindowCall,
    at: Positions,
    places: np.ndarray,
    found: np.ndarray,
    default: pl.Series | None,
) -> pl.Series:
    name, first = _subject(call), int(found.argmax())
    if found.all():
        return at.sheets.values(name, places, call.ignore_nulls)
    values = at.sheets.rows.column(name) if not found[first] else None
    if values is None:
        values = at.sheets.values(name, np.where(found, places, places[first]), call.ignore_nulls)
    bits = pa.py_buffer(np.packbits(found, bitorder="little"))
    return _chosen(
        from_arrow(pa.Array.from_buffers(pa.bool_(), len(found), [None, bits])), values, default
    )


def _chosen(flags: pl.Series, values: pl.Series, others: pl.Series | None) -> pl.Series:
    """A series of one row stands for all."""
    others = values.clear(1) if others is None else others
    flags = flags if len(flags) == len(values) else flags.new_from_index(0, len(values))
    return values.zip_with(flags, others)
