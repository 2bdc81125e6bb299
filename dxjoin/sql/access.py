"""Nested values: making them, and `s.a`, `s['a']`, `l[1]`, `l[2:3]` and `m['key']`."""

from collections.abc import Callable

import pyarrow as pa
from sqlglot import exp

from dxjoin import types
from dxjoin.errors import QueryError
from dxjoin.expr import call, literal, show, struct
from dxjoin.expr.parse import Syntax, allow, refuse_node
from dxjoin.expr.tree import Expr


def nested_value(node: Syntax, bind: Callable[[Syntax], Expr]) -> Expr:
    match node:
        case exp.Dot(expression=exp.Identifier()):
            return member(bind(node.this), node.expression.name)
        case exp.Bracket(expressions=[exp.Slice() as ends]):
            allow(ends, "this", "expression")
            first = bind(ends.this) if ends.this else literal(1)
            last = bind(ends.expression) if ends.expression else literal(-1)
            return part(bind(node.this), first, last)
        case exp.Bracket(expressions=[key]):
            return element(bind(node.this), bind(key))
        case exp.Array() if not any(isinstance(x, exp.Query) for x in node.expressions):
            return call("list_value", *map(bind, node.expressions))
        case exp.Struct() | exp.Tuple() | exp.Anonymous() if node.expressions:
            return _struct(node.expressions, node.name.lower() == "struct_pack", bind)
    refuse_node(node)


def _struct(items: list[Syntax], packed: bool, bind: Callable[[Syntax], Expr]) -> Expr:
    fields = {}
    for number, item in enumerate(items, 1):
        named = isinstance(item, exp.PropertyEQ)
        name = item.this.name if named else f"v{number}"
        name = item.name if packed and isinstance(item, exp.Column) else name
        if name in fields:
            raise QueryError(f"A struct has two fields named {name!r}.")
        fields[name] = bind(item.expression if named else item)
    return struct(fields)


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
