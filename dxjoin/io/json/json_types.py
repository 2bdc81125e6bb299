"""Finds the type of each field of JSON records, from all of its values."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import InputError
from dxjoin.io import partition
from dxjoin.io.csv.csv_columns import Evidence, Typing
from dxjoin.io.csv.csv_options import CsvOptions
from dxjoin.io.csv.csv_values import Reading, readings
from dxjoin.io.json.json_blocks import Records, kinds_differ, whole_records

_EXACT = 2**53
_LONG_WHOLE = re.compile(rb"[:,\[]\s*(-?[0-9]{16,})(?:\.0*)?\s*(?=[,}\]])")
_FIRST_PROBED_BYTES, _PROBED_BYTES = 2**18, 2**14
_PROBED_ROWS = 16
_DAY = "%Y-%m-%d"
_MOST_NESTED_FIELDS = 2000
_WHOLE = pa.decimal128(types.MAX_DIGITS, 0)


class _IsoTyping(Typing):
    @property
    def readings(self) -> dict[str, Reading]:
        return {name: x for name, x in readings().items() if name.startswith(_DAY)}


TYPING = _IsoTyping(CsvOptions(null_values=()), ",")
"""JSON has no dates, so those in ISO 8601 are told from other text."""


@dataclass(frozen=True)
class Findings:
    """What one block's records say."""

    url: str
    rows: int
    record: pa.StructType
    evidence: Mapping[str, Evidence]
    """Of the columns of text."""
    widths: Mapping[str, float]
    rounded: frozenset[str]
    """The paths of the fields with a whole number that a double would round."""
    fractional: frozenset[str]


def parse_all(records: Records, texts: Sequence[str]) -> pa.Table:
    """Every field, in the type that this block's values have."""
    declared = pa.schema((name, pa.string()) for name in texts)
    probed = _FIRST_PROBED_BYTES if records.line == 1 else _PROBED_BYTES
    order: list[str] = []
    # Arrow takes some text for timestamps, and drops its zone. The first records show which.
    if size := whole_records(records.data[:probed]):
        head = replace(records, data=records.data[:size]).parse(declared, True, texts)
        _refuse_maps(head, records.file.url)
        order = head.column_names
        times = [x.name for x in head.schema if types.is_timestamp(x.type)]
        declared = pa.schema((name, pa.string()) for name in [*texts, *times])
    table = records.parse(declared, True, texts)
    schema = pa.schema((field.name, _without_times(field.type)) for field in table.schema)
    if schema != table.schema:
        table = records.parse(schema, False, texts)
    return table.select(list(dict.fromkeys([*order, *table.column_names])))


def examine(records: Records, table: pa.Table, texts: Sequence[str]) -> Findings:
    schema = table.schema
    evidence, widths, rounded, fractional = {}, {}, set(), set()
    for field, column in zip(schema, table.columns, strict=True):
        unfilled = field.name in texts and column.null_count == len(column)
        if unfilled and f'"{field.name}"'.encode() not in records.data:
            continue  # Only the user has named it.
        widths[field.name] = partition.text_width(column.nbytes / max(len(column), 1))
        if types.is_text(field.type):
            evidence[field.name] = _evidence(pl.Series(column))
        for path, leaf in _leaves(field.name, column.combine_chunks()):
            if types.is_number(leaf.type):
                values = pl.Series(leaf)
                if _would_round(values, records.data):
                    rounded.add(path)
                if types.is_float(leaf.type) and ((values % 1 != 0) | (values.abs() > 9e37)).any():
                    fractional.add(path)
    record = pa.struct(field for field in schema if field.name in widths)
    return Findings(
        records.file.url,
        len(table),
        record,
        evidence,
        widths,
        frozenset(rounded),
        frozenset(fractional),
    )


def _evidence(text: pl.Series) -> Evidence:
    if (found := TYPING.weigh(text.head(_PROBED_ROWS))[0]).fits == ():
        return found
    # Days repeat. Other times do not, and one that fits a reading fits that in nanoseconds too.
    found = TYPING.weigh(text.unique() if found.fits == (_DAY,) else text)[0]
    best = found.fits[0] if found.fits else ""
    wider = [f"{_DAY} us", f"{_DAY} ns"] if best == _DAY else [best.replace(" us", " ns")]
    return replace(found, fits=(best, *wider)) if best else found


def as_parsed(findings: Sequence[Findings], chosen: Mapping[str, pa.DataType]) -> pa.Schema:
    """The types in which the fields are parsed. The user has `chosen` those of some columns."""
    record: Any = pa.struct([])
    for own, url in {found.record: found.url for found in findings}.items():
        record = _merged(record, own, "", url)
    rounded = {path for found in findings for path in found.rounded}
    fractional = {path for found in findings for path in found.fractional}

    def exact(path: str, type: Any) -> pa.DataType:
        if pa.types.is_struct(type):
            return pa.struct((f.name, exact(f"{path}/{f.name}", f.type)) for f in type)
        if types.is_list(type):
            return pa.list_(exact(path, type.value_type))
        if not types.is_float(type):
            return type
        if types.is_decimal(chosen.get(path, type)):
            return chosen[path]
        if path not in rounded or types.is_float(chosen.get(path, pa.null())):
            return type
        if path in fractional:
            column = path.partition("/")[0]
            raise InputError(
                f"Field {path.replace('/', '.')!r} of {findings[0].url} has fractions, and whole "
                f"numbers that a DOUBLE would round. Choose with types={{{column!r}: ...}}: "
                "'varchar', or for a whole column also 'decimal(38,9)' or 'double'."
            )
        return _WHOLE

    return pa.schema((field.name, exact(field.name, field.type)) for field in record)


def _merged(a: Any, b: Any, path: str, url: str) -> pa.DataType:
    if a == b or types.is_null(b):
        return a
    if types.is_null(a):
        return b
    if types.is_number(a) and types.is_number(b):
        return pa.float64()
    if types.is_list(a) and types.is_list(b):
        return pa.list_(_merged(a.value_type, b.value_type, path, url))
    if not (pa.types.is_struct(a) and pa.types.is_struct(b)):
        raise kinds_differ(path[1:], f"{types.describe(b)} in {url}", types.describe(a))
    fields = {field.name: field.type for field in a}
    for field in b:
        earlier = fields.get(field.name, pa.null())
        fields[field.name] = _merged(earlier, field.type, f"{path}/{field.name}", url)
    return pa.struct(fields)


def _without_times(type: Any) -> pa.DataType:
    if pa.types.is_struct(type):
        return pa.struct((field.name, _without_times(field.type)) for field in type)
    if types.is_list(type):
        return pa.list_(_without_times(type.value_type))
    return pa.string() if types.is_timestamp(type) else type


def _leaves(path: str, values: Any) -> Iterator[tuple[str, pa.Array]]:
    if pa.types.is_struct(values.type):
        for position, field in enumerate(values.type):
            yield from _leaves(f"{path}/{field.name}", values.field(position))
    elif types.is_list(values.type):
        yield from _leaves(path, values.values)
    else:
        yield path, values


def _would_round(values: pl.Series, data: bytes) -> bool:
    large = values.filter((values >= _EXACT) | (values <= -_EXACT))
    if large.is_empty() or values.dtype.is_integer():
        return not large.is_empty()
    wholes = (digits for digits in set(_LONG_WHOLE.findall(data)) if len(digits) < 300)
    return large.is_in([float(x) for x in wholes if float(x) != int(x)]).any()


def _refuse_maps(table: pa.Table, url: str) -> None:
    """Each key of an object is a field of every row, so keys that are data would fill memory."""
    for name, column in zip(table.column_names, table.columns, strict=True):
        if sum(1 for _ in _leaves(name, column.combine_chunks())) > _MOST_NESTED_FIELDS:
            raise InputError(
                f"Field {name!r} of {url} has more than {_MOST_NESTED_FIELDS:,} different keys. "
                f"Read it as text with types={{{name!r}: 'varchar'}}."
            )
