"""Compute once each aggregate, window or limit that a query has more than once.

That saves work, and it is also needed: a float sum, the rows under a limit or the order of ties may
differ between two computations, and a plan that is joined with its own copy would then lose rows.
Aggregates of the same rows by the same keys are merged, whatever they compute.
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, fields, replace

from dxjoin.expr import show
from dxjoin.expr.tree import AggregateCall, Column, substitute
from dxjoin.plan.derive import shared
from dxjoin.plan.logical import (
    Aggregate,
    AsOfJoin,
    Limit,
    MapBatches,
    Node,
    Project,
    Scan,
    Shared,
    Window,
)
from dxjoin.plan.traverse import Recursion, children, renamed, settled, unwind, walk, with_children

_SHARED = Aggregate | Window | Limit | MapBatches | AsOfJoin
"""Scans and joins are better repeated, as each use then sends its own filters into them."""
_INPUTS = ("child", "left", "right", "offenders", "plan")
_BY_IDENTITY = ("source", "function", "method")


@dataclass(frozen=True)
class _Shape:
    """Plans with one `number` differ only in their ids. A `family` may differ in its aggregates."""

    number: int
    family: int
    calls: tuple[AggregateCall, ...] = ()


def share_repeats(root: Node) -> Node:
    nodes = list(walk(root))
    if not any(isinstance(node, _SHARED) for node in nodes):
        return root
    shapes = _shapes(nodes)
    families: dict[int, list[Node]] = {}
    for node in nodes:
        if node in shapes and isinstance(node, _SHARED):
            families.setdefault(shapes[node].family, []).append(node)
    repeated = {number: members for number, members in families.items() if len(members) > 1}
    if not repeated:
        return root
    plans: dict[str, Node] = {}
    made: dict[int, tuple[Shared, list[AggregateCall]]] = {}

    def visit(node: Node) -> Recursion[Node]:
        if isinstance(node, Shared):
            if node.token not in plans:
                plans[node.token] = yield visit(node.plan)
            return replace(node, plan=plans[node.token])
        family = shapes[node].family if node in shapes else -1
        if family not in made:
            inputs = []
            for child in children(node):
                inputs.append((yield visit(child)))
            rebuilt = settled(with_children(node, inputs))
            if family not in repeated:
                return rebuilt
            calls = list(
                dict.fromkeys(c for member in repeated[family] for c in shapes[member].calls)
            )
            made[family] = shared(_computing(rebuilt, calls)), calls
        return _use(node, shapes[node], *made[family])

    return unwind(visit(root))


def _shapes(nodes: list[Node]) -> dict[Node, _Shape]:
    """The shape of each node whose every table is read elsewhere too. No other can repeat."""

    def origin(leaf: Node) -> Hashable:
        return id(leaf.source) if isinstance(leaf, Scan) else getattr(leaf, "token", leaf)

    reads = Counter(origin(node) for node in nodes if not children(node))
    numbers: dict[Hashable, int] = {}
    shapes: dict[Node, _Shape] = {}
    for node in reversed(nodes):
        inputs = children(node)
        if not (all(child in shapes for child in inputs) if inputs else reads[origin(node)] > 1):
            continue
        below = tuple(shapes[child].number for child in inputs)
        plain, calls = _with_plain_ids(node), tuple[AggregateCall, ...]()
        if isinstance(plain, Aggregate):
            calls = tuple(call for _, call in plain.aggregates)
            plain = replace(plain, aggregates=())
        family = numbers.setdefault((type(node).__name__, below, *_parameters(plain)), len(numbers))
        shapes[node] = _Shape(numbers.setdefault((family, calls), len(numbers)), family, calls)
    return shapes


def _plain_ids(columns: list[Column]) -> dict[Column, Column]:
    return {c: Column(f"#{n}", c.type, c.name) for n, c in enumerate(dict.fromkeys(columns))}


def _with_plain_ids(node: Node) -> Node:
    """The node with each column named by its position, among its inputs' and then its own."""
    names = _plain_ids([column for each in (*children(node), node) for column in each.columns])
    return renamed(node, names.__getitem__, names)


def _parameters(node: Node) -> list[Hashable]:
    ignored = (*_INPUTS, "name") if isinstance(node, MapBatches) else (*_INPUTS, "name", "inputs")
    values = ((f.name, getattr(node, f.name)) for f in fields(node) if f.name not in ignored)
    return [id(value) if name in _BY_IDENTITY else value for name, value in values]


def _computing(node: Node, calls: list[AggregateCall]) -> Node:
    """The node; or if it is an aggregate, one with these calls, which have plain ids."""
    if not isinstance(node, Aggregate):
        return node
    own = {plain: column for column, plain in _plain_ids(list(node.child.columns)).items()}
    restated = (replace(call, arg=call.arg and substitute(call.arg, own)) for call in calls)
    return replace(node, aggregates=tuple((Column.new(show(c), c.type), c) for c in restated))


def _use(node: Node, shape: _Shape, plan: Shared, calls: list[AggregateCall]) -> Node:
    if not isinstance(node, Aggregate):
        return replace(plan, columns=node.columns)
    results = {call: Column.new(show(call), call.type) for call in calls}
    own = zip(
        (column for column, _ in node.aggregates),
        map(results.__getitem__, shape.calls),
        strict=True,
    )
    use = replace(plan, columns=(*node.keys, *results.values()))
    return Project(use, (*((key, key) for key in node.keys), *own))
