"""The flags that choose a join experiment's tables and methods."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from dxjoin.options import ORDERS, check
from generators import checks
from generators.command import number, per_table
from generators.values import KEY_TYPES

_TABLE_FLAGS: dict[str, tuple[Any, str]] = {
    "tables": (number, "how many tables to join"),
    "core_kb": (number, "KB of each table's joining rows, before duplication"),
    "coincide": (per_table, "percentage of rows that join; 10,50 gives each table its own"),
    "duplicate": (per_table, "rows for each key; 2,1 gives each table its own"),
    "skew": (number, "Zipf exponent of the first table's keys"),
    "fanout": (number, "matches of each row that a later join removes"),
    "rows": (number, "rows in each table, in place of --core-kb"),
}


def add_tables(parser: ArgumentParser, *names: str) -> None:
    description = "Any of these replaces the default grid with every combination of the values."
    add = parser.add_argument_group("tables", description).add_argument
    for name in names:
        kind, text = _TABLE_FLAGS[name]
        add(f"--{name.replace('_', '-')}", type=kind, nargs="+", metavar="N", help=text)
    add("--key-type", choices=KEY_TYPES, nargs="+", help="36-character text, or 63-bit integers")


def add_choices(parser: ArgumentParser, flag: str, usual: Sequence[str], others: str = "") -> None:
    text = f"default: {' '.join(usual)}; also {others}module:name for your own"
    parser.add_argument(flag, nargs="+", metavar="NAME", help=text)


def add_schedulers(parser: ArgumentParser) -> None:
    text = "your own schedulers, to run beside the others"
    parser.add_argument("--scheduler", nargs="+", default=[], metavar="MODULE:NAME", help=text)


def orders(given: Namespace) -> list[str]:
    for name in given.scheduler:
        checks.require(":" in name, "--scheduler", name, "module:name, such as mine:order")
    return names([*(given.orders or ORDERS), *given.scheduler], ())


def add_broadcast_limit(parser: ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--broadcast-limit",
        default=default,
        metavar="SIZE",
        help=f"a broadcast of more than this is too large; default: {default}",
    )


def broadcast_limit(given: Namespace) -> int:
    return check("broadcast_limit", given.broadcast_limit)


def is_custom(given: Namespace) -> bool:
    return any(getattr(given, name, None) for name in (*_TABLE_FLAGS, "key_type"))


def combinations(given: Namespace, defaults: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Every combination of the given values, with these for the flags that were left out."""
    values = [getattr(given, name, None) or usual for name, usual in defaults.items()]
    return [dict(zip(defaults, chosen, strict=True)) for chosen in product(*values)]


def around(given: Namespace, base: Mapping[str, Any]) -> list[dict[str, Any]]:
    return combinations(given, {name: [value] for name, value in base.items()})


def names(given: Sequence[str] | None, usual: Sequence[str]) -> list[str]:
    """The chosen methods or orders, once each. Only the user's own keep their capitals."""
    return list(dict.fromkeys(name if ":" in name else name.lower() for name in given or usual))
