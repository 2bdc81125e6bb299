"""Where each row of a sheet stands: the row numbers of its partition, its peers and its frame."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from dxjoin import expr
from dxjoin.errors import EvaluationError
from dxjoin.expr.tree import Column, Expr, columns_of
from dxjoin.kernels.compute import computed
from dxjoin.kernels.rows import Rows
from dxjoin.kernels.runs import run_ends, run_starts
from dxjoin.operators.window.sheets import Sheets
from dxjoin.plan.logical import SortKey
from dxjoin.plan.window_calls import Edge, WindowFrame

Span = tuple[np.ndarray, np.ndarray]
"""For each row, the first of some rows and the one after their last."""

FARTHEST = 2**60
"""Offsets are cut to this, so that adding one to a row number cannot overflow."""


@dataclass(frozen=True)
class PeerBounds:
    """Where the first row's partition and peers start, and where the last row's end."""

    partition: tuple[int, int]
    peers: tuple[int, int]
    ranks_before: int = 0
    """The groups of peers that come before the first row's in its partition."""


class Positions:
    def __init__(
        self,
        sheets: Sheets,
        reach: PeerBounds,
        order: tuple[SortKey, ...],
        new_partition: np.ndarray,
        new_order: Callable[[], np.ndarray],
    ) -> None:
        """The flags say which rows differ from the one before."""
        self.sheets, self._reach, self._order = sheets, reach, order
        self._new_partition, self._new_order = new_partition, new_order
        self._frames: dict[WindowFrame, list[Span]] = {}

    @cached_property
    def row(self) -> np.ndarray:
        return np.arange(self.sheets.start, self.sheets.start + self.sheets.rows.height)

    @cached_property
    def partition_start(self) -> np.ndarray:
        return run_starts(self._new_partition, self.sheets.start, self._reach.partition[0])

    @cached_property
    def partition_end(self) -> np.ndarray:
        return run_ends(self._new_partition, self.sheets.start, self._reach.partition[1])

    @cached_property
    def peer_start(self) -> np.ndarray:
        return run_starts(self._new_peers, self.sheets.start, self._reach.peers[0])

    @cached_property
    def peer_end(self) -> np.ndarray:
        return run_ends(self._new_peers, self.sheets.start, self._reach.peers[1])

    @cached_property
    def _new_peers(self) -> np.ndarray:
        flags: np.ndarray = self._new_partition | self._new_order()
        return flags

    def dense_rank(self) -> np.ndarray:
        ranks = np.cumsum(self._new_peers)
        earlier = ranks - 1
        earlier[0] = -self._reach.ranks_before
        dense: np.ndarray = ranks - earlier[run_starts(self._new_partition, 0, 0)]
        return dense

    def frame(self, frame: WindowFrame) -> list[Span]:
        """The frame's rows, in order: one span, or more if it excludes some in the middle."""
        if frame not in self._frames:
            start = self._edge(frame, frame.start, False)
            end = self._edge(frame, frame.end, True)
            if frame.start.offset or frame.end.offset:
                end = np.maximum(start, end)
            cuts = [start, *(cut.clip(start, end) for cut in self._cuts(frame.exclude)), end]
            self._frames[frame] = list(zip(cuts[::2], cuts[1::2], strict=True))
        return self._frames[frame]

    def values(self, value: Expr) -> pl.Series:
        """Of each row; or of a constant, just one."""
        rows = self.sheets.rows if columns_of(value) else Rows([], 1)
        return computed(rows, {"value": value}).column("value")

    def _cuts(self, exclude: str) -> tuple[np.ndarray, ...]:
        match exclude:
            case "current row":
                return self.row, self.row + 1
            case "group":
                return self.peer_start, self.peer_end
            case "ties":
                return self.peer_start, self.row, self.row + 1, self.peer_end
        return ()

    def _edge(self, frame: WindowFrame, edge: Edge, is_end: bool) -> np.ndarray:
        if edge.unbounded:
            return self.partition_end if is_end else self.partition_start
        if edge.offset is None:
            if frame.unit == "rows":
                return self.row + is_end
            return self.peer_end if is_end else self.peer_start
        offsets, limits = self.values(edge.offset), (self.partition_start, self.partition_end)
        if isinstance(frame.key, Column):
            return self.sheets.find(
                replace(self._order[0], column=frame.key), offsets, *limits, is_end
            )
        if offsets.has_nulls() or (offsets < 0).any():
            raise EvaluationError(
                f"A frame's offset, {expr.show(edge.offset)}, is null or negative."
            )
        steps = offsets.to_numpy().clip(0, FARTHEST) * (-1 if edge.side == "preceding" else 1)
        places: np.ndarray = self.row + (steps + is_end)
        return np.minimum(np.maximum(places, limits[0], out=places), limits[1], out=places)
