"""Building, stacking and sizing frames."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from dxjoin.kernels.buffers import VIEW_BYTES
from dxjoin.kernels.text import Text, is_plain_text, to_plain_arrow

_NEGLIGIBLE_BYTES = 2**14


def assemble(columns: Mapping[str, pl.Series], height: int) -> pl.DataFrame:
    """A frame of these columns, which keeps its height even if there are none."""
    named = [series.alias(name) for name, series in columns.items()]  # Quicker than a dict.
    return pl.DataFrame(named) if named else pl.DataFrame(height=height)


def stack(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    if len(frames) == 1:
        return frames[0]
    if not frames[0].width:
        return assemble({}, sum(frame.height for frame in frames))
    return pl.concat(frames, rechunk=False)


def contiguous(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """One frame in one piece, which is the fastest to gather from."""
    return stack(frames).rechunk()


def weight(frame: pl.DataFrame) -> int:
    """The frame's bytes once it is written out.

    Polars' own estimate counts a text once however many rows point to it, as after a join.
    """
    return sum(map(_column_weight, frame.get_columns()))


def _column_weight(series: pl.Series) -> int:
    dtype = series.dtype
    if is_plain_text(series) and series.n_chunks() == 1:
        return VIEW_BYTES * len(series) + Text(series).size
    if dtype in (pl.String, pl.Binary) or dtype.is_nested():
        return int(series.to_frame().select(_bytes(pl.first(), dtype)).item())
    return int(series.estimated_size())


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


def compact(frame: pl.DataFrame, tolerated: float = 1.5) -> pl.DataFrame:
    """The frame, without the text of rows that were filtered out, which its views keep alive.

    A column is copied if it keeps more than `tolerated` times its weight.
    """
    columns = frame.get_columns()
    for number, series in enumerate(columns):
        if series.dtype in (pl.String, pl.Binary) or series.dtype.is_nested():
            alone = series.to_frame().to_arrow(compat_level=pl.CompatLevel.newest())
            kept = alone.get_total_buffer_size()
            if kept > _NEGLIGIBLE_BYTES and kept > tolerated * _column_weight(series):
                columns[number] = pl.Series(series.name, to_plain_arrow(series))
    return pl.DataFrame(columns) if columns else frame
