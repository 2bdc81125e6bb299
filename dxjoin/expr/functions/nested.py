"""Structs, lists and maps: making them, and taking them apart. Positions count from 1."""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import QueryError, suggest
from dxjoin.expr.functions.base import (
    BIGINT,
    BOOLEAN,
    TEXT,
    Function,
    Signature,
    a_text,
    an_integer,
    common_type,
    constant,
    on_values,
    simple,
    takes,
    unless_null,
)
from dxjoin.expr.tree import Call, Column, Expr, Literal


def a_list(arg: Expr) -> pa.DataType | None:
    if types.is_null(arg.type):
        return pa.large_list(pa.null())
    return arg.type if types.is_list(arg.type) else None


def _item_type(arg: Expr) -> pa.DataType:
    return pa.null() if types.is_null(arg.type) else types.decoded(arg.type).field(0).type


def _field_number(struct: Expr, key: Expr) -> int:
    names, wanted = types.decoded(struct.type).names, constant(key, "The name of a field")
    if isinstance(wanted, int) and 1 <= wanted <= len(names):
        return wanted - 1
    lowered = [name.lower() for name in names]
    if str(wanted).lower() not in lowered:
        raise QueryError(f"The struct has no field {wanted!r}. {suggest(str(wanted), names)}")
    return names.index(wanted) if wanted in names else lowered.index(wanted.lower())


def _field_rule(args: Sequence[Expr]) -> Signature | None:
    if len(args) != 2 or not types.is_struct(args[0].type):
        return None
    return [arg.type for arg in args], types.decoded(args[0].type).field(_field_number(*args)).type


def _field(call: Call, struct: pl.Expr, _: pl.Expr) -> pl.Expr:
    # By position, as Polars reads a name such as "*" or "^a$" as a pattern.
    return struct.struct[_field_number(*call.args)]


def _struct(call: Call, *args: pl.Expr) -> pl.Expr:
    numbered = pl.struct([arg.alias(str(number)) for number, arg in enumerate(args)])
    return numbered.struct.rename_fields(call.type.names)


def _list_rule(args: Sequence[Expr]) -> Signature | None:
    type = common_type(args)
    return None if type is None else ([type] * len(args), pa.large_list(type))


def _list(call: Call, *items: pl.Series) -> pl.Series:
    if not items:
        return pl.Series([[]])
    height, width = len(items[0]), len(items)
    place = pl.int_range(height * width, eager=True)
    return lists_of(
        pl.concat(items).gather(place % width * height + place // width), place[::width]
    )


def lists_of(values: pl.Series, starts: pl.Series, missing: pl.Series | None = None) -> pl.Series:
    """The values, cut into a list at each start."""
    offsets = pl.concat([starts.cast(pl.Int64), pl.Series([len(values)])]).rechunk().to_arrow()
    items = values.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
    nulls = None if missing is None else missing.rechunk().to_arrow()
    return pl.Series(pa.LargeListArray.from_arrays(offsets, items, mask=nulls))


def _element_rule(args: Sequence[Expr]) -> Signature | None:
    signature = takes(a_list, an_integer)(args)
    return signature and (signature[0], _item_type(args[0]))


def _element(call: Call, items: pl.Expr, position: pl.Expr) -> pl.Expr:
    position = position.clip(-(2**32), 2**32)
    return pl.when(position != 0).then(items.list.get(position - (position > 0), null_on_oob=True))


def span(length: pl.Expr, first: pl.Expr, last: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """The offset and the length of `[first:last]`, where -1 is the end."""
    length = length.cast(pl.Int64)
    start = pl.when(first < 0).then(length + first).otherwise(first - 1).clip(0, length)
    stop = pl.when(last < 0).then(length + last + 1).otherwise(last).clip(0, length)
    return start.fill_null(0), (stop - start).clip(0).fill_null(0)


def _slice(items: pl.Expr, first: pl.Expr, last: pl.Expr) -> pl.Expr:
    return unless_null(items.list.slice(*span(items.list.len(), first, last)), first, last)


def _search_rule(args: Sequence[Expr]) -> Signature | None:
    if len(args) != 2 or a_list(args[0]) is None:
        return None
    type = common_type([Column("item", _item_type(args[0]), "item"), args[1]])
    return None if type is None else ((pa.large_list(type), type), BOOLEAN)


def _extreme_rule(args: Sequence[Expr]) -> Signature | None:
    signature = takes(a_list)(args)
    return signature and (signature[0], _item_type(args[0]))


def _sorted(items: pl.Expr) -> pl.Expr:
    return items.list.drop_nulls().list.sort()


def _concat_rule(args: Sequence[Expr]) -> Signature | None:
    type = common_type(args) if args and all(map(a_list, args)) else None
    return ([type] * len(args), type) if type is not None and types.is_list(type) else None


def _concatenated(call: Call, *lists: pl.Expr) -> pl.Expr:
    return pl.concat_list([x.fill_null(pl.lit([], types.storage(call.type))) for x in lists])


def _entries(field: int) -> Function:
    def rule(args: Sequence[Expr]) -> Signature | None:
        if len(args) != 1 or not pa.types.is_map(types.decoded(args[0].type)):
            return None
        return [args[0].type], pa.large_list(_item_type(args[0]).field(field).type)

    return simple(rule, lambda entries: entries.list.eval(pl.element().struct[field]))


def _map_rule(args: Sequence[Expr]) -> Signature | None:
    if len(args) != 2 or not pa.types.is_map(type := types.decoded(args[0].type)):
        return None
    return (args[0].type, type.key_type), type.item_type


def _map_value(call: Call, maps: pl.Series, keys: pl.Series) -> pl.Series:
    entries = pl.DataFrame({"entry": maps, "key": keys}).with_row_index().explode("entry")
    entry = pl.col("entry").struct
    found = entries.filter(entry[0] == pl.col("key")).select("index", entry[1].alias("value"))
    places = pl.repeat(None, len(maps), dtype=pl.UInt32, eager=True)
    return found["value"].gather(
        places.scatter(found["index"], pl.int_range(found.height, eager=True))
    )


def _sorted_values_rule(args: Sequence[Expr]) -> Signature:
    return [arg.type for arg in args], pa.large_list(_item_type(args[0]).field(0).type)


def _sorted_values(call: Call, lists: pl.Series, *_: pl.Series) -> pl.Series:
    """Each list of structs as a list of their first fields, in the order of the others.

    The constants say, for each other field in turn, whether it descends and has its nulls last.
    """
    flags = [bool(arg.value) for arg in call.args[1:] if isinstance(arg, Literal)]
    lengths = lists.list.len().fill_null(0)
    items = lists.filter(lengths > 0).to_frame("item").with_row_index("list").explode("item")
    item = pl.col("item").struct
    keys = [item[number + 1] for number in range(len(flags) // 2)]
    if keys:
        items = items.sort(
            [pl.col("list"), *keys],
            descending=[False, *flags[::2]],
            nulls_last=[False, *flags[1::2]],
            maintain_order=True,
        )
    return lists_of(items.select(item[0]).to_series(), lengths.cum_sum() - lengths, lists.is_null())


def _a_text_list(arg: Expr) -> pa.DataType | None:
    return a_list(arg) and pa.large_list(TEXT)


def _joined(items: pl.Expr, separator: pl.Expr) -> pl.Expr:
    joined = items.list.join(separator, ignore_nulls=True)
    return pl.when((items.list.len() == 0) | (items.list.drop_nulls().list.len() > 0)).then(joined)


FUNCTIONS = {
    # The names of its fields are not implied by its arguments, so `expr.struct` builds it.
    "struct": Function(lambda args: None, _struct, strict=False),
    "field": Function(_field_rule, _field),
    "list_value": on_values(_list_rule, _list, strict=False),
    "element": Function(_element_rule, _element),
    "map_value": on_values(_map_rule, _map_value),
    "list_length": simple(takes(a_list, gives=BIGINT), lambda items: items.list.len()),
    "list_slice": simple(takes(a_list, an_integer, an_integer), _slice),
    "list_contains": simple(
        _search_rule, lambda items, item: unless_null(items.list.contains(item), item)
    ),
    "list_concat": Function(_concat_rule, _concatenated, strict=False),
    "list_reverse": simple(takes(a_list), lambda items: items.list.reverse()),
    "list_min": Function(_extreme_rule, lambda call, items: _sorted(items).list.first()),
    "list_max": Function(_extreme_rule, lambda call, items: _sorted(items).list.last()),
    "map_keys": _entries(0),
    "map_values": _entries(1),
    "list_sort": simple(takes(a_list), lambda items: items.list.sort(nulls_last=True)),
    "sorted_values": on_values(_sorted_values_rule, _sorted_values),
    "array_to_string": simple(takes(_a_text_list, a_text, gives=TEXT), _joined),
    "string_split": simple(
        takes(a_text, a_text, gives=pa.large_list(TEXT)), lambda text, by: text.str.split(by)
    ),
}
