"""Windows whose partitions each fit a task: the part that reads them whole, and the steps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dxjoin.exchange.stage import Names, Stored
from dxjoin.exchange.task import Batches, Task
from dxjoin.expr.tree import Column, columns_of, ids_of
from dxjoin.kernels.frames import assemble, contiguous
from dxjoin.kernels.gather import counting
from dxjoin.kernels.rows import Rows
from dxjoin.kernels.runs import leaders
from dxjoin.kernels.sort_order import (
    Digit,
    changes,
    group_digit,
    leading_bits,
    ordered_words,
    sort_order,
)
from dxjoin.operators.window.functions import computed
from dxjoin.operators.window.positions import PeerBounds, Positions
from dxjoin.operators.window.sheets import Sheets
from dxjoin.plan.logical import SortKey
from dxjoin.plan.window_calls import WindowCall

_MOST_LEADERS = 128
"""Finding more of a group's first rows than this is slower than sorting it."""
_MOST_SLOTS_PER_ROW = 16


@dataclass(frozen=True)
class Windowing:
    """A Window node without its child."""

    keys: tuple[str, ...]
    order: tuple[SortKey, ...]
    calls: tuple[tuple[Column, WindowCall], ...]

    @cached_property
    def sorted_by(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.keys, *(key.column.id for key in self.order))))

    def reads(self, needed: Names) -> Names:
        arguments = columns_of(*(value for _, call in self.calls for value in call.reads))
        made = (column.id for column, _ in self.calls)
        return needed.difference(made).union(self.sorted_by, ids_of(arguments))

    def order_digits(self, rows: Rows) -> list[Digit]:
        return [
            Digit.of(ordered_words(rows.column(key.column.id), key.descending, key.nulls_last))
            for key in self.order
        ]

    def applied(
        self,
        sheets: Sheets,
        reach: PeerBounds,
        new_partition: np.ndarray,
        new_order: Callable[[], np.ndarray],
    ) -> Rows:
        at = Positions(sheets, reach, self.order, new_partition, new_order)
        results = {column.id: computed(call, at) for column, call in self.calls}
        return sheets.rows.beside(Rows.of(assemble(results, sheets.rows.height)))


@dataclass(frozen=True)
class WholePartitions:
    """A part that gives all of each of these as one batch, so that no partition is divided."""

    stored: tuple[Stored, ...]

    def batches(self, task: Task, needed: Names) -> Batches:
        for stored in self.stored:
            if frames := list(stored.frames(task, sorted(needed))):
                frame = contiguous(frames)
                frames.clear()
                yield Rows.of(frame)


@dataclass(frozen=True)
class Windowed:
    """A step that sorts each batch of whole partitions, and computes the calls."""

    windowing: Windowing

    def reads(self, needed: Names) -> Names:
        return self.windowing.reads(needed)

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches:
        return (self._sheet(rows) for rows in batches if rows.height)

    def _sheet(self, rows: Rows) -> Rows:
        windowing, everything = self.windowing, (0, rows.height)
        groups, digits = group_digit(rows, windowing.keys), windowing.order_digits(rows)
        order = sort_order([groups, *digits], rows.height)
        return windowing.applied(
            Sheets.single(rows.take(order)),
            PeerBounds(everything, everything),
            changes([groups], order),
            lambda: changes(digits, order),
        )


@dataclass(frozen=True)
class Leading:
    """A step that drops rows which, as their own batch shows, rank after the first `count`."""

    windowing: Windowing
    function: str
    count: int

    def reads(self, needed: Names) -> Names:
        return needed.union(self.windowing.sorted_by)

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches:
        return (self._leaders(rows) for rows in batches if rows.height)

    def _leaders(self, rows: Rows) -> Rows:
        if self.count > _MOST_LEADERS:
            return rows
        groups = group_digit(rows, self.windowing.keys)
        if self.count << groups.bits > _MOST_SLOTS_PER_ROW * rows.height:
            return rows
        digits = self.windowing.order_digits(rows)
        if self.function == "row_number":  # Of rows that tie, the earlier will do.
            digits.append(
                Digit(counting(rows.height).astype(np.int64), 0, rows.height.bit_length())
            )
        words = leading_bits(digits, rows.height)
        return rows.where(leaders(groups, words, self.count, self.function == "dense_rank"))
