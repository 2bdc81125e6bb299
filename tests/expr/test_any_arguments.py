"""Every function, on awkward values of every type, gives its declared type or a DxjoinError.

DXJOIN_CALLS=200 tries more calls of each.
"""

import os
import random
from decimal import Decimal

import polars as pl
import pyarrow as pa

from dxjoin import expr, types
from dxjoin.errors import DxjoinError, EvaluationError
from dxjoin.expr.tree import Column
from dxjoin.kernels.aggregate import Aggregation
from dxjoin.kernels.rows import Rows
from dxjoin.sql import functions

NAN, INF = float("nan"), float("inf")
ARRAYS = [
    pa.nulls(4),
    pa.array([True, False, None, True]),
    pa.array([-128, 127, 0, None], pa.int8()),
    pa.array([-(2**63), 2**63 - 1, 1, None]),
    pa.array([3, -1, 0, None], pa.int32()),
    pa.array([2**64 - 1, 0, 2, None], pa.uint64()),
    pa.array([NAN, -INF, 1e300, None]),
    pa.array([1.5, -0.0, 3e38, None], pa.float32()),
    pa.array([Decimal(10**38 - 1), Decimal(-1), 0, None], pa.decimal128(38, 0)),
    pa.array([Decimal("-9.99"), Decimal("0.5"), 0, None], pa.decimal128(3, 2)),
    pa.array([Decimal(10**50), 1, 0, None], pa.decimal256(60, 0)),
    pa.array(["", "é(%\\", "2020-01-02", None]),
    pa.array(["b", "a", "b", None]).dictionary_encode(),
    pa.array(["b", "a", "b", None]).cast(types.Ordered(pa.array(["b", "a"]))),
    pa.array([b"\xff", b"", b"a" * 16, None]),
    pa.array([b"\xff" * 16, bytes(16), bytes(16), None], pa.uuid()),
    pa.array([2**31 - 1, -800_000, 3_000_000, None], pa.date32()),
    pa.array([1 - 2**63, -1, 2**60, None], pa.timestamp("us")),
    pa.array([2**63 - 2, -(2**63) + 2, 0, None], pa.timestamp("ns", "Asia/Tokyo")),
    pa.array([0, 86_399, 1, None], pa.time32("s")),
    pa.array([2**63 - 1, -1, 0, None], pa.duration("us")),
    pa.array([[1, None], [], [2], None]),
    pa.array([{"a": "x", "b": None}, {"a": None, "b": None}, {"a": "", "b": None}, None]),
    pa.array([[("a", 1)], [], [("b", None)], None], pa.map_(pa.string(), pa.int8())),
]
COLUMNS = [Column(f"c{n}", array.type, str(array.type)) for n, array in enumerate(ARRAYS)]
FRAME = pl.DataFrame(
    {c.id: types.to_series(a, a.type) for c, a in zip(COLUMNS, ARRAYS, strict=True)}
)
CONSTANTS = [None, 0, -1, 2, 2**40, 0.5, "", "a", "day", "%Y", "UTC"]
OPERANDS = [*COLUMNS, *map(expr.literal, CONSTANTS)]
OPERATORS = ["eq", "lt", "not_distinct", "in", "add", "sub", "mul", "div", "idiv", "neg", "like"]
OPERATORS += ["append", "case", "and", "not", "shift_left", "shift_right", "bitwise_or"]
CALLS = int(os.environ.get("DXJOIN_CALLS", "3"))


def check(make, name, *args):
    """Whether the call could be built. Only a call that `can_fail` may refuse a value."""
    try:
        value = make(name, *args)
    except DxjoinError:
        return False
    try:
        result = expr.evaluate({"x": value}, FRAME)["x"]
    except EvaluationError as error:
        assert expr.can_fail(value), error
    else:
        assert (result.dtype, len(result)) == (types.storage(value.type), 4), expr.show(value)
    return True


def test_functions():
    rng, built = random.Random(0), 0
    for name in [*OPERATORS, *functions.scalar_names()]:
        make = expr.call if name in OPERATORS else lambda f, *args: functions.scalar_call(f, args)
        counts = {"neg": [1], "not": [1], "case": [3]}.get(name, [2])
        done = 0
        for _ in range(30 * CALLS):
            count = rng.choice(counts if name in OPERATORS else [1, 1, 2, 2, 3])
            if done < CALLS:
                done += check(make, name, *rng.choices(OPERANDS, k=count))
        built += done
    assert built > 100 * CALLS


def test_casts():
    rng = random.Random(0)
    pairs = [(source, target.type) for source in COLUMNS for target in COLUMNS]
    for source, target in rng.sample(pairs, min(100 * CALLS, len(pairs))):
        if not types.is_ordered(target):
            for or_null in (False, True):
                check(lambda *args, quiet=or_null: expr.cast(*args, or_null=quiet), source, target)


def test_aggregates_and_keys():
    for key, column in zip(COLUMNS, COLUMNS[::-1], strict=True):
        for function in ("count", "min", "max", "any", "list", "sum"):
            try:
                call = expr.aggregate(function, column)
                if call.arg != column:
                    continue
                aggregation = Aggregation((key.id,), ((Column("x", call.type, "x"), call),))
                state = aggregation.partial(Rows.of(FRAME))
                merged = aggregation.merge(pl.concat([state, aggregation.unaggregated(FRAME)]))
            except DxjoinError:
                assert function == "sum"
            else:
                assert merged["x"].dtype == types.storage(call.type), (function, column)
                assert merged.height == FRAME[key.id].n_unique()
