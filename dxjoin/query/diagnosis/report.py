"""What `Query.diagnose` found, as data and as text. A key is a tuple, with a value a column."""

import html
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

Key = tuple[Any, ...]
_LONGEST_VALUE = 60


@dataclass(frozen=True)
class KeyRows:
    key: Key
    rows: int


@dataclass(frozen=True)
class Multiplier:
    """A key whose left rows each find several partners."""

    key: Key
    left_rows: int
    right_rows: int


@dataclass(frozen=True)
class NearMiss:
    """`rows` unmatched rows would find a partner but for `cause`, as `key` would `partner`."""

    cause: str
    rows: int
    key: Key
    partner: Key


@dataclass(frozen=True)
class SideReport:
    name: str
    keys: tuple[str, ...]
    rows: int
    matched: int
    null_keys: int
    """Rows that cannot match, since a part of their key is null."""
    failed_condition: int = 0
    """Rows whose key has partners, none of which passes the rest of the condition."""
    unmatched_keys: int = 0
    """Distinct keys that the other side lacks. `examples` has those with the most rows."""
    examples: tuple[KeyRows, ...] = ()
    repeated_keys: int = 0
    """Distinct keys that several rows have, matched or not. `repeats` has the most frequent."""
    repeats: tuple[KeyRows, ...] = ()
    near_misses: tuple[NearMiss, ...] = ()

    @property
    def unmatched(self) -> int:
        return self.rows - self.matched

    @property
    def share(self) -> float:
        """The fraction of the rows that found a partner."""
        return self.matched / self.rows if self.rows else 0.0

    def lines(self) -> Iterator[str]:
        if self.null_keys:
            yield f"null key: {_count(self.null_keys, 'row')}"
        if self.unmatched_keys:
            rows = _count(self.unmatched - self.null_keys - self.failed_condition, "row")
            yield f"no partner: {rows} with {_listed(self.unmatched_keys, self.examples)}"
        elif self.examples:
            yield f"no partner: {', '.join(map(_with_rows, self.examples))}"
        if self.failed_condition:
            yield f"failed the rest of the condition: {_count(self.failed_condition, 'row')}"
        for miss in self.near_misses:
            yield (
                f"would match but for {miss.cause}: {_count(miss.rows, 'row')}, "
                f"such as {_key(miss.key)} and {_key(miss.partner)}"
            )
        if self.repeated_keys:
            yield f"repeated: {_listed(self.repeated_keys, self.repeats)}"


@dataclass(frozen=True)
class JoinReport:
    how: str
    on: str
    rows: int
    """Of the join's result."""
    left: SideReport
    right: SideReport
    multipliers: tuple[Multiplier, ...]

    def lines(self) -> Iterator[str]:
        on = f" on {self.on}" if self.on else ""
        yield f"{self.how} join with {self.right.name}{on}"
        yield f"  result: {_count(self.rows, 'row')}{_change(self.rows - self.left.rows)}"
        for label, side in (("left", self.left), ("right", self.right)):
            yield (
                f"  {label} ({side.name}): {side.matched:,} of {_count(side.rows, 'row')} "
                f"matched ({_percent(side)})"
            )
            yield from (f"    {line}" for line in side.lines())
        if self.multipliers:
            yield "  keys that multiply most (left rows x right rows):"
        for each in self.multipliers:
            product = each.left_rows * each.right_rows
            yield f"    {_key(each.key)}: {each.left_rows:,} x {each.right_rows:,} = {product:,}"


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """A report on each join, in the order in which they were written."""

    joins: tuple[JoinReport, ...]

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON. Dates, decimals and the like are text."""
        return {"joins": [_plain(asdict(join)) for join in self.joins]}

    def __repr__(self) -> str:
        reports = (f"{n}. " + "\n ".join(join.lines()) for n, join in enumerate(self.joins, 1))
        return "\n\n".join(reports) or "The query has no join."

    def _repr_html_(self) -> str:
        text = html.escape(repr(self))
        return f'<pre style="white-space:pre-wrap;font-family:monospace">{text}</pre>'


def _plain(value: Any) -> Any:
    match value:
        case dict():
            return {name: _plain(item) for name, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case float() if value - value != 0:
            return str(value)
    return value if isinstance(value, int | float | str | None) else str(value)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _change(rows: int) -> str:
    if not rows:
        return ", as many as on the left"
    return f", {abs(rows):,} {'more' if rows > 0 else 'fewer'} than on the left"


def _percent(side: SideReport) -> str:
    """Rounding never says all, or none, unless that is so."""
    if side.matched in (0, side.rows):
        return f"{side.share:.0%}"
    return f"{min(max(side.share, 0.001), 0.999):.1%}"


def _listed(count: int, examples: Sequence[KeyRows]) -> str:
    more = ", ..." * (count > len(examples))
    return f"{_count(count, 'key')}: {', '.join(map(_with_rows, examples))}{more}"


def _with_rows(example: KeyRows) -> str:
    return f"{_key(example.key)} x{example.rows:,}" if example.rows > 1 else _key(example.key)


def _key(key: Key) -> str:
    text = ", ".join(map(_value, key))
    return text if len(key) == 1 else f"({text})"


def _value(value: Any) -> str:
    # Quotes and escapes show the stray spaces that are so often the cause.
    text = "NULL" if value is None else repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + "..."
