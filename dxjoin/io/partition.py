"""Building, filtering and sizing partitions: the steps that every input and output shares."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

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
    size = values.estimated_size() / max(len(values), 1)
    return text_width(size) if values.dtype in (pl.String, pl.Binary) else size + VIEW_BYTES


def weight(frame: pl.DataFrame) -> int:
    """The frame's bytes once values that share storage are written out."""
    views = sum(dtype in (pl.String, pl.Binary) for dtype in frame.dtypes)
    return int(frame.estimated_size()) + views * VIEW_BYTES * frame.height


def bounded(frame: pl.DataFrame, limit: int) -> Iterator[pl.DataFrame]:
    """The frame in slices that weigh at most `limit`, or hold one row."""
    if frame.height > 1 and weight(frame) > limit:
        half = frame.height // 2
        yield from bounded(frame.slice(0, half), limit)
        yield from bounded(frame.slice(half), limit)
    elif frame.height:
        yield frame


def rebatch(frames: Iterable[pl.DataFrame], size: int) -> Iterator[pl.DataFrame]:
    """The same rows in frames that weigh about `size`: small ones joined, and large ones cut."""
    held: list[pl.DataFrame] = []
    held_bytes = 0
    for frame in frames:
        for part in bounded(frame, 2 * size):
            held.append(part)
            held_bytes += weight(part)
            if held_bytes >= size:
                yield stack(held)
                held, held_bytes = [], 0
    if held:
        yield stack(held)
