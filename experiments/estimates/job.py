"""The Join Order Benchmark's join graphs, with the true row count of every connected sub-join."""

from dataclasses import dataclass
from pathlib import Path

from dxjoin.scheduler import Graph, Tree, tables_of


@dataclass(frozen=True)
class JobQuery:
    """A graph, and its `Costs`: a join costs the rows that it makes."""

    name: str
    graph: Graph
    counts: dict[int, int]

    @classmethod
    def read(cls, path: Path) -> "JobQuery":
        _, names, edges, *subsets = (line.split() for line in path.read_text().splitlines())
        neighbours = [0] * len(names)
        for one, other in zip(map(int, edges[::2]), map(int, edges[1::2]), strict=True):
            neighbours[one] |= 1 << other
            neighbours[other] |= 1 << one
        counts = {int(tables): int(rows) for tables, rows in filter(None, subsets)}
        return cls(path.stem, Graph(tuple(names), tuple(neighbours)), counts)

    def rows(self, tables: int) -> float:
        return self.counts[tables]

    def join(self, left: int, right: int) -> float:
        return self.counts[left | right]

    def intermediate_rows(self, tree: Tree) -> int:
        """The rows that all of the tree's joins make, the last one included."""
        if isinstance(tree, int):
            return 0
        return self.counts[tables_of(tree)] + sum(map(self.intermediate_rows, tree))


def job_queries(folder: Path) -> list[JobQuery]:
    return [JobQuery.read(path) for path in sorted(folder.glob("*.csv"))]
