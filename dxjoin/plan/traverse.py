"""Walking and copying logical plans. Nothing here recurses, so a plan may be of any depth."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from dxjoin.expr.tree import AggregateCall, Column, Expr, substitute
from dxjoin.plan.logical import (
    Aggregate,
    AsOfJoin,
    Checked,
    Filter,
    Join,
    JoinGraph,
    Key,
    KeyClass,
    MapBatches,
    Node,
    Project,
    Scan,
    Shared,
    Sort,
    SortKey,
    Union,
    Unnest,
    Window,
)

T = TypeVar("T")

Recursion = Generator[Any, Any, T]
"""A recursive function written as a generator: `result = yield call(...)`. See `unwind`."""


def children(node: Node) -> tuple[Node, ...]:
    """The node's inputs. A Checked's offenders are its second child; a Shared is a leaf."""
    match node:
        case Scan() | Shared():
            return ()
        case Join() | AsOfJoin():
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
        case Join() | AsOfJoin():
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


def expressions(node: Node) -> list[Expr | None]:
    """What the node itself reads from its inputs, beside the columns that it passes on."""
    match node:
        case Filter():
            return [node.predicate]
        case Project():
            return [expr for _, expr in node.exprs]
        case Join():
            return [node.condition, *_ends(node.keys), *(call.arg for _, call in node.totals)]
        case AsOfJoin():
            return [node.condition, *_ends(node.keys), node.nearest.left, node.nearest.right]
        case JoinGraph():
            return [*node.predicates, *(c for equal in node.classes for c in equal.columns)]
        case Aggregate():
            return [*node.keys, *(call.arg for _, call in node.aggregates)]
        case Sort():
            return [key.column for key in node.keys]
        case Window():
            arguments = (value for _, call in node.calls for value in call.reads)
            return [*node.keys, *(key.column for key in node.order), *arguments]
        case Unnest():
            return [whole for _, whole in node.lists]
        case MapBatches():
            return [column for column, _ in node.inputs]
    return []


def _ends(keys: Sequence[Key]) -> list[Column]:
    return [end for key in keys for end in (key.left, key.right)]


def fresh(node: Node) -> tuple[Node, dict[Column, Column]]:
    """A copy of the plan with new column ids, and the mapping from old columns to new."""
    mapping: dict[Column, Column] = {}

    def column(old: Column) -> Column:
        if old not in mapping:
            mapping[old] = Column.new(old.name, old.type, old.guessed)
        return mapping[old]

    return transform(node, lambda node: renamed(node, column, mapping)), mapping


def renamed(node: Node, column: Callable[[Column], Column], known: Mapping[Column, Column]) -> Node:
    """The node alone, with each column that it names changed. Its expressions go by `known`."""

    def columns(old: Sequence[Column]) -> tuple[Column, ...]:
        return tuple(map(column, old))

    def expr(old: Expr) -> Expr:
        return substitute(old, known)

    def aggregate(old: AggregateCall) -> AggregateCall:
        return replace(old, arg=old.arg and expr(old.arg))

    def keys(old: Sequence[Key]) -> tuple[Key, ...]:
        return tuple(Key(column(key.left), column(key.right), key.nulls_equal) for key in old)

    def order(old: Sequence[SortKey]) -> tuple[SortKey, ...]:
        return tuple(replace(key, column=column(key.column)) for key in old)

    match node:
        case Scan():
            fields = tuple((column(old), name) for old, name in node.fields)
            return replace(node, fields=fields, predicate=node.predicate and expr(node.predicate))
        case Filter():
            return replace(node, predicate=expr(node.predicate))
        case Project():
            return replace(node, exprs=tuple((column(c), expr(e)) for c, e in node.exprs))
        case Join():
            return replace(
                node,
                condition=node.condition and expr(node.condition),
                keys=keys(node.keys),
                mark=node.mark and column(node.mark),
                totals=tuple((column(c), aggregate(call)) for c, call in node.totals),
            )
        case AsOfJoin(nearest=on):
            return replace(
                node,
                condition=node.condition and expr(node.condition),
                keys=keys(node.keys),
                nearest=replace(on, left=column(on.left), right=column(on.right)),
            )
        case JoinGraph():
            return replace(
                node,
                classes=tuple(KeyClass(columns(c.columns), c.nulls_equal) for c in node.classes),
                predicates=tuple(map(expr, node.predicates)),
                columns=columns(node.columns),
            )
        case Aggregate():
            aggregates = tuple((column(c), aggregate(call)) for c, call in node.aggregates)
            return replace(node, keys=columns(node.keys), aggregates=aggregates)
        case Sort():
            return replace(node, keys=order(node.keys))
        case Window():
            calls = tuple((column(c), call.mapped(expr)) for c, call in node.calls)
            top = node.top and (column(node.top[0]), node.top[1])
            return Window(node.child, columns(node.keys), order(node.order), calls, top)
        case Unnest():
            return replace(node, lists=tuple((column(a), column(b)) for a, b in node.lists))
        case MapBatches():
            inputs = tuple((column(old), name) for old, name in node.inputs)
            return replace(node, inputs=inputs, columns=columns(node.columns))
        case Union() | Shared():
            return replace(node, columns=columns(node.columns))
    return node
