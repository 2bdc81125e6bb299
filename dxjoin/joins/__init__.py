"""The three join methods, each with its legality, its cost and its steps."""

from dxjoin.joins.bloom import Bloom
from dxjoin.joins.broadcast import Broadcast
from dxjoin.joins.method import JoinFacts, Method, Stages
from dxjoin.joins.shuffle import Shuffle

__all__ = ["Bloom", "Broadcast", "JoinFacts", "Method", "Shuffle", "Stages"]
