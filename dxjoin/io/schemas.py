"""A table's schema: the union of its parts' schemas, and the user's `types` over that."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import InputError, OptionError, suggest

Overrides = Mapping[str, pa.DataType]
"""The user's types, by column name."""

_NAMED = {
    **{types.describe(type).lower(): type for type in map(pa.type_for_alias, (
        "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float32",
        "float64", "string", "binary", "bool", "date32", "time64[us]", "timestamp[us]",
    ))},
    "text": pa.string(),
    "int": pa.int64(),
    "float": pa.float64(),
    "real": pa.float32(),
    "datetime": pa.timestamp("us"),
    "timestamp_ms": pa.timestamp("ms"),
    "timestamp_ns": pa.timestamp("ns"),
    "timestamptz": pa.timestamp("us", "UTC"),
}  # fmt: skip


def parse_overrides(given: Mapping[str, Any] | pa.Schema | None) -> Overrides:
    if isinstance(given, pa.Schema):
        return {field.name: field.type for field in given}
    if given is not None and not isinstance(given, Mapping):
        raise OptionError("types maps column names to types, as in types={'zip': 'varchar'}.")
    return {str(name): _parse_type(type) for name, type in (given or {}).items()}


def _parse_type(type: Any) -> pa.DataType:
    if isinstance(type, pa.DataType):
        return type
    text = getattr(type, "__name__", str(type)).strip().lower()
    try:
        if decimal := re.fullmatch(r"(?:decimal|numeric) *\( *(\d+) *(?:, *(\d+) *)?\)", text):
            return pa.decimal128(int(decimal[1]), int(decimal[2] or 0))
        return _NAMED[text] if text in _NAMED else pa.type_for_alias(text)
    except ValueError:
        known = [*_NAMED, "decimal(18,2)"]
        raise OptionError(f"There is no type {text!r}. {suggest(text, known)}") from None


def resolve(overrides: Overrides, names: Iterable[str]) -> Overrides:
    """The overrides under the table's own spelling of each name."""
    names = list(names)
    known = {name.lower(): name for name in names} | {name: name for name in names}
    resolved = {}
    for name, type in overrides.items():
        if name not in known and name.lower() not in known:
            raise OptionError(f"types names {name!r}, which is no column. {suggest(name, names)}")
        resolved[known.get(name) or known[name.lower()]] = type
    return resolved


def spellings(parts: Sequence[Sequence[str]]) -> dict[str, str]:
    """Each part's column names -> the table's. Case is ignored, unless one part has both cases."""
    distinct = {
        name
        for names in parts
        for name, count in Counter(map(str.lower, names)).items()
        if count > 1
    }
    first: dict[str, str] = {}
    return {
        name: name if name.lower() in distinct else first.setdefault(name.lower(), name)
        for names in parts
        for name in names
    }


def union(parts: Sequence[tuple[str, pa.Schema]], overrides: Overrides) -> pa.Schema:
    """The lossless union of the schemas, by name. Each comes with where it is from."""
    spelling = spellings([schema.names for _, schema in parts])
    overrides = resolve(overrides, spelling.values())
    seen: dict[str, dict[pa.DataType, str]] = {}
    for origin, schema in parts:
        if len(set(schema.names)) < len(schema):
            [(name, _)] = Counter(schema.names).most_common(1)
            raise InputError(f"{origin} has two columns named {name!r}. Rename one of them.")
        for field in schema:
            seen.setdefault(spelling[field.name], {}).setdefault(field.type, origin)
    return pa.schema(
        (name, overrides[name] if name in overrides else _widest(name, origins))
        for name, origins in seen.items()
    )


def _widest(name: str, origins: Mapping[pa.DataType, str]) -> pa.DataType:
    # Floats go first: whether an integer fits one must not depend on the order of the files.
    widest, *others = sorted(origins, key=lambda type: not types.is_float(type))
    for type in others:
        wider = types.union_type(widest, type)
        if wider is None:
            other = next((x for x in origins if types.union_type(x, type) is None), widest)
            raise InputError(
                f"Column {name!r} is {types.describe(other)} in {origins.get(other, 'others')} but "
                f"{types.describe(type)} in {origins[type]}, and no type holds both. "
                f"Choose one with types={{{name!r}: ...}}."
            )
        widest = wider
    if pa.types.is_dictionary(widest):
        # Each part has its own dictionary, and together they may outgrow a narrow index.
        return pa.dictionary(pa.int32(), widest.value_type)
    return widest.value_type if pa.types.is_run_end_encoded(widest) else widest


def conform(values: Any, field: pa.Field, origin: str) -> pl.Series:
    """An Arrow array as a column of the table, or an error if a value does not fit its type."""
    check_values(values, field, origin)
    try:
        return types.to_series(values, field.type)
    except pa.ArrowException as error:
        raise InputError(
            f"Column {field.name!r} of {origin} cannot be read as {types.describe(field.type)}: "
            f"{str(error).splitlines()[0]}. Choose its type with types={{{field.name!r}: ...}}."
        ) from None


def check_values(values: Any, field: pa.Field, origin: str) -> None:
    """Refuses what Arrow lets a writer store, and Polars would turn into a null or a panic."""
    if not _has(values.type, types.is_text, types.is_time) or types.is_binary(field.type):
        return
    try:
        values.validate(full=True)
    except pa.ArrowInvalid as error:
        if "UTF8" in str(error):
            what = f"text that is not UTF-8. Read its bytes with types={{{field.name!r}: 'blob'}}"
        elif _has(values.type, types.is_time):
            what = "a TIME outside 00:00:00 to 23:59:59.999999999. Leave the column out"
        else:
            what = f"a value that its type cannot hold: {str(error).splitlines()[0]}"
        raise InputError(f"Column {field.name!r} of {origin} has {what}.") from None


def _has(type: pa.DataType, *kinds: Callable[[pa.DataType], bool]) -> bool:
    type = types.decoded(type)
    inner = (_has(type.field(i).type, *kinds) for i in range(type.num_fields))
    return any(kind(type) for kind in kinds) or any(inner)
