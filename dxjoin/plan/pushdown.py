"""Where a filter on a node's keys may go instead: rows are cheaper to drop before they are used."""

from collections.abc import Mapping

from dxjoin.expr.tree import Column
from dxjoin.plan import logical
from dxjoin.plan.physical import Node, Operator, Region


def columns_below(node: Node) -> list[tuple[Node, Mapping[Column, Column]]]:
    """Inputs whose rows may be dropped by value, each with its columns that equal the node's."""
    if isinstance(node, Region):
        return _through_joins(node)
    if not isinstance(node, Operator):
        return []
    match own := node.logical:
        case logical.Filter() | logical.Sort() | logical.Checked():
            return [(node.inputs[0], {column: column for column in node.columns})]
        case logical.Project():
            return [(node.inputs[0], {c: e for c, e in own.exprs if isinstance(e, Column)})]
        case logical.Unnest():
            return [(node.inputs[0], {column: column for column in node.inputs[0].columns})]
        case logical.Aggregate() | logical.Window():
            return [(node.inputs[0], {key: key for key in own.keys})]
        case logical.Union():
            return [(i, dict(zip(own.columns, i.columns, strict=True))) for i in node.inputs]
    return []


def _through_joins(region: Region) -> list[tuple[Node, Mapping[Column, Column]]]:
    problem = region.problem
    how = problem.how
    if problem.nearest:  # Without some right rows, others would be the nearest.
        how = "full" if how in ("right", "full") else "left"
    if how == "full":
        return []
    # A column of the side that an outer join pads with nulls says nothing about either input.
    kept = {"inner": problem.inputs, "right": problem.inputs[1:]}.get(how, problem.inputs[:1])
    trusted = {column for node in kept for column in node.columns}
    below: list[tuple[Node, Mapping[Column, Column]]] = []
    for node in problem.inputs:
        mapping = {column: column for column in node.columns if column in trusted}
        for cls in problem.classes:
            for own in set(cls.columns).intersection(node.columns):
                mapping |= {c: own for c in cls.columns if c in trusted and c not in mapping}
        below.append((node, mapping))
    return below
