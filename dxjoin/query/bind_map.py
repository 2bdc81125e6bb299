"""Binds `map_batches`: the user's function, and the columns that it promises."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from dxjoin import types
from dxjoin.errors import OptionError
from dxjoin.expr.tree import Column
from dxjoin.io import schemas
from dxjoin.plan.logical import MapBatches
from dxjoin.sql.relation import Relation


def map_batches(relation: Relation, function: Any, schema: Any) -> MapBatches:
    if not callable(function):
        raise OptionError("map_batches takes a function of an Arrow RecordBatch, then a schema.")
    if not isinstance(schema, pa.Schema | Mapping) or not len(schema):
        raise OptionError(
            "schema has the columns that the function returns, as an Arrow schema or as in "
            "{'id': 'bigint', 'score': 'double'}."
        )
    declared = schemas.parse_overrides(schema)
    if len(declared) < len(schema):
        raise OptionError("The schema of map_batches has two columns of one name.")
    shown = relation.output()
    inputs = tuple((field.column, field.name) for field in shown.fields)
    columns = tuple(Column.new(name, _typed(name, type, shown)) for name, type in declared.items())
    return MapBatches(shown.plan, function, inputs, columns)


def _typed(name: str, declared: pa.DataType, given: Relation) -> pa.DataType:
    """Arrow's ordered type lists no categories, so they are those of the column that went in."""
    if not (pa.types.is_dictionary(declared) and declared.ordered):
        return declared
    if (field := given.find(name)) is None or not types.is_ordered(field.column.type):
        raise OptionError(
            f"map_batches cannot know the order of the categories of {name!r}, as no such column "
            "goes in. Declare it with the type of its values."
        )
    return field.column.type
