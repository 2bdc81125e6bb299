"""Rewrite each Shared plan once, after its users, for just the rows and columns that they want."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter

from dxjoin.expr import call
from dxjoin.expr.tree import Column, Expr, columns_of, conjuncts, substitute
from dxjoin.plan.building import reads_only, select, split_fallible, where
from dxjoin.plan.logical import Filter, Node, Project, Shared
from dxjoin.plan.traverse import children, transform, walk


@dataclass(frozen=True)
class _Use:
    """In terms of the shared plan's own columns."""

    columns: tuple[Column, ...]
    tests: list[Expr]


def with_shared_plans(root: Node, apply_rules: Callable[[Node], Node]) -> Node:
    counts = Counter(node.token for node in walk(root) if isinstance(node, Shared))
    if not counts:
        return apply_rules(root)
    written = {node.token: node.plan for node in walk(root) if isinstance(node, Shared)}
    inner = {token: [use.token for use, _ in _uses(plan)] for token, plan in written.items()}
    innermost_first = list(TopologicalSorter(inner).static_order())

    def inlined(node: Node) -> Node:
        if not isinstance(node, Shared):
            return node
        plan = written[node.token]
        if counts[node.token] > 1:
            return replace(node, plan=plan)
        return Project(plan, tuple(zip(node.columns, plan.columns, strict=True)))

    for token in innermost_first:
        written[token] = transform(written[token], inlined)
    uses: dict[str, list[_Use]] = {}
    plans: dict[str, Node] = {}

    def rewritten(plan: Node) -> Node:
        plan, made = apply_rules(plan), {}
        for node, parents in _uses(plan):
            uses.setdefault(node.token, []).append(_demand(node, parents))
            if node.token not in written:
                made[node.token] = node.plan
        for token, own in made.items():  # A rule made these, so they have no other users.
            finish(token, own)
        return plan

    def finish(token: str, plan: Node) -> None:
        plans[token] = plan  # It takes its place before any plan that it uses.
        plans[token] = rewritten(_narrowed(plan, uses[token]))

    root = rewritten(transform(root, inlined))
    for token in reversed(innermost_first):
        if token in uses:
            finish(token, written[token])

    def linked(node: Node) -> Node:
        if not isinstance(node, Shared):
            return node
        own, plan = dict(zip(node.plan.columns, node.columns, strict=True)), plans[node.token]
        return Shared(plan, node.token, tuple(own[column] for column in plan.columns))

    for token in reversed(plans):
        plans[token] = transform(plans[token], linked)
    return transform(root, linked)


def _uses(plan: Node) -> Iterator[tuple[Shared, tuple[Node, ...]]]:
    """Each Shared in the plan, with the filters and projections just above, nearest first."""
    pending: list[tuple[Node, tuple[Node, ...]]] = [(plan, ())]
    while pending:
        node, parents = pending.pop()
        if isinstance(node, Shared):
            yield node, parents
        parents = (node, *parents[:2]) if isinstance(node, Filter | Project) else ()
        pending += [(child, parents) for child in reversed(children(node))]


def _demand(node: Shared, parents: tuple[Node, ...]) -> _Use:
    own = dict(zip(node.columns, node.plan.columns, strict=True))
    read = node.columns
    if parents and isinstance(parents[0], Project):
        read = columns_of(*(value for _, value in parents[0].exprs))
    elif len(parents) > 1 and isinstance(parents[0], Filter) and isinstance(parents[1], Project):
        read = columns_of(parents[0].predicate, *(value for _, value in parents[1].exprs))
    parts = [p for up in parents if isinstance(up, Filter) for p in conjuncts(up.predicate)]
    tests = [substitute(p, own) for p in split_fallible(parts)[0] if reads_only(p, own.keys())]
    return _Use(tuple(own[column] for column in read), tests)


def _narrowed(plan: Node, uses: list[_Use]) -> Node:
    read = {column for use in uses for column in use.columns}
    kept = [column for column in plan.columns if column in read]
    if all(use.tests for use in uses):
        plan = where(plan, [call("or", *(call("and", *use.tests) for use in uses))])
    return select(plan, kept)
