"""Binds `concat`: the rows of several relations, whose columns match by name."""

from collections.abc import Sequence

import pyarrow as pa

from dxjoin import types
from dxjoin.errors import QueryError
from dxjoin.expr import cast, literal
from dxjoin.expr.tree import Column, Expr
from dxjoin.plan.logical import Union
from dxjoin.sql.relation import Field, Relation


def stack(relations: Sequence[Relation]) -> Relation:
    """A column has the lossless union of its types, and is null where a relation lacks it."""
    relations = [relation.fresh() for relation in relations]
    schema: dict[str, pa.DataType] = {}
    values: list[dict[str, Expr]] = []
    for relation in relations:
        own = {field.name for field in relation.visible}
        spellings = {name.lower(): name for name in schema if name not in own}
        values.append({})
        for field in relation.visible:
            name = (
                field.name
                if field.name in schema
                else spellings.pop(field.name.lower(), field.name)
            )
            schema[name] = _widened(schema.get(name, pa.null()), field)
            values[-1][name] = field.column
    inputs = (
        relation.projected(
            [
                (name, cast(given.get(name, literal(None, type)), type))
                for name, type in schema.items()
            ]
        ).plan
        for relation, given in zip(relations, values, strict=True)
    )
    columns = tuple(Column.new(name, type) for name, type in schema.items())
    return Relation.of(Union(tuple(inputs), columns))


def _widened(type: pa.DataType, field: Field) -> pa.DataType:
    if (union := types.union_type(type, field.column.type)) is None:
        first, second = types.describe(type), types.describe(field.column.type)
        raise QueryError(
            f"Cannot stack {field.name!r}: it is {first} in one table and {second} in another. "
            "Give it one type with CAST."
        )
    return union
