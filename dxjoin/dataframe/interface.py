"""`dx.merge` and `dx.merge_asof`: Dask's own calls, marked to run here."""

from collections.abc import Callable, Sequence
from typing import Any

import dask.dataframe as dd
import pandas as pd
from dask.dataframe.dask_expr import new_collection

from dxjoin import thresholds
from dxjoin.dataframe import compatibility, internals
from dxjoin.errors import InputError, OptionError, QueryError, suggest
from dxjoin.options import Options

_KINDS = ("inner", "left", "right", "outer", "leftsemi")


def merge(
    left: Any,
    right: Any,
    how: str = "inner",
    on: Any = None,
    left_on: Any = None,
    right_on: Any = None,
    left_index: bool = False,
    right_index: bool = False,
    suffixes: Sequence[str | None] = ("_x", "_y"),
    indicator: bool | str = False,
    shuffle_method: str | None = None,
    npartitions: int | None = None,
    broadcast: bool | float | None = None,
    **options: Any,
) -> dd.DataFrame:
    """Merge two Dask or pandas frames as `dask.dataframe.merge` does, into a Dask DataFrame.

    Nothing runs until the result is computed. Then the merge is planned together with the reads,
    filters, merges and group-bys around it. `options` are those of `Query.options`, such as
    `method="bloom"`.
    """
    if how not in _KINDS:
        raise OptionError(f"how={how!r} is not valid: choose from {', '.join(_KINDS)}.")
    if npartitions is not None and npartitions < 1:
        raise OptionError(f"npartitions={npartitions!r} is not valid: give 1 or more.")
    if (method := Options.resolve(**options).method) in ("broadcast", "bloom") and how == "outer":
        raise OptionError(f"A full join cannot use method={method!r}. Use 'shuffle' or 'auto'.")
    if on is not None and (left_on is not None or right_on is not None):
        raise OptionError("Give either on=, or left_on= and right_on=, not both.")
    left, right = _frame(left, on, left_on), _frame(right, on, right_on)
    keys = {"on": on, "left_on": left_on, "right_on": right_on}
    merged = _requested(
        lambda: dd.merge(
            left,
            right,
            how,
            **keys,
            left_index=left_index,
            right_index=right_index,
            suffixes=suffixes,
            indicator=indicator,
            shuffle_method=shuffle_method,
            npartitions=npartitions,
            broadcast=broadcast,
        ),
        options,
    )
    return merged if npartitions is None else merged.repartition(npartitions=npartitions)


def merge_asof(
    left: Any,
    right: Any,
    on: Any = None,
    left_on: Any = None,
    right_on: Any = None,
    left_index: bool = False,
    right_index: bool = False,
    by: Any = None,
    left_by: Any = None,
    right_by: Any = None,
    suffixes: Sequence[str | None] = ("_x", "_y"),
    tolerance: Any = None,
    allow_exact_matches: bool = True,
    direction: str = "backward",
    **options: Any,
) -> dd.DataFrame:
    """Give each left row the nearest right row, as `dask.dataframe.merge_asof` does.

    The inputs need not be sorted. The result is a Dask DataFrame, in the order of the left key.
    """
    Options.resolve(**options)
    frames = _frame(left, on, left_on, by, left_by), _frame(right, on, right_on, by, right_by)
    left, right = (
        dd.from_pandas(x, npartitions=1, sort=False) if isinstance(x, pd.DataFrame) else x
        for x in frames
    )
    keys = on, left_on, right_on, left_index, right_index, by, left_by, right_by
    return _requested(
        lambda: dd.merge_asof(
            left, right, *keys, suffixes, tolerance, allow_exact_matches, direction
        ),
        options,
    )


def _frame(data: Any, *keys: Any) -> Any:
    """The side as a frame, provided that it has these keys."""
    if isinstance(data, pd.Series | dd.Series):
        data = data.to_frame()
    if not isinstance(data, pd.DataFrame | dd.DataFrame):
        kind = type(data).__name__
        raise InputError(f"merge takes Dask or pandas frames, not {kind}. Use scan() and join().")
    meta = getattr(data, "_meta", data)
    for key in keys:
        if isinstance(key, dd.Series | dd.DataFrame | pd.Series):
            raise OptionError("Keys are column names. Assign the values to a column first.")
        for label in key if isinstance(key, list) else [key]:
            if isinstance(label, str) and label not in (*meta.columns, *meta.index.names):
                known = map(str, meta.columns)
                raise QueryError(f"There is no column {label!r}. {suggest(label, known)}")
    return data


def _is_tiny(expr: Any) -> bool:
    """Whether it would be left to Dask anyway. To find that out later takes longer than it does."""
    rows = 0
    for node in expr.walk():
        kind = internals.kind(node)
        if kind == "merge_asof.MergeAsof" or not (node.dependencies() or node.npartitions == 1):
            return False
        if kind == "io.io.FromPandas":
            rows += len(node.operand("frame")._data)
        elif kind == "io.parquet.ReadParquetFSSpec":
            rows += node._dataset_info["ds"].count_rows()
        elif not node.dependencies():
            return False
    return rows < thresholds.TAKEN_OVER_ROWS


def _requested(make: Callable[[], dd.DataFrame], options: dict[str, Any]) -> dd.DataFrame:
    try:
        merged = make()
    except (ValueError, TypeError, KeyError, NotImplementedError) as error:
        raise OptionError(f"These frames cannot be merged: {error}") from None
    if not compatibility.is_known():
        return merged
    if not options and _is_tiny(merged.expr):
        return merged
    from dxjoin.dataframe.nodes import Opaque
    from dxjoin.dataframe.placement import MergeRequest
    from dxjoin.dataframe.requested import Requested

    renamed = internals.kind(merged.expr) == "expr.RenameAxis"
    node = merged.expr.frame if renamed else merged.expr
    request = MergeRequest(options, only_here=internals.kind(node) == "merge_asof.MergeAsof")
    marked = Requested(node, Opaque(request) if options else Opaque(request, "no options"))
    return new_collection(
        type(merged.expr)(marked, *merged.expr.operands[1:]) if renamed else marked
    )
