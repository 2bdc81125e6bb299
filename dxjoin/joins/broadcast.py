"""The study's copy join: give every worker the small table, and join the large one in place."""

from dxjoin.cost.model import CACHE_BYTES, Work
from dxjoin.joins.method import SORTED_VISITS, JoinFacts, Result, Stages
from dxjoin.plan.physical import HashJoin, Side, other

_BATCH_BYTES = 2**26


class Broadcast:
    name = "broadcast"

    def allows(self, how: str, build: Side) -> bool:
        # No task sees all of the other side, so none can tell that a copied row has no partner.
        return how == "inner" or (
            how != "full" and build == ("left" if how == "right" else "right")
        )

    def fits(self, join: JoinFacts, build: Side) -> bool:
        return join.size(build).table_bytes <= join.model.broadcast_limit

    def work(self, join: JoinFacts, build: Side) -> Work:
        model, small, large = join.model, join.size(build), join.size(other(build))
        # Each worker indexes the whole of the small table, on one thread.
        touched = small.rows + large.rows / model.threads
        touched *= SORTED_VISITS if join.ordered else 1
        pairs = join.pairs
        if join.ordered == "totals" and build == "left":
            # Each batch of the large side is totalled for every copied row.
            batches = max(2 * model.threads, large.bytes / _BATCH_BYTES)
            touched += SORTED_VISITS * small.rows * batches / model.threads
            pairs *= batches
        # A large table also misses the cache as it is cleared, and as its columns are gathered.
        missing = touched + small.rows / 2 + pairs / model.threads
        return Work(
            stages=1,
            held_bytes=small.bytes,
            sent_bytes=small.bytes * model.remote_share,
            hashed_rows=touched + small.rows,
            missed_rows=missing * max(1 - CACHE_BYTES / max(small.table_bytes, 1), 0),
            output_rows=pairs / model.threads,
        )

    def run(self, join: HashJoin, stages: Stages[Result]) -> Result:
        return stages.join_in_place(join, join.choice.build)
