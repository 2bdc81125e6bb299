"""Walking and copying logical plans. Nothing here recurses, so a plan may be of any depth."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from dxjoin.expr.tree import AggregateCall, Column, Expr, substitute
from dxjoin.plan.logical import (
    Aggregate,
    Checked,
    Filter,
    Join,
    JoinGraph,
    Key,
    KeyClass,
    Node,
    Project,
    Scan,
    Shared,
    Sort,
    SortKey,
    Union,
)

T = TypeVar("T")

Recursion = Generator[Any, Any, T]
"""A recursive function written as a generator: `result = yield call(...)`. See `unwind`."""


def children(node: Node) -> tuple[Node, ...]:
    """The node's inputs. A Checked's offenders are its second child; a Shared is a leaf."""
    match node:
        case Scan() | Shared():
            return ()
        case Join():
            return node.left, node.right
        case JoinGraph() | Union():
            return node.inputs
        case Checked():
            return node.child, node.offenders
    return (node.child,)


def with_children(node: Node, inputs: Sequence[Node]) -> Node:
    """The node over other inputs; the node itself if they are the ones that it has."""
    if tuple(inputs) == children(node):
        return node
    match node:
        case Scan() | Shared():
            raise ValueError("A leaf has no children.")
        case Join():
            return replace(node, left=inputs[0], right=inputs[1])
        case JoinGraph() | Union():
            return replace(node, inputs=tuple(inputs))
        case Checked():
            return replace(node, child=inputs[0], offenders=inputs[1])
    return replace(node, child=inputs[0])


def walk(node: Node) -> Iterator[Node]:
    """Every node, parents first and left to right, with each Shared plan once."""
    pending = [node]
    tokens = set()
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(children(node)))
        if isinstance(node, Shared) and node.token not in tokens:
            tokens.add(node.token)
            pending.append(node.plan)


def unwind(call: Recursion[T]) -> T:
    """Run a `Recursion` on a list, where Python's own stack would overflow."""
    stack = [call]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as finished:
            stack.pop()
            result = finished.value
    return result


def transform(node: Node, rule: Callable[[Node], Node]) -> Node:
    """Apply the rule to every node, children first. Shared plans are left alone."""

    def visit(node: Node) -> Recursion[Node]:
        inputs = []
        for child in children(node):
            inputs.append((yield visit(child)))
        return settled(rule(with_children(node, inputs)))

    return unwind(visit(node))


def transform_down(
    node: Node, rule: Callable[[Node, T], tuple[Node, Iterable[T]]], context: T
) -> Node:
    """Apply the rule parents first. It returns a node, and a context for each of its children."""

    def visit(node: Node, context: T) -> Recursion[Node]:
        node, contexts = rule(node, context)
        inputs = []
        for child, inherited in zip(children(node), contexts, strict=False):
            inputs.append((yield visit(child, inherited)))
        return settled(with_children(node, inputs))

    return unwind(visit(node, context))


def settled(node: Node) -> Node:
    """The node with its `columns` cached, so that asking a parent for its own does not recurse."""
    _ = node.columns
    return node


def fresh(node: Node) -> tuple[Node, dict[Column, Column]]:
    """A copy of the plan with new column ids, and the mapping from old columns to new."""
    mapping: dict[Column, Column] = {}

    def column(old: Column) -> Column:
        if old not in mapping:
            mapping[old] = Column.new(old.name, old.type)
        return mapping[old]

    def columns(old: Sequence[Column]) -> tuple[Column, ...]:
        return tuple(map(column, old))

    def expr(old: Expr) -> Expr:
        return substitute(old, mapping)

    def aggregate(old: AggregateCall) -> AggregateCall:
        return replace(old, arg=old.arg and expr(old.arg))

    def copy(node: Node) -> Node:
        match node:
            case Scan():
                fields = tuple((column(old), name) for old, name in node.fields)
                predicate = node.predicate and expr(node.predicate)
                return replace(node, fields=fields, predicate=predicate)
            case Filter():
                return replace(node, predicate=expr(node.predicate))
            case Project():
                return replace(node, exprs=tuple((column(c), expr(e)) for c, e in node.exprs))
            case Join():
                return replace(
                    node,
                    condition=node.condition and expr(node.condition),
                    keys=tuple(
                        Key(column(k.left), column(k.right), k.nulls_equal) for k in node.keys
                    ),
                    mark=node.mark and column(node.mark),
                )
            case JoinGraph():
                return replace(
                    node,
                    classes=tuple(
                        KeyClass(columns(c.columns), c.nulls_equal) for c in node.classes
                    ),
                    predicates=tuple(map(expr, node.predicates)),
                    columns=columns(node.columns),
                )
            case Aggregate():
                aggregates = tuple((column(c), aggregate(call)) for c, call in node.aggregates)
                return replace(node, keys=columns(node.keys), aggregates=aggregates)
            case Sort():
                keys = (SortKey(column(k.column), k.descending, k.nulls_last) for k in node.keys)
                return replace(node, keys=tuple(keys))
            case Union() | Shared():
                return replace(node, columns=columns(node.columns))
        return node

    return transform(node, copy), mapping
