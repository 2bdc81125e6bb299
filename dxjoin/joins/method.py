"""What a join method is told, and the steps that it is made of."""

from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

from dxjoin.cost.model import Model, Size, Work
from dxjoin.plan.physical import HashJoin, Side

Result = TypeVar("Result", covariant=True)
Ordered = Literal["", "range", "totals", "as-of"]

SORTED_VISITS = 3
"""To sort a row, or to search for one, costs about as much as this many look-ups by hash."""


@dataclass(frozen=True)
class JoinFacts:
    """One join, as estimated."""

    how: str
    left: Size
    right: Size
    pairs: float
    """Pairs of rows that match."""
    model: Model
    ordered: Ordered = ""
    """Whether the build side is sorted as well as indexed."""
    keyed: bool = True

    def size(self, side: Side) -> Size:
        return self.left if side == "left" else self.right


class Stages(Protocol[Result]):
    """The steps that a method can take. Only the last two give the joined rows."""

    def send_filter(self, join: HashJoin, source: Side) -> None:
        """Make a Bloom filter of one side's keys, and drop the other side's rows that fail it."""

    def exchange(self, join: HashJoin, side: Side) -> None:
        """Split one side into buckets by the hash of its keys."""

    def join_buckets(self, join: HashJoin) -> Result:
        """Join each bucket with its counterpart, exchanging the sides that need it."""

    def join_in_place(self, join: HashJoin, build: Side) -> Result:
        """Give every worker all of one side, and join the other side's rows where they are."""


class Method(Protocol):
    name: str

    def allows(self, how: str, build: Side) -> bool:
        """Whether it gives the right rows for this kind of join, built from this side."""

    def fits(self, join: JoinFacts, build: Side) -> bool:
        """Whether what it sends to every worker is within the limit."""

    def work(self, join: JoinFacts, build: Side) -> Work: ...

    def run(self, join: HashJoin, stages: Stages[Result]) -> Result: ...
