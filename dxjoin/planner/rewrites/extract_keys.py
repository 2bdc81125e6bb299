"""Turn the equalities in a join's condition into keys: pairs of columns that hash alike."""

from dataclasses import replace

from dxjoin.expr.tree import Call, Column, Expr, columns_of, conjunction, conjuncts
from dxjoin.plan.building import is_equality, reads_only, select
from dxjoin.plan.derive import extended
from dxjoin.plan.key_pairs import comparable
from dxjoin.plan.logical import Join, Key, Node
from dxjoin.plan.traverse import transform


def extract_keys(node: Node) -> Node:
    return transform(node, _extract)


def _extract(node: Node) -> Node:
    if not isinstance(node, Join) or node.condition is None:
        return node
    left_columns, right_columns = set(node.left.columns), set(node.right.columns)
    on_left: dict[Column, Expr] = {}
    on_right: dict[Column, Expr] = {}
    keys, rest = list(node.keys), []
    for part in conjuncts(node.condition):
        pairs = []
        if isinstance(part, Call) and is_equality(part):
            for left, right in (part.args, part.args[::-1]):
                if reads_only(left, left_columns) and reads_only(right, right_columns):
                    pairs = comparable(left, right, part.function == "not_distinct")
        for left, right, nulls_equal in pairs:
            keys.append(Key(_column(left, on_left), _column(right, on_right), nulls_equal))
        if not pairs:
            rest.append(part)
    join = replace(
        node,
        left=extended(node.left, on_left.items()),
        right=extended(node.right, on_right.items()),
        keys=tuple(dict.fromkeys(keys)),
        condition=conjunction(rest),
    )
    return select(join, node.columns) if on_left or on_right else join


def _column(expr: Expr, computed: dict[Column, Expr]) -> Column:
    if isinstance(expr, Column):
        return expr
    column = Column.new(next((read.name for read in columns_of(expr)), "key"), expr.type)
    computed[column] = expr
    return column
