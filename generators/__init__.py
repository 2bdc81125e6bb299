"""Seeded tables whose answers are known without running a query.

Every row is a function of its number alone, so any task can write any part of a table.
`joins` makes chains, stars and cycles, and `groups` a table to aggregate. Both give a `Dataset`,
which `write` stores and `answer` solves; `inspect` reads a result for comparison with that.
"""

from generators.checksum import Contents, inspect, summarise
from generators.dataset import Answer, Dataset, answer, write
from generators.groups import Groups
from generators.joins import Joins, chain, core_keys, cycle, star

__all__ = [
    "Answer",
    "Contents",
    "Dataset",
    "Groups",
    "Joins",
    "answer",
    "chain",
    "core_keys",
    "cycle",
    "inspect",
    "star",
    "summarise",
    "write",
]
