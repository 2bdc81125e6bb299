"""What must be known of a plan before it runs."""

from dataclasses import dataclass

from dxjoin.errors import QueryError
from dxjoin.expr.depth import MOST_LEVELS
from dxjoin.plan.logical import AsOfJoin, Join, JoinGraph, MapBatches, Node, Shared
from dxjoin.plan.traverse import children, walk
from dxjoin.planner.rewrites.join_totals import is_of_totals

_MOST_LEVELS = 1500


@dataclass(frozen=True)
class Outline:
    depth: int = 1
    columns: int = 1
    """The most that any node gives."""
    sampled: bool = True
    """Whether to sample the inputs. Only a join, or what may become one, needs that."""
    calls_users: bool = False
    """Whether it runs a function of the user's, which may need what only the workers have."""

    @classmethod
    def of(cls, root: Node, explained: bool = False) -> "Outline":
        depths = {root: 1}
        for node in walk(root):
            below = (node.plan,) if isinstance(node, Shared) else children(node)
            step = len(below) if isinstance(node, JoinGraph) else 1
            depths.update(dict.fromkeys(below, depths[node] + step))
        if (depth := max(depths.values())) > _MOST_LEVELS:
            raise QueryError(
                f"The query is {depth} operators deep, and the limit is {_MOST_LEVELS}. "
                "Write a part of it to Parquet first."
            )
        joins = any(
            isinstance(node, Join | AsOfJoin | JoinGraph) or is_of_totals(node) for node in depths
        )
        depth += MOST_LEVELS // 2  # Any expression may be that deep.
        columns = max(len(node.columns) for node in depths)
        return cls(
            depth, columns, explained or joins, any(isinstance(n, MapBatches) for n in depths)
        )
