"""Reaching into a value: `s.a`, `s['a']`, `l[1]`, `l[2:3]` and `m['key']`."""

import pyarrow as pa

from dxjoin import types
from dxjoin.errors import QueryError
from dxjoin.expr import call, literal, show
from dxjoin.expr.tree import Expr


def member(value: Expr, name: str) -> Expr:
    if not (types.is_struct(value.type) or pa.types.is_map(types.decoded(value.type))):
        raise QueryError(
            f"{show(value)} is a {types.describe(value.type)}, which has no field {name!r}."
        )
    return element(value, literal(name))


def element(value: Expr, key: Expr) -> Expr:
    if types.is_struct(value.type):
        return call("field", value, key)
    if pa.types.is_map(types.decoded(value.type)):
        return call("map_value", value, key)
    return part(value, key, key) if types.is_text(value.type) else call("element", value, key)


def part(value: Expr, first: Expr, last: Expr) -> Expr:
    return call("text_slice" if types.is_text(value.type) else "list_slice", value, first, last)


def length(value: Expr) -> Expr:
    return call("list_length" if types.is_list(value.type) else "length", value)
