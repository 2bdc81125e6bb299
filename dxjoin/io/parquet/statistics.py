"""The extents of a column's row groups and pages, from the bytes of their statistics."""

import struct
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import pyarrow as pa

from dxjoin import types
from dxjoin.io import pruning
from dxjoin.io.parquet import structures, walker
from dxjoin.io.parquet.footer import Footer
from dxjoin.io.parquet.layout import StoredField
from dxjoin.io.parquet.structures import BOOLEAN, DOUBLE, FIXED, FLOAT, INT32, INT64, slot
from dxjoin.io.pruning import ALL_NULL, UNKNOWN, Extent

_NUMBERS = {BOOLEAN: "?", INT32: "i", INT64: "q", FLOAT: "f", DOUBLE: "d"}
_SLOTS = [slot(name) for name in ("rows", "nulls", "low", "high", "signed_low", "signed_high")]


class Statistics:
    """Reads those of one column. What is missing, or cannot be right, says nothing."""

    def __init__(self, stored: StoredField) -> None:
        self._stored, self._ordinal = stored, _ordinal(stored)
        self._signed = stored.signed or stored.physical == BOOLEAN

    def of_groups(self, footer: Footer) -> list[Extent]:
        extents, trusted = [], self._signed or self._stored.ordered
        for rows, nulls, *ends in footer.chunks[:, self._stored.leaves.start, _SLOTS].tolist():
            places = ends[2:] if self._signed and min(ends[:2]) < 0 else ends[:2]
            low, high = walker.kept(footer.text, places)
            if low is None or high is None:
                extents.append(ALL_NULL if nulls == rows and self._stored.optional else UNKNOWN)
            else:
                extents.append(self._extent(low, high, nulls) if trusted else UNKNOWN)
        return extents

    def of_pages(self, index: bytes) -> tuple[int, Callable[[int], Extent]]:
        """From a column index: how many pages it has, and what gives each one's extent."""
        try:
            parsed = walker.parse(structures.COLUMN_INDEX, index, "a page index")
        except walker.Damaged:
            return 0, lambda _: UNKNOWN
        tags = structures.ALL_NULLS, structures.LOWS, structures.HIGHS, structures.NULL_COUNTS
        empty, lows, highs, nulls = (parsed.tagged(tag)[:, 1].tolist() for tag in tags)
        pages = len(empty)
        nulls = nulls or [walker.ABSENT] * pages
        trusted = self._signed or self._stored.ordered
        trusted &= all(len(own) == pages for own in (lows, highs, nulls))

        def extent(page: int) -> Extent:
            # Some writers call a page empty when they have no statistics for it, or it is all NaN.
            if not trusted or empty[page]:
                return UNKNOWN
            low, high = walker.kept(parsed.text, [lows[page], highs[page]])
            return self._extent(low, high, nulls[page])

        return pages, extent

    def _extent(self, least: bytes | None, greatest: bytes | None, nulls: int) -> Extent:
        if least is None or greatest is None or self._ordinal is None:
            return UNKNOWN
        try:
            low, high = self._ordinal(least), self._ordinal(greatest)
        except struct.error:  # They have the wrong length.
            return UNKNOWN
        # This also fails for NaN.
        return Extent(low, high, nulls != 0) if low <= high else UNKNOWN


def _ordinal(stored: StoredField) -> Callable[[bytes], Any] | None:
    type = types.decoded(stored.type)
    if stored.convert or stored.physical is None or pruning.domain(stored.type) is None:
        return None
    if types.is_text(type):
        return bytes
    if stored.physical in _NUMBERS:
        format = _NUMBERS[stored.physical]
        unsigned = pa.types.is_unsigned_integer(type)
        unpack = struct.Struct("<" + (format.upper() if unsigned else format)).unpack
    elif stored.physical == FIXED and types.is_decimal(type):
        exactly = struct.Struct(f"{stored.length}s").unpack

        def unpack(data: Any, /) -> tuple[Any, ...]:
            return (int.from_bytes(exactly(data)[0], "big", signed=True),)
    else:
        return None
    if types.is_decimal(type):
        return lambda data: Decimal(f"{unpack(data)[0]}E{-type.scale}")
    scale = pruning.NANOSECONDS[type.unit] if types.is_timestamp(type) else 1
    return lambda data: unpack(data)[0] * scale
