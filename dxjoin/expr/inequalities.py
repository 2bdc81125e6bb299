"""The inequalities in a join's condition that sorting one side can answer."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from dxjoin import types
from dxjoin.expr.tree import Call, Column, Expr, conjunction, conjuncts

MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
"""Each inequality with its operands exchanged."""


@dataclass(frozen=True)
class Bound:
    """`own` is at most `other` if the bound is `upper`, and otherwise at least."""

    own: Column
    other: Column
    upper: bool
    strict: bool


@dataclass(frozen=True)
class Search:
    """How a sorted side finds a row's partners.

    `first` are bounds on the column that it is sorted by, and `second` is one on another column.
    Only the pairs that are within them are tested against `rest`.
    """

    first: tuple[Bound, ...]
    second: Bound | None
    rest: Expr | None

    @property
    def bounds(self) -> tuple[Bound, ...]:
        return (*self.first, self.second) if self.second else self.first

    def on(self, columns: Sequence[Column]) -> "Search":
        """The same bounds, each on a column of its own. Only the first and the last are kept."""
        bounds = [replace(b, own=column) for b, column in zip(self.bounds, columns, strict=True)]
        return Search((bounds[0],), bounds[-1] if len(bounds) > 1 else None, None)

    @property
    def shape(self) -> str:
        first, second = self.first[0], self.second
        if second is None:
            return "band" if len({bound.upper for bound in self.first}) == 2 else "inequality"
        stabs = first.other == second.other and first.upper != second.upper
        return "point in interval" if stabs else "two inequalities"


def compares_columns(part: Expr) -> bool:
    return (
        isinstance(part, Call)
        and part.function in MIRRORED
        and all(isinstance(arg, Column) and not types.is_null(arg.type) for arg in part.args)
    )


def bounds_of(condition: Expr | None, own: Collection[str]) -> dict[Expr, Bound]:
    """The parts of the condition that compare a column of the `own` side with one of the other."""
    found: dict[Expr, Bound] = {}
    for part in filter(compares_columns, conjuncts(condition)):
        assert isinstance(part, Call)
        a, b = part.args
        assert isinstance(a, Column) and isinstance(b, Column)
        less, strict = part.function in ("lt", "le"), part.function in ("lt", "gt")
        if (a.id in own) != (b.id in own):
            found[part] = (
                Bound(a, b, less, strict) if a.id in own else Bound(b, a, not less, strict)
            )
    return found


def search_for(condition: Expr | None, own: Collection[str]) -> Search | None:
    """The search that is likely to leave the fewest pairs, if the condition allows any."""
    bounds = bounds_of(condition, own)
    if not bounds:
        return None

    def narrowness(bound: Bound) -> tuple[bool, bool, bool]:
        opposed = [other for other in bounds.values() if other.upper != bound.upper]
        band = any(other.own == bound.own for other in opposed)
        return band, any(other.other == bound.other for other in opposed), bound.upper

    best = max(bounds.values(), key=narrowness)
    first = tuple(bound for bound in bounds.values() if bound.own == best.own)
    second = max(
        (bound for bound in bounds.values() if bound.own != best.own),
        key=lambda bound: (bound.upper != best.upper, bound.other == best.other),
        default=None,
    )
    used = {part for part, bound in bounds.items() if bound in (*first, second)}
    return Search(first, second, conjunction(p for p in conjuncts(condition) if p not in used))
