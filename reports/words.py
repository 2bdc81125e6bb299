"""How reports write numbers, metrics and parameters."""

from collections.abc import Iterable, Mapping
from typing import Any

_NAMES = {
    "seconds": "time",
    "planning_seconds": "planning time",
    "output_text_bytes": "output size as text",
    "output_parquet_bytes": "output size as Parquet",
    "bytes_sent": "bytes sent between workers",
    "peak_held_bytes": "intermediates held at the peak",
    "peak_memory_bytes": "peak memory of all processes",
    "size_bytes": "output size",
    "core_kb": "core KB",
    "mbit": "Mbit/s",
    "ratio": "size ratio",
}
_LISTED = 5
"""A longer list of values, one for each table, is called mixed."""


def name(identifier: str) -> str:
    return _NAMES.get(identifier, identifier.replace("_", " "))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def figures(value: float) -> str:
    """Three significant figures, and no exponent."""
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def count(value: float) -> str:
    return _scaled(value, ["", "k", "M", "G"])


def size(value: float) -> str:
    return _scaled(value, ["B", "kB", "MB", "GB", "TB"])


def duration(value: float) -> str:
    return f"{figures(value * 1000)} ms" if 0 < value < 0.9995 else f"{figures(value)} s"


def times(ratio: float) -> str:
    digits = 2 if ratio < 1.995 else 1 if ratio < 19.95 else 0
    return f"{ratio:,.{digits}f}\N{MULTIPLICATION SIGN}"


def amount(metric: str, value: float | None) -> str:
    """A value in the unit that its metric's name implies."""
    if value is None:
        return ""
    return (duration if "seconds" in metric else size if "bytes" in metric else count)(value)


def value(parameter: Any) -> str:
    match parameter:
        case list():
            return " ".join(map(value, parameter))
        case bool():
            return "yes" if parameter else "no"
        case int():
            return (
                count(parameter)
                if parameter >= 10**6 and parameter % 10**5 == 0
                else f"{parameter:,}"
            )
        case None:
            return ""
    return str(parameter)


def case(parameters: Mapping[str, Any], names: Iterable[str] | None = None) -> str:
    """Such as "10 tables, mixed coincide". Unless it is named, a parameter of 0 is left out."""
    names = [key for key, item in parameters.items() if item] if names is None else names
    return ", ".join(
        _phrase(key, parameters[key]) for key in names if parameters.get(key) is not None
    )


def title(parameters: Mapping[str, Any]) -> str:
    """A case's name in a sentence: `case`, without what goes without saying."""
    by_rows = "rows" in parameters and "core_kb" not in parameters
    usual = {"key_type": "integer", "duplicate": 1} if by_rows else {"key_type": "string"}
    first = ("shape", "tables", "rows", "core_kb")
    named = [key for key, item in parameters.items() if item and usual.get(key) != item]
    return case(parameters, sorted(named, key=lambda key: (*first, key).index(key)))


def listed(items: Iterable[str], separator: str = ", ") -> str:
    """Such as "a, b and c"."""
    *most, last = list(items) or [""]
    return f"{separator.join(most)} and {last}" if most else last


def span(metric: str, low: float, high: float) -> str:
    """Such as "81-93 ms", with the unit once where both ends have the same."""
    start, end = amount(metric, low), amount(metric, high)
    unit = end.partition(" ")[2]
    return "" if start == end else f"{start.removesuffix(' ' + unit)}\N{EN DASH}{end}"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _scaled(number: float, units: list[str]) -> str:
    while abs(number) >= 999.5 and len(units) > 1:
        number, units = number / 1000, units[1:]
    return f"{figures(number)} {units[0]}".strip()


def _phrase(key: str, item: Any) -> str:
    match key, item:
        case _, list() if len(item) <= _LISTED:
            return f"{name(key)} {'/'.join(map(value, item))}"
        case _, list():
            return f"mixed {name(key)}"
        case "key_type", _:
            return f"{item} keys"
        case _, str():
            return item
        case "core_kb", _:
            return f"core {value(item)} KB"
        case "tables" | "rows" | "groups" | "mbit" | "workers", _:
            return f"{value(item)} {name(key)}"
    return f"{name(key)} {value(item)}"
