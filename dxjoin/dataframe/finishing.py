"""Makes a translated plan ready to run: it reads only what is needed, and from real sources."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from dxjoin.dataframe.inputs import Input
from dxjoin.expr.tree import Column, columns_of
from dxjoin.plan.logical import (
    Aggregate,
    AsOfJoin,
    Filter,
    Join,
    Node,
    Project,
    Scan,
    Shared,
    Sort,
    Union,
    Window,
)
from dxjoin.plan.traverse import children, fresh, transform, walk

Bind = Callable[[Input, dict[Column, str]], Node]


def finished(plan: Node, bind: Bind = Input.bound) -> Node:
    uses = Counter(node.token for node in walk(plan) if isinstance(node, Shared))
    plan = _inlined(plan, uses, {})
    needed = set(plan.columns)
    _mark(plan, needed, uses)
    return _narrowed(plan, needed, bind, {})


def _inlined(plan: Node, uses: Counter[str], done: dict[str, Node]) -> Node:
    """Aggregates and Dask's inputs are all Shared, in case they are used twice. Most are not."""

    def inline(node: Node) -> Node:
        if not isinstance(node, Shared):
            return node
        if node.token not in done:
            done[node.token] = _inlined(node.plan, uses, done)
        inner = done[node.token]
        if uses[node.token] > 1:
            return replace(node, plan=inner)
        inner = fresh(inner)[0]
        return Project(inner, tuple(zip(node.columns, inner.columns, strict=True)))

    return transform(plan, inline)


def _mark(plan: Node, needed: set[Column], uses: Counter[str]) -> None:
    """Add the columns that the needed ones come from. A Shared plan waits for all of its uses."""
    pending, seen = [plan], Counter[str]()
    while pending:
        node = pending.pop()
        needed.update(_reads(node, needed))
        pending += children(node)
        if isinstance(node, Shared):
            seen[node.token] += 1
            pending += [node.plan] if seen[node.token] == uses[node.token] else []


def _reads(node: Node, needed: set[Column]) -> list[Column]:
    match node:
        case Project():
            return [*columns_of(*(expr for column, expr in node.exprs if column in needed))]
        case Filter():
            return [*columns_of(node.predicate)]
        case Join():
            return [*columns_of(node.condition)]
        case AsOfJoin():
            keys = (column for key in node.keys for column in (key.left, key.right))
            return [node.nearest.left, node.nearest.right, *keys]
        case Aggregate():
            calls = (call.arg for column, call in node.aggregates if column in needed)
            return [*node.keys, *columns_of(*calls)]
        case Sort():
            return [key.column for key in node.keys]
        case Union() | Shared():
            places = [place for place, column in enumerate(node.columns) if column in needed]
            inputs = node.inputs if isinstance(node, Union) else (node.plan,)
            return [plan.columns[place] for plan in inputs for place in places]
    return []


def _narrowed(plan: Node, needed: set[Column], bind: Bind, done: dict[str, Node]) -> Node:
    def only(node: Node, columns: list[Column]) -> Node:
        return Project(node, tuple((column, column) for column in columns))

    def narrow(node: Node) -> Node:
        match node:
            case Scan(source=Input() as source):
                return bind(source, {c: name for c, name in node.fields if c in needed})
            case Project():
                return replace(node, exprs=tuple(x for x in node.exprs if x[0] in needed))
            case Aggregate():
                return replace(node, aggregates=tuple(x for x in node.aggregates if x[0] in needed))
            case Window() if needed.isdisjoint(column for column, _ in node.calls):
                return node.child
            case Union():
                return replace(node, columns=tuple(c for c in node.columns if c in needed))
            case Shared():
                pairs = zip(node.columns, node.plan.columns, strict=True)
                kept = {own: inner for own, inner in pairs if inner in needed}
                if node.token not in done:
                    inner = _narrowed(node.plan, needed, bind, done)
                    done[node.token] = only(inner, list(kept.values()))
                return Shared(done[node.token], node.token, tuple(kept))
        return node

    return transform(plan, narrow)
