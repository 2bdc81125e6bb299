"""The typed expression tree. Types are Arrow's; `dxjoin.types` says how Polars stores each."""

import itertools
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

_ids = itertools.count()


@dataclass(frozen=True)
class Column:
    """A column of a plan. `id` is its name inside a partition; `name` is for people."""

    id: str
    type: pa.DataType = field(compare=False)
    name: str = field(compare=False)
    guessed: bool = field(default=False, compare=False)
    """Whole numbers that were read from plain digits in a text file, and so may be codes."""

    def __hash__(self) -> int:
        return hash(self.id)

    @classmethod
    def new(cls, name: str, type: pa.DataType, guessed: bool = False) -> "Column":
        return cls(f"c{next(_ids)}", type, name, guessed)


@dataclass(frozen=True)
class Literal:
    value: Any
    type: pa.DataType

    def __hash__(self) -> int:
        return hash(self.value)


@dataclass(frozen=True, eq=False)
class Call:
    """An operator or a scalar function. Build one with `expr.call`, which checks its types.

    A call may be a thousand deep and may use one argument many times, so hashing, comparing and
    pickling neither recurse nor visit a call twice.
    """

    function: str
    args: tuple["Expr", ...]
    type: pa.DataType
    depth: int = field(init=False, repr=False)
    _hash: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        below = [arg.depth for arg in self.args if isinstance(arg, Call)]
        object.__setattr__(self, "depth", max(below, default=0) + 1)
        object.__setattr__(self, "_hash", hash((self.function, self.args)))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        pending: list[tuple[Any, Any]] = [(self, other)]
        seen = set()
        while pending:
            a, b = pending.pop()
            if a is b or (id(a), id(b)) in seen:
                continue
            if not (isinstance(a, Call) and isinstance(b, Call)):
                if isinstance(a, Call) or isinstance(b, Call) or a != b:
                    return False
            elif (a._hash, a.function, len(a.args)) != (
                b._hash,
                b.function,
                len(b.args),
            ) or a.type != b.type:
                return False
            else:
                seen.add((id(a), id(b)))
                pending.extend(zip(a.args, b.args, strict=True))
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        calls = calls_in(self)
        place = {id(call): number for number, call in enumerate(calls)}
        steps = [(c.function, [place.get(id(a), a) for a in c.args], c.type) for c in calls]
        return _rebuilt, (steps,)

    def __dask_tokenize__(self) -> str:
        return repr(self.__reduce__()[1])


def _rebuilt(steps: list[tuple[str, list[Any], pa.DataType]]) -> Call:
    calls: list[Call] = []
    for function, args, type in steps:
        calls.append(
            Call(function, tuple(calls[a] if isinstance(a, int) else a for a in args), type)
        )
    return calls[-1]


Expr = Column | Literal | Call


@dataclass(frozen=True)
class AggregateCall:
    """An aggregate of `arg`; `count` with no argument is count(*).

    After the rewrites `arg` is a Column, `distinct` is false, and `function` is one of count, sum,
    product, bit_and, bit_or, bit_xor, min, max, any (a value of the group, not null if it has one),
    list (its values that are not null) and m2 (the sum of squared deviations from the mean, of a
    float64; or of a struct of two, the sum of the products of their deviations).
    """

    function: str
    arg: Expr | None
    type: pa.DataType
    distinct: bool = False
    fraction: float | None = None
    """Which quantile, for quantile_cont and quantile_disc. If negative, it is from the top."""


def calls_in(*exprs: Expr) -> list[Call]:
    """Every call in the expressions, each once, and after those in its arguments."""
    found: dict[int, Call] = {}
    pending = [expr for expr in exprs if isinstance(expr, Call)]
    while pending:
        if id(call := pending.pop()) not in found:
            found[id(call)] = call
            pending += [arg for arg in call.args if isinstance(arg, Call)]
    return sorted(found.values(), key=lambda call: call.depth)


def columns_of(*exprs: Expr | None) -> tuple[Column, ...]:
    """The columns that the expressions read, each once, in order of appearance."""
    found: dict[Column, None] = {}
    pending, seen = list(reversed(exprs)), set()
    while pending:
        if isinstance(expr := pending.pop(), Column):
            found[expr] = None
        elif isinstance(expr, Call) and id(expr) not in seen:
            seen.add(id(expr))
            pending += expr.args[::-1]
    return tuple(found)


def ids_of(columns: Iterable[Column]) -> tuple[str, ...]:
    return tuple(column.id for column in columns)


def substitute(expr: Expr, mapping: Mapping[Column, Expr]) -> Expr:
    if not isinstance(expr, Call):
        return mapping.get(expr, expr) if isinstance(expr, Column) else expr
    done: dict[int, Expr] = {}
    for call in calls_in(expr):
        args = tuple(
            mapping.get(arg, arg) if isinstance(arg, Column) else done.get(id(arg), arg)
            for arg in call.args
        )
        if any(map(operator.is_not, args, call.args)):
            done[id(call)] = Call(call.function, args, call.type)
    return done.get(id(expr), expr)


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
