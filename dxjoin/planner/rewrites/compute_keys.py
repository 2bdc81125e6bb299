"""In `FROM a, b WHERE a.k + 1 = b.k`, compute `a.k + 1` on `a`.

The sum can overflow, so `push_filters` would leave the equality above a cross product. As written
it sees every row of `a` anyway, and once it is a column the equality is free to become a key.
"""

from dataclasses import replace

from dxjoin.expr import can_fail
from dxjoin.expr.tree import Call, Column, Expr, conjuncts
from dxjoin.plan.building import is_equality, reads_only, select, where
from dxjoin.plan.derive import extended
from dxjoin.plan.logical import Filter, Join, Node
from dxjoin.plan.traverse import Recursion, settled, transform, unwind


def compute_keys(node: Node) -> Node:
    return transform(node, _compute)


def _compute(node: Node) -> Node:
    if not (isinstance(node, Filter) and _is_product(node.child)):
        return node
    tables = _factors(node.child)
    computed: dict[Node, dict[Column, Expr]] = {table: {} for table in tables}

    def owner(operand: Expr) -> Node | None:
        return next((table for table in tables if reads_only(operand, set(table.columns))), None)

    def as_column(operand: Expr, table: Node | None) -> Expr:
        if table is None or not can_fail(operand):
            return operand
        column = Column.new("key", operand.type)
        computed[table][column] = operand
        return column

    parts = []
    for part in conjuncts(node.predicate):
        if isinstance(part, Call) and is_equality(part) and can_fail(part):
            owners = [owner(operand) for operand in part.args]
            if owners[0] is not owners[1]:
                part = replace(part, args=tuple(map(as_column, part.args, owners)))
        parts.append(part)

    def rebuild(node: Node) -> Recursion[Node]:
        if isinstance(node, Join) and node not in computed:
            left = yield rebuild(node.left)
            return settled(replace(node, left=left, right=(yield rebuild(node.right))))
        return extended(node, computed[node].items())

    if not any(computed.values()):
        return node
    return select(where(unwind(rebuild(node.child)), parts), node.columns)


def _is_product(node: Node) -> bool:
    return isinstance(node, Join) and node.how == "inner" and not (node.condition or node.keys)


def _factors(product: Node) -> list[Node]:
    tables, pending = [], [product]
    while pending:
        node = pending.pop()
        if isinstance(node, Join) and _is_product(node):
            pending += [node.left, node.right]
        else:
            tables.append(node)
    return tables
