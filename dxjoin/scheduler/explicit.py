"""A join order that the user wrote out."""

from numbers import Integral

from dxjoin.errors import OptionError, suggest
from dxjoin.scheduler.connectivity import left_deep
from dxjoin.scheduler.problem import Graph, Tree


def resolve(tree: object, graph: Graph) -> Tree:
    """The tree for nested tuples or lists of table names or numbers, each table exactly once.

    A sequence of more than two is joined from left to right.
    """
    seen: set[int] = set()

    def visit(part: object) -> Tree:
        if isinstance(part, tuple | list) and part:
            return left_deep(visit(inner) for inner in part)
        table = _table(part, graph.names)
        if table in seen:
            raise OptionError(f"The order has {graph.names[table]!r} twice. Give each table once.")
        seen.add(table)
        return table

    resolved = visit(tree)
    if missing := [repr(name) for table, name in enumerate(graph.names) if table not in seen]:
        raise OptionError(f"The order leaves out {', '.join(missing)}. Give each table once.")
    return resolved


def _table(part: object, names: tuple[str, ...]) -> int:
    if isinstance(part, str):
        if part in names:
            return names.index(part)
        matches = [table for table, name in enumerate(names) if name.lower() == part.lower()]
        if len(matches) == 1:
            return matches[0]
        problem = "could be several tables" if matches else "is not a table of this join"
        raise OptionError(f"{part!r} in the order {problem}. {suggest(part, names)}")
    if isinstance(part, Integral) and not isinstance(part, bool) and 0 <= int(part) < len(names):
        return int(part)
    raise OptionError(
        f"{part!r} in the order is not a table. Give names, or numbers from 0 to {len(names) - 1}, "
        "in nested tuples such as (('a', 'b'), 'c')."
    )
