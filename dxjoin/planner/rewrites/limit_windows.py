"""Tell a window of ranks that a filter above it keeps only the first few of each partition."""

from collections.abc import Iterator
from dataclasses import replace

from dxjoin import types
from dxjoin.expr.inequalities import MIRRORED
from dxjoin.expr.tree import Call, Column, Expr, Literal, conjuncts
from dxjoin.plan.building import is_selection, split_fallible
from dxjoin.plan.logical import Filter, Node, Window
from dxjoin.plan.traverse import children, transform, with_children
from dxjoin.plan.window_calls import RANKS


def limit_windows(node: Node) -> Node:
    return transform(node, _limit)


def _limit(node: Node) -> Node:
    if not isinstance(node, Filter):
        return node
    narrowing = node.child if is_selection(node.child) else None
    window = node.child if narrowing is None else children(narrowing)[0]
    if not isinstance(window, Window) or any(
        call.function not in RANKS for _, call in window.calls
    ):
        return node
    parts, _ = split_fallible(conjuncts(node.predicate))
    tops = [(c, most) for c, _ in window.calls for part in parts for most in _at_most(c, part)]
    if not tops:
        return node
    window = replace(window, top=min(tops, key=lambda top: top[1]))
    return replace(node, child=window if narrowing is None else with_children(narrowing, [window]))


def _at_most(column: Column, part: Expr) -> Iterator[int]:
    if not isinstance(part, Call) or column not in part.args:
        return
    function, (first, *rest) = part.function, part.args
    if first != column:
        function, rest = MIRRORED.get(function, function), [first]
    numbers = [e.value for e in rest if isinstance(e, Literal) and types.is_integer(e.type)]
    if function in ("eq", "lt", "le", "in") and len(numbers) == len(rest) and None not in numbers:
        yield max(max(numbers) - (function == "lt"), 1)
