"""The `merge` function."""

from collections.abc import Sequence
from typing import Any

import dask.dataframe as dd
import pandas as pd

from dxjoin import execution
from dxjoin.dataframe.arguments import MergeSide, dtypes, fields, keys_only, sides
from dxjoin.dataframe.assembly import PRESENT, Assembly, Carried
from dxjoin.dataframe.encoding import comparable, encode, encode_key
from dxjoin.dataframe.layout import Layout, find_layout
from dxjoin.errors import OptionError
from dxjoin.options import Options
from dxjoin.query import Query, scan

_KINDS = {"inner": "inner", "left": "left", "right": "right", "outer": "full", "leftsemi": "semi"}
_PADDED = {"left": ("right",), "right": ("left",), "outer": ("left", "right")}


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

    Missing keys match each other, as in pandas. `options` are those of `Query.options`, such as
    `method="bloom"`. `shuffle_method` and `broadcast` tune Dask's own join, so they do nothing.
    """
    if how not in _KINDS:
        raise OptionError(f"how={how!r} is not valid: choose from {', '.join(_KINDS)}.")
    if npartitions is not None and npartitions < 1:
        raise OptionError(f"npartitions={npartitions!r} is not valid: give 1 or more.")
    settings = Options.resolve(**options)
    first, second = sides(left, right, on, left_on, right_on, left_index, right_index)
    if how == "leftsemi":
        second = keys_only(second, first)
    layout = find_layout(first, second, "inner" if how == "leftsemi" else how, suffixes, indicator)
    carried = {"left": _carried("left", first), "right": _carried("right", second)}
    sources = _sources(layout, carried["left"], carried["right"], how)
    wanted = {source.name for choices in sources for source in choices}

    pairs = zip(first.keys(), second.keys(), strict=True)
    plain = [comparable(carried["left"][i].dtype, carried["right"][j].dtype) for i, j in pairs]
    left_table, left_keys = _table(first, carried["left"], wanted, plain, how)
    right_table, right_keys = _table(second, carried["right"], wanted, plain, how)
    joined = left_table.join(
        right_table,
        left_on=left_keys,
        right_on=right_keys,
        how=_KINDS[how],
        nulls_equal=True,
        method=settings.method,
    )
    joined = joined.select(*(n for n in joined.columns if n in wanted or n in PRESENT.values()))
    assemble = Assembly(layout.meta, joined.schema, sources)
    result = execution.lazy(joined.node, settings, assemble, layout.meta)
    return result if npartitions is None else result.repartition(npartitions=npartitions)


def _carried(name: str, side: MergeSide) -> list[Carried]:
    """Labels may be of any type, or differ only in case, so the engine gets names of our own."""
    return [Carried(name, f"{name}_{i}", dtype) for i, dtype in enumerate(dtypes(side.meta))]


def _sources(
    layout: Layout, left: list[Carried], right: list[Carried], how: str
) -> tuple[tuple[Carried, ...], ...]:
    """A merged key reads one side alone, if that side has every row in the result's dtype."""
    sources = []
    for origin, dtype in zip(layout.origins, dtypes(layout.meta), strict=True):
        choices = [left[origin.left]] if origin.left is not None else []
        choices += [right[origin.right]] if origin.right is not None else []
        as_declared = [choice for choice in choices if choice.dtype == dtype]
        if how == "inner":
            choices = (as_declared or choices)[:1]
        elif how in ("left", "leftsemi"):
            choices = choices[:1]
        elif how == "right" and as_declared and as_declared[-1].side == "right":
            choices = choices[-1:]
        sources.append(tuple(choices))
    return tuple(sources)


def _table(
    side: MergeSide, carried: list[Carried], wanted: set[str], plain: list[bool], how: str
) -> tuple[Query, list[str]]:
    """The side as a table that the engine can hold, and the names of its keys."""
    name = carried[0].side
    keys = [
        (carried[i].name if is_plain else f"{carried[i].name}_key", i, is_plain)
        for i, is_plain in zip(side.keys(), plain, strict=True)
    ]
    payload = {i: column for i, column in enumerate(carried) if column.name in wanted}
    if isinstance(side.frame, pd.DataFrame):
        frame = _encode(side.frame, payload, keys)
    else:
        meta = _encode(side.meta, payload, keys)
        frame = side.frame.map_partitions(_encode, payload, keys, meta=meta, clear_divisions=True)
    table = scan(frame, name=name)
    if name in _PADDED.get(how, ()):
        table = table.with_columns(**{PRESENT[name]: "true"})
    return table, [key for key, _, _ in keys]


def _encode(
    frame: pd.DataFrame, payload: dict[int, Carried], keys: list[tuple[str, int, bool]]
) -> pd.DataFrame:
    values = fields(frame)
    columns = {column.name: encode(values[i], column.dtype) for i, column in payload.items()}
    columns |= {name: values[i] if plain else encode_key(values[i]) for name, i, plain in keys}
    return pd.DataFrame(columns, copy=False)
