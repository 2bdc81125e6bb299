"""Building, filtering and sizing partitions: the steps that every input and output shares."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from dxjoin import expr, types
from dxjoin.expr.tree import Expr

VIEW_BYTES = 16
INLINE_BYTES = 12


def assemble(columns: Mapping[str, pl.Series], height: int) -> pl.DataFrame:
    """A frame of these columns, which keeps its height even if there are none."""
    return pl.DataFrame(columns) if columns else pl.DataFrame(height=height)


def stack(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    if len(frames) == 1:
        return frames[0]
    if not frames[0].width:
        return assemble({}, sum(frame.height for frame in frames))
    return pl.concat(frames, rechunk=False)


def keep(frame: pl.DataFrame, predicate: Expr | None) -> pl.DataFrame:
    """The rows for which the predicate is true."""
    if predicate is None:
        return frame
    mask = expr.mask(predicate, frame)
    return frame.filter(mask) if frame.width else assemble({}, int(mask.sum()))


def fixed_width(type: pa.DataType) -> float | None:
    """The bytes that each stored value takes, unless that depends on the value."""
    if types.is_null(type) or types.is_boolean(type):
        return 0.125
    return (
        types.plain(type).byte_width if types.is_number(type) or types.is_temporal(type) else None
    )


def text_width(length: float) -> float:
    return VIEW_BYTES + (length if length > INLINE_BYTES else 0)


def measured_width(values: pl.Series) -> float:
    size = weight(values.to_frame()) / max(len(values), 1)
    return text_width(size - VIEW_BYTES) if values.dtype in (pl.String, pl.Binary) else max(size, 1)


def weight(frame: pl.DataFrame) -> int:
    """The frame's bytes once it is written out.

    Polars' own estimate counts a text once however many rows point to it, as after a join.
    """
    size, lengths = 0, []
    for position, column in enumerate(frame):
        if column.dtype in (pl.String, pl.Binary) or column.dtype.is_nested():
            lengths.append(_bytes(pl.nth(position), column.dtype).alias(str(position)))
        else:
            size += int(column.estimated_size())
    return size + (sum(frame.select(lengths).row(0)) if lengths else 0)


def _bytes(values: pl.Expr, dtype: Any) -> pl.Expr:
    size = values.len().cast(pl.Int64) * VIEW_BYTES
    if dtype in (pl.String, pl.Binary):
        lengths = values.str.len_bytes() if dtype == pl.String else values.bin.size()
        return size + lengths.cast(pl.Int64).sum()
    if isinstance(dtype, pl.List):
        return size + _bytes(values.explode(), dtype.inner)
    if isinstance(dtype, pl.Struct):
        return sum((_bytes(values.struct[i], x.dtype) for i, x in enumerate(dtype.fields)), size)
    return size


def bounded(frame: pl.DataFrame, limit: int) -> Iterator[tuple[pl.DataFrame, int]]:
    """The frame in slices that weigh at most `limit` or hold one row, each with its weight."""
    size = weight(frame) if frame.height else 0
    if frame.height > 1 and size > limit:
        for part in frame.iter_slices(-(-frame.height // (size // limit + 1))):
            yield from bounded(part, limit)
    elif frame.height:
        yield frame, size


def rebatch(frames: Iterable[pl.DataFrame], size: int) -> Iterator[pl.DataFrame]:
    """The same rows in frames that weigh about `size`: small ones joined, and large ones cut."""
    held: list[pl.DataFrame] = []
    held_bytes = 0
    for frame in frames:
        for part, part_bytes in bounded(frame, 2 * size):
            held.append(part)
            held_bytes += part_bytes
            if held_bytes >= size:
                yield stack(held)
                held, held_bytes = [], 0
    if held:
        yield stack(held)
