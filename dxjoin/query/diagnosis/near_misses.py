"""Keys that found no partner, and would have if both sides were spelled alike."""

from collections.abc import Mapping
from dataclasses import replace

from dxjoin import types
from dxjoin.query.diagnosis.key_counts import KeyCounts, fetched, largest, totals
from dxjoin.query.diagnosis.report import NearMiss

Repair = Mapping[int, str]
"""A key's place -> SQL that evens out its spelling, with {} for the key."""

_SPACES = " \t\r\n\u00a0\u200b\ufeff"
_TEXT_REPAIRS = {
    "trimming": f"trim({{}}, '{_SPACES}')",
    "letter case": "lower({})",
    "leading zeros": "regexp_replace({}, '^0+([0-9])', '\\1')",
}
_ON_A_DAY = "try_cast('2000-01-01 ' || cast({} as varchar) as timestamp_ns)"
_UNITS = ("day", "hour", "minute", "second", "millisecond", "microsecond")


def repairs(left: KeyCounts, right: KeyCounts) -> dict[str, Repair]:
    """Each cause that could apply to these keys."""
    found: dict[str, dict[int, str]] = {}
    for place, (a, b) in enumerate(zip(left.keys, right.keys, strict=True)):
        both = left.query.schema.field(a).type, right.query.schema.field(b).type
        if all(map(types.is_text, both)):
            for cause, sql in _TEXT_REPAIRS.items():
                found.setdefault(cause, {})[place] = sql
        elif any(map(types.is_timestamp, both)) or all(map(types.is_time, both)):
            moment = _ON_A_DAY if types.is_time(both[0]) else "{}"
            unit = _shared_unit(_precision(left, a, moment), _precision(right, b, moment))
            cut = f"date_trunc('{unit}', {moment})"
            found.setdefault(f"time precision ({unit}s)", {})[place] = cut
    return dict(found)


def near_misses(
    unmatched: KeyCounts, other: KeyCounts, causes: Mapping[str, Repair]
) -> tuple[NearMiss, ...]:
    together: dict[int, str] = {}
    for repair in causes.values():
        together |= {place: sql.format(together.get(place, "{}")) for place, sql in repair.items()}
    # Usually nothing helps, and one query shows that.
    everything = together and _tried(", ".join(causes), together, unmatched, other)
    if not everything or len(causes) == 1:
        return (everything,) if everything else ()
    alone = (_tried(cause, repair, unmatched, other) for cause, repair in causes.items())
    found = tuple(filter(None, alone))
    if everything.rows > max((miss.rows for miss in found), default=0):
        return (*found, replace(everything, cause=f"{everything.cause} together"))
    return found


def _tried(cause: str, repair: Repair, own: KeyCounts, other: KeyCounts) -> NearMiss | None:
    left, right = _repaired(own, repair), _repaired(other, repair)
    found = left.query.join(right.query, how="semi", condition=left.equals(right))
    if not (rows := totals(found, rows=f"sum({own.rows})")["rows"]):
        return None
    # One key is chosen first: joining them all could multiply without end.
    pairs = largest(found, own.rows, own.keys, 1).join(right.query, condition=left.equals(right))
    [pair] = fetched(largest(pairs, other.rows, other.keys, 1))
    key, partner = (tuple(pair[name] for name in side.keys) for side in (own, other))
    return NearMiss(cause, rows, key, partner)


def _repaired(side: KeyCounts, repair: Repair) -> KeyCounts:
    made = {f"{side.keys[n]}_even": sql.format(side.keys[n]) for n, sql in repair.items()}
    keys = [f"{key}_even" if n in repair else key for n, key in enumerate(side.keys)]
    return replace(side, query=side.query.with_columns(**made), keys=keys)


def _shared_unit(left: int, right: int) -> str:
    """The coarser side says how much was lost. Cutting further would match almost anything."""
    second = _UNITS.index("second")
    return _UNITS[second if left == right > second else min(left, right)]


def _precision(side: KeyCounts, key: str, moment: str) -> int:
    """The place in _UNITS of the largest unit of which every value is a whole number."""
    type = side.query.schema.field(key).type
    if not (types.is_timestamp(type) or types.is_time(type)):
        return 0
    key = moment.format(key)
    finer = totals(
        side.query, **{u: f"count_if(date_trunc('{u}', {key}) <> {key})" for u in _UNITS}
    )
    return sum(count > 0 for count in finer.values())
