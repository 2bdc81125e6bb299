"""In `a.t < b.t + 5`, compute `b.t + 5` on `b`: sorting can answer an inequality between columns.

As with a key, an operand is then computed for rows that find no partner. So one that can fail is
moved only if all it can do is overflow, or if nothing but inequalities restricts the join.
"""

from dataclasses import replace

from dxjoin import types
from dxjoin.expr import can_fail
from dxjoin.expr.bands import as_bounds, unclamped
from dxjoin.expr.inequalities import MIRRORED
from dxjoin.expr.tree import Call, Column, Expr, columns_of, conjunction, conjuncts, substitute
from dxjoin.plan.building import is_equality, reads_only, select, where
from dxjoin.plan.derive import column_for, extended
from dxjoin.plan.logical import Filter, Join, Node, Project
from dxjoin.plan.traverse import Recursion, children, settled, transform, unwind, with_children
from dxjoin.planner.rewrites.push_filters import filtered

_ONLY_OVERFLOW = {"add", "sub", "mul", "neg", "abs", "add_months"} | {
    "time_add",
    "time_sub",
    "time_mul",
}


def compute_bounds(node: Node) -> Node:
    return transform(node, _compute)


def _compute(node: Node) -> Node:
    match node:
        case Join() if node.condition is not None:
            join, parts = _with_operands(node, conjuncts(node.condition))
            return select(replace(join, condition=conjunction(parts)), node.columns)
        case Filter():
            below = node.child
            while isinstance(below, Filter) or (isinstance(below, Project) and _copies(below)):
                below = below.child
            if isinstance(below, Join):
                return _above_join(node, below)
    return node


def _copies(project: Project) -> bool:
    return all(isinstance(value, Column) for _, value in project.exprs)


def _above_join(node: Filter, join: Join) -> Node:
    """What could fail was left above the join, and can enter it once its operands are columns."""
    passed: list[Filter | Project] = []
    below, predicate = node.child, node.predicate
    while isinstance(below, Filter | Project):
        if isinstance(below, Project):
            predicate = substitute(predicate, dict(below.exprs))
        passed.append(below)
        below = below.child
    written = conjuncts(predicate)
    plan, parts = _with_operands(join, written)
    if parts == written:
        return node
    entering = [part for part in parts if part not in written and not can_fail(part)]
    result = filtered(plan, entering)
    # The rest stays where it was, after the filters that may guard it.
    for step in reversed(passed):
        if isinstance(step, Project):
            kept = tuple((c, c) for c in result.columns if c not in step.columns)
            step = replace(step, exprs=step.exprs + kept)
        result = settled(replace(step, child=result))
    return select(where(result, [part for part in parts if part not in entering]), node.columns)


def _with_operands(join: Join, parts: list[Expr]) -> tuple[Join, list[Expr]]:
    """The join with the inequalities' operands computed below it, and the parts that read them."""
    if not any(map(_has_expressions, parts)):
        return join, parts
    tables = [set(table.columns) for table in _tables(join)]
    keyed = join.keys or any(map(is_equality, [*parts, *conjuncts(join.condition)]))
    product = not keyed and len(tables) == 2

    def table_of(value: Expr) -> int | None:
        owners = (n for n, columns in enumerate(tables) if reads_only(value, columns))
        return next(owners, None) if columns_of(value) else None

    operands: dict[Expr, Column] = {}
    result = []
    for part in as_bounds(parts, table_of):
        if isinstance(part, Call) and part.function in MIRRORED:
            first, second = map(table_of, part.args)
            between = None not in (first, second) and first != second
            if between and (product or all(map(_can_only_overflow, part.args))):
                args = (
                    operands.setdefault(arg, column_for(unclamped(arg)))
                    for arg in map(_unwidened, part.args)
                )
                part = replace(part, args=tuple(args))
        result.append(part)
    computed = [(column, value) for value, column in operands.items() if column != value]
    extended_join = unwind(_computing(join, computed, top=True))
    assert isinstance(extended_join, Join)
    return extended_join, result


def _has_expressions(part: Expr) -> bool:
    if not isinstance(part, Call):
        return False
    if part.function == "not":
        return isinstance(inner := part.args[0], Call) and inner.function in MIRRORED
    return part.function in MIRRORED and any(isinstance(arg, Call) for arg in part.args)


def _unwidened(value: Expr) -> Expr:
    """Comparisons are exact across types, so a cast that loses nothing changes none of them."""
    if isinstance(value, Call) and value.function == "cast":
        source = value.args[0]
        if types.union_type(source.type, value.type) == value.type:
            return source
    return value


def _can_only_overflow(value: Expr) -> bool:
    if not (isinstance(value := _unwidened(value), Call) and can_fail(value)):
        return True
    alone = replace(value, args=tuple(Column("", arg.type, "") for arg in value.args))
    harmless = value.function in _ONLY_OVERFLOW or not can_fail(alone)
    return harmless and all(map(_can_only_overflow, value.args))


def _opens(node: Node) -> bool:
    """Whether a column may be computed below it: it is an inner join, or only selects from one."""
    while isinstance(node, Project) and all(column == value for column, value in node.exprs):
        node = node.child
    return isinstance(node, Join) and node.how == "inner"


def _tables(join: Join) -> list[Node]:
    tables, pending = [], list(children(join))
    while pending:
        if _opens(node := pending.pop()):
            pending += children(node)
        else:
            tables.append(node)
    return tables


def _computing(
    node: Node, computed: list[tuple[Column, Expr]], top: bool = False
) -> Recursion[Node]:
    if not computed or not (top or _opens(node)):
        return extended(node, computed)
    inputs = []
    for child in children(node):
        columns = set(child.columns)
        inputs.append((yield _computing(child, [p for p in computed if reads_only(p[1], columns)])))
    if isinstance(node, Project):
        node = replace(node, exprs=node.exprs + tuple((column, column) for column, _ in computed))
    return settled(with_children(node, inputs))
