"""Drop each DISTINCT whose rows an aggregate below has made distinct already."""

from dxjoin.expr.tree import Column
from dxjoin.plan.building import select
from dxjoin.plan.logical import Aggregate, Filter, Join, Limit, Node, Project, Sort, Window
from dxjoin.plan.traverse import children, transform


def drop_distincts(node: Node) -> Node:
    return transform(node, _drop)


def _drop(node: Node) -> Node:
    if (
        isinstance(node, Aggregate)
        and node.keys
        and not node.aggregates
        and _is_key(set(node.keys), node.child)
    ):
        return select(node.child, node.keys)
    return node


def _is_key(columns: set[Column], node: Node) -> bool:
    """Whether no two of the node's rows agree in these columns."""
    while True:
        match node:
            case Aggregate():
                return columns.issuperset(node.keys)
            case Project():
                columns = {
                    old for new, old in node.exprs if new in columns and isinstance(old, Column)
                }
            case Filter() | Sort() | Limit() | Window() | Join(how="semi" | "anti" | "mark"):
                pass
            case _:
                return False
        node = children(node)[0]
