"""The typed expression tree. Types are Arrow's; `dxjoin.types` says how Polars stores each."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

_ids = itertools.count()


@dataclass(frozen=True)
class Column:
    """A column of a plan. `id` is its name inside a partition; `name` is for people."""

    id: str
    type: pa.DataType = field(compare=False)
    name: str = field(compare=False)

    @classmethod
    def new(cls, name: str, type: pa.DataType) -> "Column":
        return cls(f"c{next(_ids)}", type, name)


@dataclass(frozen=True)
class Literal:
    value: Any
    type: pa.DataType


@dataclass(frozen=True)
class Call:
    """An operator or a scalar function. Build one with `expr.call`, which checks its types."""

    function: str
    args: tuple["Expr", ...]
    type: pa.DataType


Expr = Column | Literal | Call


@dataclass(frozen=True)
class AggregateCall:
    """An aggregate of `arg`; `count` with no argument is count(*).

    After the rewrites `arg` is a Column, `distinct` is false, and `function` is one of count, sum,
    min, max, any (a value of the group, not null if it has one) and m2 (the sum of squared
    deviations from the mean, of a float64).
    """

    function: str
    arg: Expr | None
    type: pa.DataType
    distinct: bool = False


def columns_of(*exprs: Expr | None) -> tuple[Column, ...]:
    """The columns that the expressions read, each once, in order of appearance."""
    found: dict[Column, None] = {}
    pending = list(reversed(exprs))
    while pending:
        match pending.pop():
            case Column() as column:
                found[column] = None
            case Call(args=args):
                pending.extend(reversed(args))
    return tuple(found)


def ids_of(columns: Iterable[Column]) -> tuple[str, ...]:
    return tuple(column.id for column in columns)


def substitute(expr: Expr, mapping: Mapping[Column, Expr]) -> Expr:
    match expr:
        case Column():
            return mapping.get(expr, expr)
        case Call():
            return replace(expr, args=tuple(substitute(arg, mapping) for arg in expr.args))
    return expr


def conjuncts(expr: Expr | None) -> list[Expr]:
    """The parts of an AND, flattened."""
    if isinstance(expr, Call) and expr.function == "and":
        return [part for arg in expr.args for part in conjuncts(arg)]
    return [] if expr is None else [expr]


def conjunction(parts: Iterable[Expr]) -> Expr | None:
    """The AND of the parts, or None if there are none."""
    args = tuple(dict.fromkeys(parts))
    if len(args) > 1:
        return Call("and", args, pa.bool_())
    return args[0] if args else None
