"""One side of a join, boiled down to its distinct keys and the rows that have each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from dxjoin import types

if TYPE_CHECKING:
    from dxjoin.query.query import Query

SHOWN = 5


@dataclass(frozen=True)
class KeyCounts:
    """The two sides' columns have different names, so that they can be joined as they are."""

    query: "Query"
    keys: Sequence[str]
    rows: str
    nulls_equal: Sequence[bool]

    @property
    def can_match(self) -> str:
        """SQL that is false for a key with a null, unless nulls are equal."""
        strict = (key for key, equal in zip(self.keys, self.nulls_equal, strict=True) if not equal)
        return " and ".join(f"{key} is not null" for key in strict) or "true"

    @property
    def repeats(self) -> str:
        return f"{self.rows} > 1 and {self.can_match}"

    def is_missing_from(self, other: "KeyCounts") -> str:
        """SQL over the full join of the two."""
        return f"{self.rows} > 0 and {other.rows} is null and {self.can_match}"

    def where(self, predicate: str | None = None) -> "KeyCounts":
        """This side's part of the full join of the two: all its keys, or some."""
        kept = self.query.filter(predicate or f"{self.rows} > 0")
        return replace(self, query=kept.select(*self.keys, self.rows))

    def equals(self, other: "KeyCounts") -> str:
        return " and ".join(
            f"{own} {'is not distinct from' if equal else '='} {theirs}"
            for own, theirs, equal in zip(self.keys, other.keys, self.nulls_equal, strict=True)
        )


def totals(query: "Query", **aggregates: str) -> dict[str, int]:
    [row] = query.agg(**aggregates).to_arrow().to_pylist()
    return {name: int(value or 0) for name, value in row.items()}


def largest(query: "Query", rows: str, keys: Sequence[str], count: int = SHOWN) -> "Query":
    """The first rows by `rows`. Ties go by the keys, so that a report is the same each time."""
    ordered = [key for key in keys if not types.is_nested(query.schema.field(key).type)]
    descending = [True] + [False] * len(ordered)
    return query.sort(rows, *ordered, descending=descending).limit(count)


def fetched(query: "Query") -> list[dict[str, Any]]:
    """The rows as Python values. A date that Python cannot hold, such as infinity, is text."""
    moments = [field.name for field in query.schema if types.is_temporal(field.type)]
    table = query.with_columns(**{f"{x}_text": f"cast({x} as varchar)" for x in moments}).to_arrow()

    def value(name: str, row: int) -> Any:
        try:
            return table[name][row].as_py()
        except (OverflowError, ValueError):
            return table[f"{name}_text"][row].as_py() if name in moments else "..."

    return [{name: value(name, row) for name in query.columns} for row in range(len(table))]
