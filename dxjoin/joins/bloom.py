"""The study's semi join: drop the rows that a Bloom filter rules out, and shuffle the rest.

The study filters the large table only. Where the kind of join allows, the keys that survive then
filter the small table in turn, or two tables of one size could never save more than half.
"""

from dataclasses import replace

from dxjoin.cost.model import Size, Work
from dxjoin.joins.method import JoinFacts, Result, Stages
from dxjoin.joins.shuffle import Shuffle
from dxjoin.plan.physical import HashJoin, Side, other, preserves

FILTER_BYTES_PER_KEY = 1.5
_FALSE_POSITIVES = 0.01


class Bloom:
    name = "bloom"

    def allows(self, how: str, build: Side) -> bool:
        return not preserves(how, other(build))

    def fits(self, join: JoinFacts, build: Side) -> bool:
        return join.size(build).rows * FILTER_BYTES_PER_KEY <= join.model.broadcast_limit

    def work(self, join: JoinFacts, build: Side) -> Work:
        model, work = join.model, Work()
        for source in self._sources(join.how, build):
            keys, target = join.size(source).rows, join.size(other(source))
            work = work.plus(
                Work(
                    stages=1,
                    sent_bytes=keys * FILTER_BYTES_PER_KEY * model.remote_share * 2,
                    filtered_rows=(2 * keys + target.rows) / model.threads,
                )
            )
            left = Size(min(join.pairs + _FALSE_POSITIVES * target.rows, target.rows), target.width)
            join = replace(join, right=left) if source == "left" else replace(join, left=left)
        return work.plus(Shuffle().work(join, build))

    def run(self, join: HashJoin, stages: Stages[Result]) -> Result:
        for source in self._sources(join.how, join.choice.build):
            stages.send_filter(join, source)
            stages.exchange(join, other(source))
        return stages.join_buckets(join)

    def _sources(self, how: str, build: Side) -> list[Side]:
        return [side for side in (build, other(build)) if self.allows(how, side)]
