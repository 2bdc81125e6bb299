"""The study's normal join: hash-partition both sides, and join each bucket. It always works."""

from dxjoin.cost.model import Work
from dxjoin.joins.method import SORTED_VISITS, JoinFacts, Result, Stages
from dxjoin.plan.physical import HashJoin, Side


class Shuffle:
    name = "shuffle"

    def allows(self, how: str, build: Side) -> bool:
        return True

    def fits(self, join: JoinFacts, build: Side) -> bool:
        return True

    def work(self, join: JoinFacts, build: Side) -> Work:
        model = join.model
        moved = join.left.bytes + join.right.bytes
        # Without a key all rows are in one bucket, which is sampled and cut again by range.
        passes = 2 if join.ordered and not join.keyed else 1
        visits = passes + (SORTED_VISITS if join.ordered else 1)
        moved *= passes
        return Work(
            stages=2 if passes == 1 else 6,
            held_bytes=moved / model.threads,
            sent_bytes=moved * model.remote_share / model.workers,
            split_bytes=moved / model.threads,
            # Each row is hashed to find its bucket, and again inside it.
            hashed_rows=visits * (join.left.rows + join.right.rows) / model.threads,
            output_rows=join.pairs / model.threads,
        )

    def run(self, join: HashJoin, stages: Stages[Result]) -> Result:
        return stages.join_buckets(join)
