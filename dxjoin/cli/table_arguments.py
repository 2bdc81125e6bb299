"""Opens the tables named on the command line, and joins them as `dxjoin join` says."""

import os
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from dxjoin.cli.flags import comma_list
from dxjoin.errors import OptionError
from dxjoin.query import Query, scan

_NAMED = re.compile(r"(\w+)=(.+)", re.DOTALL)
_SQL_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|.""", re.DOTALL)


def open_tables(arguments: Sequence[str], settings: dict[str, Any]) -> list[Query]:
    """Each argument is PATH or NAME=PATH. A type applies to every table that has its column."""
    settings = dict(settings)
    types: dict[str, str] = settings.pop("types", {})
    versions = {name.lower(): x for name, x in settings.pop("versions", {}).items()}
    unused = set(types)
    tables = []
    for argument in arguments:
        named = None if os.path.exists(argument) else _NAMED.fullmatch(argument)
        name, path = named.groups() if named else (None, argument)
        stem = os.path.splitext(os.path.basename(path.rstrip("/")))[0]
        version = versions.pop((name or stem).lower(), "")
        opened = partial(
            scan,
            path,
            name=name,
            version=int(version) if version.isdecimal() else version or None,
            **settings,
        )
        if len(arguments) == 1 and not any("." in column for column in types):
            tables.append(opened(types=types))
            unused.clear()
            break
        table = opened()
        spellings = {
            spelling.lower(): column
            for column in table.columns
            for spelling in (column, f"{table.name}.{column}")
        }
        own = {given: type for given, type in types.items() if given.lower() in spellings}
        if own:
            unused -= set(own)
            by_column = {spellings[given.lower()]: type for given, type in own.items()}
            table = opened(types=by_column)
        tables.append(table)
    if versions:
        raise OptionError(f"--table-version names {min(versions)!r}, which is no table.")
    if unused:
        raise OptionError(f"--type names {min(unused)!r}, which is no column of any table.")
    return tables


def join_tables(
    tables: Sequence[Query], nulls_equal: bool, **per_join: Sequence[str | None]
) -> Query:
    """Each of `per_join` has one value for all the joins, or one for each."""
    result, *others = tables
    for flag, values in per_join.items():
        if len(values) not in (0, 1, len(others)):
            raise click.UsageError(
                f"Give --{flag} once, or once for each table after the first ({len(others)} times)."
            )
    for position, table in enumerate(others):
        chosen = {flag: v[position % len(v)] or None for flag, v in per_join.items() if v}
        keys = chosen.pop("on", None)
        if not keys and not chosen.get("condition") and chosen.get("how") != "cross":
            raise click.UsageError(f"Say how to join {table.name}: give --on, or --how cross.")
        result = _join(result, table, keys, nulls_equal=nulls_equal, **chosen)
    return result


def select_list(text: str) -> list[str]:
    """The text, split at the commas that are outside brackets and quotes."""
    items, depth = [""], 0
    for token in _SQL_TOKEN.findall(text):
        depth += (token in "([") - (token in ")]")
        if token == "," and not depth:
            items.append("")
        else:
            items[-1] += token
    return [item.strip() for item in items]


def _join(left: Query, right: Query, keys: str | None, **settings: Any) -> Query:
    if not keys:
        return left.join(right, **settings)
    if "=" not in keys:
        return left.join(right, on=comma_list(keys), **settings)
    pairs = [[name.strip() for name in key.split("=", 1)] for key in comma_list(keys)]
    left_on, right_on = [pair[0] for pair in pairs], [pair[-1] for pair in pairs]
    return left.join(right, left_on=left_on, right_on=right_on, **settings)
