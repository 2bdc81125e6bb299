"""The parts of parquet.thrift that are read: their field numbers, and where each value goes."""

from typing import NamedTuple

from dxjoin.io.parquet.walker import (
    BINARY,
    BOOL,
    EACH,
    I32,
    I64,
    MASK,
    SPAN,
    UNSIGNED,
    Grammar,
    Struct,
    ThriftField,
)

BOOLEAN, INT32, INT64, INT96, FLOAT, DOUBLE, BYTE_ARRAY, FIXED = range(8)
"""Physical types."""
UNCOMPRESSED, SNAPPY, GZIP, ZSTD = 0, 1, 2, 6
PLAIN, PLAIN_DICTIONARY, RLE, BIT_PACKED, RLE_DICTIONARY = 0, 2, 3, 4, 8
DATA_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 = 0, 2, 3


class ColumnChunk(NamedTuple):
    """One leaf column of one row group. What its footer leaves out is negative."""

    rows: int
    physical: int
    encodings: int
    """A bit for each."""
    codec: int
    values: int
    full_size: int
    size: int
    data_at: int
    dictionary_at: int
    nulls: int
    low: int
    high: int
    signed_low: int
    signed_high: int
    """The statistics of old writers, which compared everything as if it had a sign."""
    locations_at: int
    locations_size: int
    extents_at: int
    extents_size: int
    encrypted: int

    @property
    def start(self) -> int:
        first = 0 < self.dictionary_at < self.data_at or self.data_at <= 0
        return self.dictionary_at if first else self.data_at


slot = ColumnChunk._fields.index

# The footer. A chunk's tag lies where its rows will go.
GROUP, CHUNK = 1, 2
GROUP_ROWS = 1
SCHEMA_END, GROUPS_START, GROUPS_END = 2, 3, 4


def _needs(*types: int) -> Struct:
    return Struct({number: ThriftField(type, True) for number, type in enumerate(types, 1)})


_STATISTICS = Struct(
    {
        1: ThriftField(BINARY, slot=slot("signed_high")),
        2: ThriftField(BINARY, slot=slot("signed_low")),
        3: ThriftField(I64, slot=slot("nulls")),
        5: ThriftField(BINARY, slot=slot("high")),
        6: ThriftField(BINARY, slot=slot("low")),
    }
)
_COLUMN = Struct(
    {
        1: ThriftField(I32, True, slot("physical")),
        2: ThriftField([I32], True, slot("encodings"), MASK),
        3: ThriftField([BINARY], True),
        4: ThriftField(I32, True, slot("codec")),
        5: ThriftField(I64, True, slot("values")),
        6: ThriftField(I64, True, slot("full_size")),
        7: ThriftField(I64, True, slot("size")),
        8: ThriftField([_needs(BINARY)]),
        9: ThriftField(I64, True, slot("data_at")),
        11: ThriftField(I64, slot=slot("dictionary_at")),
        12: ThriftField(_STATISTICS),
        13: ThriftField([_needs(I32, I32, I32)]),
        16: ThriftField(Struct({2: ThriftField([I64]), 3: ThriftField([I64])})),
    }
)
_CHUNK = Struct(
    {
        2: ThriftField(I64, True),
        3: ThriftField(_COLUMN),
        4: ThriftField(I64, slot=slot("locations_at")),
        5: ThriftField(I32, slot=slot("locations_size")),
        6: ThriftField(I64, slot=slot("extents_at")),
        7: ThriftField(I32, slot=slot("extents_size")),
        8: ThriftField(Struct(), slot=slot("encrypted")),
    },
    CHUNK,
)
_GROUP = Struct(
    {
        1: ThriftField([_CHUNK], True),
        2: ThriftField(I64, True),
        3: ThriftField(I64, True, GROUP_ROWS),
        4: ThriftField([_needs(I32, BOOL, BOOL)]),
    },
    GROUP,
)
FOOTER = Grammar(
    Struct(
        {
            1: ThriftField(I32, True),
            2: ThriftField([Struct()], True, SCHEMA_END - 1, SPAN),
            3: ThriftField(I64, True),
            4: ThriftField([_GROUP], True, GROUPS_START, SPAN),
        }
    ),
    len(ColumnChunk._fields),
)

# A page's header. Which of the three inner headers it has is in the slots from HAS on, by type.
TYPE, SIZE, STORED_SIZE, CHECKSUM, COUNT, ENCODING, LEVEL_ENCODING = range(1, 8)
V2_NULLS, V2_ROWS, V2_LEVELS, V2_REPEATS, V2_COMPRESSED, HAS = range(8, 14)
_COUNTED = {1: ThriftField(I32, True, COUNT), 2: ThriftField(I32, True, ENCODING)}
_V1 = Struct({**_COUNTED, 3: ThriftField(I32, True, LEVEL_ENCODING), 4: ThriftField(I32, True)})
_V2 = Struct(
    {
        1: ThriftField(I32, True, COUNT),
        2: ThriftField(I32, True, V2_NULLS),
        3: ThriftField(I32, True, V2_ROWS),
        4: ThriftField(I32, True, ENCODING),
        5: ThriftField(I32, True, V2_LEVELS),
        6: ThriftField(I32, True, V2_REPEATS),
        7: ThriftField(BOOL, slot=V2_COMPRESSED),
    }
)
PAGE_HEADER = Grammar(
    Struct(
        {
            1: ThriftField(I32, True, TYPE),
            2: ThriftField(I32, True, SIZE),
            3: ThriftField(I32, True, STORED_SIZE),
            4: ThriftField(I32, False, CHECKSUM, UNSIGNED),
            5: ThriftField(_V1, slot=HAS + DATA_PAGE),
            7: ThriftField(Struct(_COUNTED), slot=HAS + DICTIONARY_PAGE),
            8: ThriftField(_V2, slot=HAS + DATA_PAGE_V2),
        }
    ),
    HAS + DATA_PAGE_V2 + 1,
)

# The page index. A location's row has its page's offset, size and first row.
LOCATION = 1
_LOCATION = Struct(
    {1: ThriftField(I64, True, 1), 2: ThriftField(I32, True, 2), 3: ThriftField(I64, True, 3)},
    LOCATION,
)
OFFSET_INDEX = Grammar(Struct({1: ThriftField([_LOCATION], True)}), 4)

ALL_NULLS, LOWS, HIGHS, NULL_COUNTS = range(1, 5)
COLUMN_INDEX = Grammar(
    Struct(
        {
            1: ThriftField([BOOL], True, ALL_NULLS, EACH),
            2: ThriftField([BINARY], True, LOWS, EACH),
            3: ThriftField([BINARY], True, HIGHS, EACH),
            5: ThriftField([I64], False, NULL_COUNTS, EACH),
        }
    ),
    2,
)
