"""Reduce: the semi join over a whole join graph (predicate transfer; Yang et al., CIDR 2024).

Tables are visited from the smallest, counting the filters that each could have by then, and each
takes filters from its visited neighbours. A second pass goes back the other way. Only the filters
that save more than they cost are kept.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np

from dxjoin.cost.estimator import Edge, Estimator
from dxjoin.cost.link import Link, Weights, mean
from dxjoin.cost.model import CACHE_BYTES, Model, Size, Work
from dxjoin.joins.bloom import FILTER_BYTES_PER_KEY
from dxjoin.plan.logical import Key

_USEFUL_SHARE = 0.8
_TELLING_SHARE = 0.05
_MOST_TABLES_FORESEEN = 16
_DECODING = 4
"""To read and decode a byte costs as much as to hold this many."""


@dataclass(frozen=True)
class _Step:
    edge: Edge
    passes: Weights
    """Each sampled target row's chance of passing."""
    share: float
    """The share that passes, of the rows that earlier filters left."""
    source_rows: float
    target_rows: float
    witnesses: int
    """The source, and the tables whose filters it has taken, directly or not."""


def filter_keys(link: Link, source_rows: float) -> tuple[Key, ...]:
    """The key, or one integer part of it if the source has few enough of that part's values."""
    source, target = link.source, link.target
    keys = tuple(map(Key, source.columns, target.columns, source.nulls_equal))
    if len(keys) == 1:
        return keys
    shares = {
        key: min(source_rows, source.profile.distinct((key.left,)))
        / max(target.profile.distinct((key.right,)), 1)
        for key in keys
        if source.profile.facts[key.left].bounds and not key.nulls_equal
    }
    best = min(shares, key=shares.__getitem__, default=None)
    return (best,) if best and shares[best] < _TELLING_SHARE else keys


class Reduction:
    """The filters to send, in order, and what is left of each set of tables afterwards."""

    def __init__(self, estimator: Estimator, widths: list[float], model: Model) -> None:
        self._estimator, self._widths, self._model = estimator, widths, model
        self._steps: list[_Step] = []

    @property
    def edges(self) -> list[Edge]:
        return [step.edge for step in self._steps]

    @property
    def source_rows(self) -> list[float]:
        return [step.source_rows for step in self._steps]

    @property
    def sent_bytes(self) -> float:
        """Between all workers."""
        return sum(self._work(step).sent_bytes for step in self._steps) * self._model.workers

    def plan(self, may_filter: Callable[[int], bool], always: bool) -> None:
        """With `always`, send every filter that is allowed, whether it pays or not."""
        profiles = self._estimator.profiles
        at_stake = Work(missed_rows=sum(profile.work for profile in profiles))
        if not always and self._model.seconds(at_stake) < self._model.seconds(Work(stages=1)):
            return

        def offers(target: int, visited: list[int]) -> list[_Step]:
            return self._offers(target, visited, always) if may_filter(target) else []

        waiting, visited = list(range(len(profiles))), list[int]()
        while waiting:
            sources = visited if len(profiles) <= _MOST_TABLES_FORESEEN else []
            table = min(
                waiting,
                key=lambda t: profiles[t].rows * math.prod(s.share for s in offers(t, sources)),
            )
            self._steps += offers(table, visited)
            waiting.remove(table)
            visited.append(table)
        back = visited[::-1]
        for position, table in enumerate(back):
            self._steps += offers(table, back[:position])
        if not always:
            self._steps = self._paying()

    def without_filters(self) -> "Reduction":
        return Reduction(self._estimator, self._widths, self._model)

    def seconds(self) -> float:
        """What the filters cost, less the reading that they save. Joins are priced elsewhere."""
        total = 0.0
        for step in self._steps:
            dropped = step.target_rows * (1 - step.share) * self._widths[step.edge[1]]
            unread = Work(held_bytes=_DECODING * dropped / self._model.threads)
            total += self._model.seconds(self._work(step))
            total -= self._model.seconds(unread) if self._skips(step) else 0
        return total

    def spares_work_below(self) -> bool:
        """Whether a filter goes down into joins or aggregates, where its saving is not known."""
        targets = (self._estimator.profiles[step.edge[1]] for step in self._steps)
        return any(profile.work > profile.unfiltered or not profile.sample for profile in targets)

    def kept(self, tables: int) -> float:
        """The share of this set's join that the filters from outside it leave."""
        if tables & (tables - 1) == 0:
            return mean(self._alive(tables.bit_length() - 1))
        by_key: dict[frozenset[int], float] = {}
        for step in self._steps:
            _, target, classes = step.edge
            if tables >> target & 1 and not tables & step.witnesses & ~(1 << target):
                by_key[classes] = min(by_key.get(classes, 1.0), step.share)
        return math.prod(by_key.values())

    def _offers(self, target: int, visited: list[int], always: bool) -> list[_Step]:
        estimator = self._estimator
        # Of the neighbours that share the same key, the last already reflects the others.
        latest = {estimator.shared(source, target): source for source in visited}
        alive, steps = self._alive(target), []
        for classes, source in latest.items():
            if not classes:
                continue
            edge = (source, target, classes)
            passes = estimator.link(edge).partners(self._alive(source, target), at_most_one=True)
            share = mean(self._alive(target, extra=(classes, passes))) / max(mean(alive), 1e-12)
            if always or (share < _USEFUL_SHARE and mean(alive) > 0):
                source_rows = estimator.profiles[source].rows * mean(self._alive(source))
                target_rows = estimator.profiles[target].rows * mean(alive)
                heard = (step.witnesses for step in self._steps if step.edge[1] == source)
                witnesses = reduce(or_, heard, 1 << source)
                steps.append(_Step(edge, passes, share, source_rows, target_rows, witnesses))
        # The first filter decodes its columns for every row, so one column goes before several.
        return sorted(steps, key=lambda step: (len(step.edge[2]), step.share))

    def _alive(
        self, table: int, ignoring: int = -1, extra: tuple[frozenset[int], Weights] | None = None
    ) -> Weights:
        """Each sampled row's chance of passing the table's filters, but for those from one table.

        Filters on one key overlap, so the strictest counts. Those on different keys multiply.
        """
        filters = [
            (step.edge[2], step.passes)
            for step in self._steps
            if step.edge[1] == table and step.edge[0] != ignoring
        ]
        by_key: dict[frozenset[int], list[Weights]] = {}
        for classes, passes in [*filters, *([extra] if extra else [])]:
            by_key.setdefault(classes, []).append(passes)
        return math.prod((reduce(np.minimum, same) for same in by_key.values()), start=1.0)

    def _paying(self) -> list[_Step]:
        """A filter also earns a part of what its target's own filters go on to save."""
        onward = [0.0] * len(self._widths)
        kept = []
        for step in reversed(self._steps):
            source, target, _ = step.edge
            gain = (self._at_stake(step) + onward[target]) * (1 - step.share)
            gain -= self._model.seconds(self._work(step))
            if gain > 0 and step.source_rows * FILTER_BYTES_PER_KEY <= self._model.broadcast_limit:
                onward[source] += gain
                kept.append(step)
        return kept[::-1]

    def _work(self, step: _Step) -> Work:
        model, keys = self._model, self._estimator.link(step.edge).source
        # A source that is the larger would otherwise stream through its joins, and not be held.
        width = self._widths[step.edge[0]] if step.source_rows > step.target_rows else 0
        width += keys.profile.width(keys.columns)
        return Work(
            stages=2,  # One to hold the source, and one to fill the filter.
            held_bytes=4 * step.source_rows * width / model.threads,
            sent_bytes=min(step.source_rows, keys.distinct)
            * FILTER_BYTES_PER_KEY
            * model.remote_share
            * 2,
            filtered_rows=(2 * step.source_rows + step.target_rows) / model.threads,
        )

    def _at_stake(self, step: _Step) -> float:
        """Seconds that the target's rows would cost later on."""
        estimator, model = self._estimator, self._model
        source, target, _ = step.edge
        profile = estimator.profiles[target]
        size = Size(step.target_rows, self._widths[target])
        partner = Size(step.source_rows, self._widths[source])
        rows = size.rows * max(profile.work / max(profile.unfiltered, 1), 1)
        # The rows that are dropped would have made no pairs with the source.
        others = [t for t in range(len(self._widths)) if t not in (source, target)]
        joined = (1 << t | 1 << target for t in others if estimator.shared(t, target))
        pairs = max(map(estimator.rows, joined), default=0)
        pairs *= size.rows / max(profile.rows, 1)
        # A large table that streams past a small one is never held, split or sent.
        streams = partner.table_bytes < min(size.table_bytes, CACHE_BYTES)
        moved = 0 if streams else size.bytes
        skips = self._skips(step)
        return model.seconds(
            Work(
                held_bytes=(moved + (_DECODING * size.bytes if skips else 0)) / model.threads,
                split_bytes=moved / model.threads,
                sent_bytes=moved * model.remote_share / model.workers,
                hashed_rows=2 * rows / model.threads,
                # Rows that a join multiplies to are then held or probed in their turn.
                missed_rows=((0 if streams else rows) + max(pairs - size.rows, 0)) / model.threads,
                output_rows=pairs / model.threads,
            )
        )

    def _skips(self, step: _Step) -> bool:
        """Where the target is sorted by an integer key, whole blocks are never read."""
        end = self._estimator.link(step.edge).target
        column = end.columns[0]
        return bool(
            end.profile.facts[column].bounds and end.sample and end.sample.is_sorted(column.id)
        )
