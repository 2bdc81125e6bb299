"""Move each predicate as near to its scan as it can go without changing the result.

A predicate that can fail stays above whatever drops rows before it, joins included.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse

from dxjoin.expr import call, can_fail
from dxjoin.expr.functions.comparison import COMPARISONS
from dxjoin.expr.tree import Call, Expr, Literal, columns_of, conjunction, conjuncts, substitute
from dxjoin.plan.building import MAX_CALLS, count_calls, reads_only, split_fallible, where
from dxjoin.plan.logical import (
    Aggregate,
    AsOfJoin,
    Checked,
    Filter,
    Join,
    JoinGraph,
    Limit,
    Node,
    Project,
    Scan,
    Sort,
    Union,
    Unnest,
    Window,
)
from dxjoin.plan.traverse import Recursion, children, settled, transform, unwind, with_children
from dxjoin.planner.rewrites.factor_ors import factored, implied_filter

_TESTS = (*COMPARISONS, "in", "is_null", "is_not_null")
_LEFT, _RIGHT, _BOTH = (0,), (1,), (0, 1)
_FROM_ABOVE = {"inner": _BOTH, "right": _RIGHT, "full": ()}
"""The sides that a filter above a join may enter: those never padded with nulls. Else the left."""
_FROM_CONDITION = {"inner": _BOTH, "semi": _BOTH, "right": _LEFT, "full": ()}
"""The sides that a join's condition may enter: those that lose unmatched rows. Else the right."""


def push_filters(node: Node) -> Node:
    return transform(node, _push)


def filtered(node: Node, parts: Sequence[Expr]) -> Node:
    """The node's rows for which all the parts, none of which can fail, are true."""
    return unwind(_sink(node, parts)) if parts else node


def _push(node: Node) -> Node:
    match node:
        case Filter():
            safe, fallible = split_fallible(conjuncts(node.predicate))
            return _guarded(filtered(node.child, safe), fallible)
        case Join() if node.condition is not None:
            safe, fallible = split_fallible(conjuncts(node.condition))
            routed, rest = _route(node, safe, _FROM_CONDITION.get(node.how, _RIGHT))
            left, right = map(filtered, children(node), routed)
            return replace(node, left=left, right=right, condition=conjunction(rest + fallible))
    return node


def _guarded(node: Node, fallible: list[Expr]) -> Node:
    """Filter the node where the parts see exactly its rows."""
    match node:
        case Scan(predicate=None) if fallible:
            return replace(node, predicate=conjunction(fallible))
        case Sort() if fallible:
            return replace(node, child=where(node.child, fallible))
    return where(node, fallible)


def _sink(node: Node, parts: Sequence[Expr]) -> Recursion[Node]:
    if any(isinstance(part, Literal) and not part.value for part in parts):
        return Limit(node, 0)
    parts = [part for part in parts if not isinstance(part, Literal)]
    if not parts:
        return node
    if isinstance(node, Scan):
        return replace(node, predicate=conjunction([*conjuncts(node.predicate), *parts]))

    routed, rest = _divide(node, list(parts))
    inputs = []
    for child, share in zip(children(node), routed, strict=True):
        inputs.append((yield _sink(child, share)))
    node = settled(with_children(node, inputs))

    match node:
        case Union():
            return replace(node, inputs=tuple(filterfalse(_is_empty, inputs)) or node.inputs[:1])
        case Join(how="inner") if rest:
            return replace(node, condition=conjunction(conjuncts(node.condition) + rest))
        case Filter(child=Filter() as below) if not can_fail(node.predicate):
            return where(below.child, conjuncts(below.predicate) + conjuncts(node.predicate))
    return where(node, rest)


def _is_empty(node: Node) -> bool:
    while isinstance(node, Project | Filter):
        node = node.child
    return isinstance(node, Limit) and node.count == 0


def _divide(node: Node, parts: list[Expr]) -> tuple[list[list[Expr]], list[Expr]]:
    """The parts that enter each child, and those that stay above the node."""
    match node:
        case Filter() | Sort():
            return [parts], []
        case Checked():
            return [parts, []], []
        case Project():
            return _inline(node, parts)
        case Aggregate() | Window() if node.keys:
            keys = set(node.keys)
            rest = [part for part in parts if not reads_only(part, keys)]
            implied = (own for part in rest for own in conjuncts(implied_filter(part, keys)))
            return [[*(part for part in parts if part not in rest), *implied]], rest
        case Union():
            renames = (dict(zip(node.columns, side.columns, strict=True)) for side in node.inputs)
            return [[substitute(part, names) for part in parts] for names in renames], []
        case Unnest() | AsOfJoin(how="inner" | "left" | "semi" | "anti"):
            return _route(node, parts, _LEFT)
        case Join():
            return _route(node, parts, _FROM_ABOVE.get(node.how, _LEFT))
        case JoinGraph():
            return _route(node, parts, range(len(node.inputs)))
    return [[] for _ in children(node)], parts


def _inline(project: Project, parts: list[Expr]) -> tuple[list[list[Expr]], list[Expr]]:
    definitions = dict(project.exprs)
    below, above = [], []
    for part in parts:
        inlined = substitute(part, definitions)
        if any(isinstance(definitions.get(column), Literal) for column in columns_of(part)):
            inlined = conjunction(factored(_folded(inlined))) or inlined
        if can_fail(inlined) or count_calls(inlined) > max(MAX_CALLS, count_calls(part)):
            above.append(part)
        else:
            below += conjuncts(inlined)
    return [below], above


def _folded(predicate: Expr) -> Expr:
    """The predicate, less the tests that constants now decide."""
    if not isinstance(predicate, Call):
        return predicate
    if predicate.function in ("and", "or", "not"):
        return call(predicate.function, *map(_folded, predicate.args))
    if predicate.function in _TESTS and all(isinstance(arg, Literal) for arg in predicate.args):
        return call(predicate.function, *predicate.args)
    return predicate


def _route(
    join: Node, parts: list[Expr], open_sides: Sequence[int]
) -> tuple[list[list[Expr]], list[Expr]]:
    inputs = children(join)
    columns = {side: set(inputs[side].columns) for side in open_sides}
    routed: list[list[Expr]] = [[] for _ in inputs]
    rest = []
    for part in parts:
        home = next((side for side in open_sides if reads_only(part, columns[side])), None)
        if home is not None:
            routed[home].append(part)
            continue
        rest.append(part)
        for side in open_sides:
            routed[side] += conjuncts(implied_filter(part, columns[side]))
    return routed, rest
