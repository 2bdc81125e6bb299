import datetime as dt
import itertools
import uuid
from decimal import Decimal
from fractions import Fraction

import polars as pl
import pyarrow as pa
import pytest

from dxjoin import types

MOMENT = dt.datetime(2024, 2, 29, 12, 30, 5)
REQUIRED = pa.struct([pa.field("a", pa.int8(), nullable=False), ("b", pa.list_(pa.string()))])
ARRAYS = [
    pa.nulls(3),
    pa.array([2**64 - 1, None, 0], pa.uint64()),
    pa.array([1.5, None, -2], pa.float16()),
    pa.array(["a", None, "long enough to leave the view"], pa.string_view()),
    pa.array(["x", None, "y"]).dictionary_encode(),
    pa.array([5, None, 7]).dictionary_encode(),
    pa.array([b"ab", None, b"\0\xff"], pa.binary(2)),
    pa.array([uuid.UUID(int=1).bytes, None, uuid.UUID(int=2).bytes], pa.uuid()),
    pa.array([Decimal("1.25"), None, Decimal("-9.99")], pa.decimal32(3, 2)),
    pa.array([Decimal("1.25"), None, Decimal("-9.99")], pa.decimal256(10, 2)),
    pa.array([Decimal(10**50), None, Decimal(-(10**55))], pa.decimal256(60, 2)),
    pa.array([Decimal("1200"), None, Decimal("-100")], pa.decimal128(4, -2)),
    pa.array([MOMENT.date(), None, dt.date(1, 1, 1)], pa.date64()),
    pa.array([MOMENT, None, MOMENT], pa.timestamp("s", "+05:30")),
    pa.array([MOMENT.time(), None, dt.time()], pa.time32("s")),
    pa.array([1, None, -5], pa.duration("s")),
    pa.array([(1, 2, 3), None, (-1, 0, 9)], pa.month_day_nano_interval()),
    pa.array([[1, None], None, [3, 4]], pa.list_(pa.int8(), 2)),
    pa.array([["a"], None, []], pa.list_view(pa.string())),
    pa.array(
        [[("k", [1])], None, [("k", None), ("j", [])]], pa.map_(pa.string(), pa.list_(pa.int8()))
    ),
    pa.array([{"a": 1, "b": ["x"]}, None, {"a": 2, "b": None}], REQUIRED),
]


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: str(array.type))
def test_values_survive_storage_and_a_gather(array):
    series = types.to_series(pa.chunked_array([array[:1], array[1:]]), array.type)
    assert series.dtype == types.storage(array.type)
    back = types.from_series(series.gather([2, None, 0, 1]), array.type)
    back.validate(full=True)
    assert back.type == array.type
    assert back.to_pylist() == [array[2].as_py(), None, array[0].as_py(), None]
    assert types.from_series(series[2:], array.type).to_pylist() == array[2:].to_pylist()


def test_wide_decimals_sort_as_numbers():
    values = [Decimal(x) for x in (10**50, -1, 256, -(10**50), 0, 1)]
    type = pa.decimal256(60, 0)
    series = types.to_series(pa.array(values, type), type)
    assert types.from_series(series.sort(), type).to_pylist() == sorted(values)


@pytest.mark.parametrize(
    ("a", "b", "union"),
    [
        (pa.null(), pa.int32(), pa.int32()),
        (pa.int8(), pa.uint8(), pa.int16()),
        (pa.int64(), pa.uint64(), pa.decimal128(20, 0)),
        (pa.int32(), pa.float32(), pa.float64()),
        (pa.int64(), pa.float64(), None),
        (pa.decimal128(5, 1), pa.decimal128(5, 3), pa.decimal128(7, 3)),
        (pa.decimal128(38, 0), pa.decimal128(5, 3), None),
        (pa.date32(), pa.timestamp("ms"), pa.timestamp("ms")),
        (pa.timestamp("ms", "Asia/Tokyo"), pa.timestamp("us", "UTC"), pa.timestamp("us", "UTC")),
        (pa.timestamp("ms", "UTC"), pa.timestamp("ms"), None),
        (pa.string(), pa.int8(), None),
        (pa.list_(pa.null()), pa.list_(pa.int8()), pa.large_list(pa.int8())),
    ],
)
def test_union(a, b, union):
    assert types.union_type(a, b) == types.union_type(b, a) == union


def matches(left, right):
    common = types.key_type(left.type, right.type)
    keys = [
        pl.select(types.exact_cast(pl.lit(types.to_series(x, x.type)), x.type, common)).to_series()
        for x in (left, right)
    ]
    pairs = itertools.product(*map(enumerate, keys))
    return {(i, j) for (i, a), (j, b) in pairs if a is not None and a == b}


NUMBERS = [
    pa.array([-1, 0, 3, 2**53, 2**53 + 1, 2**63 - 1, -(2**63)]),
    pa.array([0, 3, 2**53 + 1, 2**63, 2**64 - 1], pa.uint64()),
    pa.array([-1, 3], pa.int8()),
    pa.array([-1.0, -0.0, 2.5, 3.0, 2.0**53, 2.0**63, 2.0**64, 1e300]),
    pa.array([2.5, 3.0, 2.0**53], pa.float32()),
    pa.array(map(Decimal, ["2.5", "3", "-1", 2**53 + 1, 2**64 - 1]), pa.decimal128(30, 1)),
    pa.array(map(Decimal, ["2.5", "2.53125", "3"]), pa.decimal128(38, 30)),
]


@pytest.mark.parametrize(("left", "right"), list(itertools.combinations(NUMBERS, 2)))
def test_numbers_match_exactly(left, right):
    pairs = itertools.product(enumerate(left.to_pylist()), enumerate(right.to_pylist()))
    assert matches(left, right) == {
        (i, j) for (i, a), (j, b) in pairs if Fraction(a) == Fraction(b)
    }


def test_moments_match_exactly():
    day = 86_400 * 10**9
    nanoseconds = pa.array([day, day + 1, -1, -day], pa.timestamp("ns"))
    assert matches(nanoseconds, pa.array([1, -1, 2_000_000], pa.date32())) == {(0, 0), (3, 1)}
    assert matches(nanoseconds, pa.array([86_400, 0, -1, 10**11], pa.timestamp("s"))) == {(0, 0)}


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (pa.string(), pa.int64()),
        (pa.timestamp("us", "UTC"), pa.timestamp("us")),
        (pa.binary(), pa.decimal256(60, 0)),
        (pa.month_day_nano_interval(), pa.decimal256(60, 0)),
        (pa.bool_(), pa.int8()),
    ],
)
def test_types_that_never_meet(a, b):
    assert types.key_type(a, b) is None
    assert not types.same_key(a, b)
