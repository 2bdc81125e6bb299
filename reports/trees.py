"""A recorded plan as a tree of joins and tables, laid out for drawing."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from reports import words
from reports.cells import Cell, Results
from reports.page import Node, Tree, Trees

Plan = dict[str, Any]
SURPRISE = 2
LEGEND = (
    "Each join shows its method, with its estimated and real rows. An estimate that is off by more "
    f'than a factor of {SURPRISE} is in red. "Kept" is the rows that were left after Bloom '
    "filters. Variants that ran the same plan share a drawing. Point at a join to see why its "
    "method was chosen."
)


def joins(plan: Plan | None) -> Iterator[Plan]:
    """The plan's joins, each after its inputs."""
    if plan:
        for child in plan["children"]:
            yield from joins(child)
        if plan["op"] == "join":
            yield plan


def q_error(node: Plan) -> float | None:
    """The factor by which a node's estimate missed, in either direction."""
    if node.get("rows") is None or node.get("estimated_rows") is None:
        return None
    low, high = sorted([max(1, node["rows"]), max(1, node["estimated_rows"])])
    return high / low


def outline(plan: Plan) -> str:
    """What two runs have in common if they ran the same plan, filters included."""
    below = [outline(child) for child in plan["children"]]
    if plan.get("build") == "left":
        below.reverse()
    facts = [plan["op"], plan.get("method"), plan.get("table"), plan.get("rows")]
    return f"{facts}({','.join(below)})"


def drawn(case: Results, caption: str, folded: bool = False) -> Trees | None:
    """The tree of each of a case's variants. Variants that ran the same plan share a drawing."""
    same: dict[tuple[Any, ...], tuple[Node, list[Cell]]] = {}
    for cell in case:
        if cell.plan and any(joins(cell.plan)):
            root = _place(cell.plan, 0, count())
            key = outline(cell.plan), _estimates(root), cell.median("tasks")
            same.setdefault(key, (root, []))[1].append(cell)
    trees = [
        Tree(
            words.listed(c.variant for c in cells),
            "; ".join(map(_note, cells)),
            root,
            *_extent(root),
        )
        for root, cells in same.values()
    ]
    return Trees(caption, trees, folded) if trees else None


def _note(cell: Cell) -> str:
    sent = words.amount("bytes", cell.median("bytes_sent"))
    return (words.amount("seconds", cell.median()) or cell.status) + (sent and f", {sent} sent")


def of_cases(results: Results, shown: int = 0) -> list[Trees | None]:
    """Every case's trees, folded but for the first `shown` cases."""
    return [
        drawn(case, words.capital(words.title(case.parameters)), number >= shown)
        for number, case in enumerate(results.cases())
    ]


def _place(plan: Plan, level: int, leaves: Iterator[int]) -> Node:
    kept = None
    while plan["op"] != "join" and len(plan["children"]) == 1:
        if plan["op"] == "reduce" and kept is None:
            kept = plan.get("rows")
        plan = plan["children"][0]
    children = [_place(child, level + 1, leaves) for child in plan["children"]]
    estimated, real = plan.get("estimated_rows"), plan.get("rows")
    return Node(
        x=(children[0].x + children[-1].x) / 2 if children else next(leaves),
        y=level,
        title=plan.get("method") or plan.get("table") or plan["op"],
        kind=plan.get("method") or "table",
        estimated=words.amount("rows", estimated),
        real=words.amount("rows", real),
        kept=words.amount("rows", kept),
        surprising=(q_error(plan) or 1) > SURPRISE,
        hint=plan.get("reason") or plan.get("detail") or "",
        children=children,
    )


def _estimates(node: Node) -> str:
    return f"{node.estimated}({','.join(map(_estimates, node.children))})"


def _extent(node: Node) -> tuple[int, int]:
    """The leaves and levels of a tree."""
    extents = [_extent(child) for child in node.children]
    leaves = sum(leaves for leaves, _ in extents)
    return max(1, leaves), 1 + max((levels for _, levels in extents), default=0)
