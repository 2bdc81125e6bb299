"""Values that Polars sorts as SQL does, for the types that it would sort otherwise.

An ordered category sorts by its rank. A null inside a list or a struct is the greatest value.
"""

import polars as pl
import pyarrow as pa

from dxjoin.types.categories import is_ordered
from dxjoin.types.kinds import decoded, is_list, is_struct


def sortable_type(type: pa.DataType) -> pa.DataType:
    def inner(field: pa.Field) -> pa.DataType:
        return pa.struct([("missing", pa.bool_()), ("value", sortable_type(field.type))])

    if is_list(type):
        return pa.large_list(inner(decoded(type).field(0)))
    if is_struct(type):
        return pa.struct([(str(n), inner(field)) for n, field in enumerate(decoded(type))])
    return pa.int32() if is_ordered(type) else type


def sortable(values: pl.Expr, type: pa.DataType) -> pl.Expr:
    def inner(part: pl.Expr, field: pa.Field) -> pl.Expr:
        return pl.struct(missing=part.is_null(), value=sortable(part, field.type))

    if is_ordered(type):
        return type.ranks(values)
    if is_list(type):
        return values.list.eval(inner(pl.element(), decoded(type).field(0)))
    if is_struct(type):
        fields = [inner(values.struct[n], own).alias(str(n)) for n, own in enumerate(decoded(type))]
        return pl.when(values.is_not_null()).then(pl.struct(fields))
    return values
