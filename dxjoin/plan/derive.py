"""Small steps in building a plan, shared by the SQL binder and the rewriting of aggregates."""

import uuid
from collections.abc import Iterable

from dxjoin.expr import call, show
from dxjoin.expr.tree import Column, Expr
from dxjoin.plan.logical import Node, Project, Shared
from dxjoin.plan.traverse import fresh


def column_for(value: Expr) -> Column:
    """The value itself if it is a column, or else a new column that is named after it."""
    return value if isinstance(value, Column) else Column.new(show(value), value.type)


def column_in(plan: Node, value: Expr) -> Column:
    """The same, but a column of an enclosing query also gets a new one, to be copied into."""
    outer = isinstance(value, Column) and value not in plan.columns
    return Column.new(show(value), value.type) if outer else column_for(value)


def extended(plan: Node, exprs: Iterable[tuple[Column, Expr]]) -> Node:
    """The plan with these columns too, unless it has them already."""
    kept: dict[Column, Expr] = {column: column for column in plan.columns}
    added = {column: value for column, value in exprs if column not in kept}
    return Project(plan, tuple((kept | added).items())) if added else plan


def shared(plan: Node) -> Shared:
    """A stand-in for the plan, with the same columns. Its `fresh` copies are computed only once."""
    return Shared(fresh(plan)[0], uuid.uuid4().hex, plan.columns)


def same_values(left: Iterable[Expr], right: Iterable[Expr]) -> list[Expr]:
    """The tests that two rows are the same, nulls included."""
    return [call("not_distinct", a, b) for a, b in zip(left, right, strict=True)]
