"""The stage that makes a filter from a table's keys."""

import itertools
import math

import numpy as np
from dask.utils import format_bytes

from dxjoin import types
from dxjoin.cost.model import Work
from dxjoin.cost.profile import Profile
from dxjoin.errors import TooLargeError
from dxjoin.exchange.jobs import Wave
from dxjoin.exchange.stage import Several
from dxjoin.execution.stages.bound_stages import bound_filter
from dxjoin.execution.stages.stage_runner import StageRunner, new_id
from dxjoin.execution.stages.stream import FromSource, Placed, Stream
from dxjoin.io import pruning
from dxjoin.io.source import KeyRanges
from dxjoin.kernels.filters import Bitmap, BlockedBloom, KeyFilter, PyBloom, merge_ranges
from dxjoin.kernels.keys import KeyColumns
from dxjoin.operators.key_filter import (
    BITS,
    Filled,
    FillFilter,
    MergedSlice,
    OwnKeys,
    RowFilter,
    slice_edges,
)
from dxjoin.plan.physical import Transfer

_CACHED_BITMAP_WORDS = 2**20
_MOST_PARTS_FETCHED = 4


class FilterMaker:
    def __init__(self, stages: StageRunner) -> None:
        self._stages = stages

    def make(
        self, stream: Stream, transfer: Transfer, profile: Profile, forced: bool
    ) -> RowFilter | None:
        """The filter for the target, or None if it would not fit and was not asked for."""
        stages, label = self._stages, transfer.source.label
        if transfer.reach:
            return bound_filter(stages, stream, transfer.reach, label)
        column, nulls_equal = transfer.keys[0].left, tuple(k.nulls_equal for k in transfer.keys)
        integers = nulls_equal == (False,) and types.fits_int64(column.type) and not forced
        alike = types.fits_int64(column.type) or column.type == transfer.keys[0].right.type
        ranged = alike and pruning.has_ranges(column.type) and not (nulls_equal[0] or forced)
        distinct = profile.distinct(tuple(key.left for key in transfer.keys))
        # The stream is plain, so its origin bounds it. An estimate that is low only costs accuracy.
        rows = (
            stream.origin.rows
            if stream.held
            else min(1.1 * transfer.rows + 1000, stream.origin.rows)
        )
        rows = min(rows, 1.1 * distinct * max(rows / max(profile.rows, 1), 1) + 1000)
        kind = self._kind(
            max(math.ceil(rows), 1), profile.facts[column].bounds if integers else None
        )
        if 8 * kind.words > stages.budget.broadcast:
            if not forced:
                return None
            raise TooLargeError(
                f"The Bloom filter of {label} takes {format_bytes(8 * kind.words)}, over the "
                f"broadcast_limit of {format_bytes(stages.budget.broadcast)}. Raise the limit or "
                "false_positive_rate, or use method 'auto'."
            )
        keys = KeyColumns(tuple(key.left.id for key in transfer.keys), nulls_equal)
        targets = tuple(key.right for key in transfer.keys)
        if self._cheaper_to_read(stream, kind, profile.width([key.left for key in transfer.keys])):
            own = OwnKeys(stages.whole(stream, keys.names), keys)
            handle = stages.reserve(8 * kind.words)
            return RowFilter(handle, kind, targets, nulls_equal, None, label, not forced, own)
        slices = min(stages.runner.workers, kind.words)
        fill = FillFilter(new_id(), keys, kind, ranged, slices)
        placed = self._one_per_thread(stages.parts(stream.to_be_reread(), keys.names))
        dataset = stages.fill(Wave(f"filter_{label}", placed), stream, fill, counted=False)
        filled: tuple[Filled, ...] = dataset.notes
        if slices > 1 and (len(placed) > _MOST_PARTS_FETCHED or stages.is_lopsided(dataset)):
            sizes = np.diff(slice_edges(kind.words, slices)).tolist()
            parts = [MergedSlice(dataset.id, n, words) for n, words in enumerate(sizes)]
            dataset = stages.dealt(f"merge_{label}", parts, dataset, (BITS,))
        ranges = merge_ranges([own.ranges for own in filled])
        return RowFilter(
            dataset,
            kind,
            targets,
            nulls_equal,
            KeyRanges(ranges[:, 0], ranges[:, 1]) if ranged else None,
            label,
            optional=not forced,
            source_rows=sum(own.keys for own in filled),
        )

    def _cheaper_to_read(self, stream: Stream, kind: KeyFilter, key_width: float) -> bool:
        """Whether every worker should fill the whole filter, rather than its part and send that."""
        model, origin = self._stages.model, stream.origin
        if model.workers == 1 or not isinstance(origin, FromSource) or stream.datasets:
            return False
        repeated = origin.rows * (1 - 1 / model.threads)
        reading = Work(held_bytes=2 * repeated * key_width, filtered_rows=repeated)
        sending = Work(stages=1, sent_bytes=8 * kind.words * min(model.workers - 1, 2))
        return isinstance(kind, BlockedBloom) and model.seconds(reading) < model.seconds(sending)

    def _kind(self, capacity: int, bounds: tuple[int, int] | None) -> KeyFilter:
        options = self._stages.options
        if options.bloom_filter == "pybloom":
            return PyBloom(capacity, options.false_positive_rate)
        bloom = BlockedBloom(capacity, options.false_positive_rate)
        if bounds is None:
            return bloom
        bitmap = Bitmap(bounds[0], bounds[1] - bounds[0] + 1)
        cached = min(_CACHED_BITMAP_WORDS, self._stages.budget.broadcast // 8)
        return bitmap if bitmap.words <= max(bloom.words, cached) else bloom

    def _one_per_thread(self, placed: Placed) -> Placed:
        """Every task fills a filter of the full size, so there should be few."""
        runner = self._stages.runner
        grouped: Placed = []
        by_home = sorted(placed, key=lambda pair: pair[1] or "")
        for home, run in itertools.groupby(by_home, key=lambda pair: pair[1]):
            parts = [part for part, _ in run]
            tasks = min(
                max(runner.threads // runner.workers, 1) if home else runner.threads, len(parts)
            )
            grouped += [(Several(parts[n::tasks]), home) for n in range(tasks)]
        return grouped
