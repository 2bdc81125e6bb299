"""From a column as a reader gives it to the column of the table. Both readers end here."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import InputError
from dxjoin.io import pruning, schemas
from dxjoin.io.files import File
from dxjoin.io.parquet.layout import StoredField
from dxjoin.io.parquet.structures import BYTE_ARRAY, DOUBLE, FIXED, FLOAT, INT32, INT64
from dxjoin.kernels.buffers import from_arrow

_WIDTHS = {INT32: 4, FLOAT: 4, INT64: 8, DOUBLE: 8}


@dataclass(frozen=True)
class Decoder:
    stored: StoredField
    wanted: pa.Field
    view: pa.DataType | None = None
    """The stored type under other names, where a table format has renamed a struct's fields."""

    @property
    def raw(self) -> pa.DataType:
        return self.stored.raw

    @cached_property
    def comparable(self) -> bool:
        """Whether the file's statistics speak of the values that the table has."""
        domain = pruning.domain(self.wanted.type)
        return domain is not None and domain == pruning.domain(self.stored.type)

    @cached_property
    def width(self) -> int:
        """A value's bytes in a page, or 0 if that varies."""
        physical = self.stored.physical
        return self.stored.length if physical == FIXED else _WIDTHS.get(physical or 0, 0)

    @cached_property
    def paged(self) -> pa.DataType | None:
        """The type that the page reader gives, or None if the column is left to pyarrow."""
        type, physical = _unwrapped(self.raw), self.stored.physical
        if physical == BYTE_ARRAY:
            binary = pa.binary_view() if types.is_binary(type) else None
            return pa.string_view() if types.is_text(type) else binary
        if not self.width or types.is_null(type):
            return None
        if pa.types.is_decimal(type):
            return types.plain(type) if types.is_decimal(type) and self.width <= 16 else None
        if physical == FIXED:
            return type if pa.types.is_fixed_size_binary(type) else None
        if types.is_timestamp(type):
            type = pa.timestamp(type.unit, type.tz and "UTC")
        narrowed = types.is_integer(type) and type.byte_width < self.width
        return type if narrowed or type.byte_width == self.width else None

    @cached_property
    def _as_it_is(self) -> bool:
        """Whether what the page reader gives is already the column's storage."""
        type, wanted = self.paged, self.wanted.type
        if type is None or self.stored.convert or types.is_time(type):
            return False
        if types.is_opaque(wanted) or types.is_ordered(wanted) or types.is_uuid(wanted):
            return False
        usual = self.stored.physical == BYTE_ARRAY or type == types.plain(type)
        return usual and types.storage(type) == types.storage(wanted)

    def paged_series(self, values: pa.Array, file: File, ascii: bool) -> pl.Series:
        if self._as_it_is and (ascii or values.type != pa.string_view()):
            return from_arrow(values)
        if self._as_it_is:
            schemas.check_values(values, self.wanted, file.url)
            return from_arrow(values)
        if self.stored.physical == BYTE_ARRAY:
            values = values.cast(types.plain(values.type))
        if isinstance(self.raw, pa.BaseExtensionType) and self.raw.storage_type == values.type:
            values = pa.ExtensionArray.from_storage(self.raw, values)
        return self.series(values, file)

    def series(self, values: pa.Array, file: File) -> pl.Series:
        if self.stored.convert:
            try:
                values = self.stored.convert(values, self.wanted)
            except ValueError as error:
                name = self.wanted.name
                raise InputError(f"Column {name!r} of {file.url} has {error}.") from None
        if self.view is not None:
            values = values.view(self.view)
        series = schemas.conform(values, self.wanted, file.url)
        if types.is_ordered(type := self.wanted.type):
            ranks = series.to_frame().select(type.ranks(pl.first())).to_series()
            if ranks.null_count() > series.null_count():
                name, plain = self.wanted.name, types.describe(type.storage_type).lower()
                raise InputError(
                    f"Column {name!r} of {file.url} has a value that is not among its ordered "
                    f"categories. Read it without their order, with types={{{name!r}: {plain!r}}}."
                )
        return series


def _unwrapped(type: pa.DataType) -> pa.DataType:
    """The type in which the values are stored."""
    while isinstance(type, pa.BaseExtensionType | pa.DictionaryType):
        type = type.value_type if pa.types.is_dictionary(type) else type.storage_type
    return type
