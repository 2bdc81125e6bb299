"""Expressions, evaluated on one partition, against DuckDB and against closed forms."""

import itertools
import operator
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from oracle import assert_same_rows, duck

from dxjoin import expr, types
from dxjoin.errors import EvaluationError, QueryError
from dxjoin.expr.tree import Column
from dxjoin.kernels.compute import computed
from dxjoin.kernels.rows import Rows
from dxjoin.plan.logical import Union
from dxjoin.sql.expressions import bind_expression, bind_items
from dxjoin.sql.relation import Relation

NAN, INF = float("nan"), float("inf")


def decimals(text, precision, scale):
    values = [None if word == "-" else Decimal(word) for word in text.split()]
    return pa.array(values, pa.decimal128(precision, scale))


def moments(text, kind):
    return [None if word == "-" else kind.fromisoformat(word) for word in text.split()]


TABLE = pa.table(
    {
        "t": pa.array([7, -7, 0, None, 11, -1], pa.int8()),
        "i": pa.array([2, 3, 0, 5, None, -25], pa.int32()),
        "b": pa.array([7, -7, 2**40, 0, None, 15], pa.int64()),
        "u": pa.array([7, 1, 2**63, 0, None, 3], pa.uint64()),
        "r": pa.array([2.5, -0.5, 0.1, None, 3.0, 1e10], pa.float32()),
        "f": [2.5, -3.5, 0.285, None, 3.0, 1e-5],
        "n": [NAN, -0.0, INF, None, 0.0, -1e20],
        "m": decimals("0.07 -2.50 2.55 - 0.00 12345.65", 15, 2),
        "w": decimals("0.0700 2.5000 -0.0050 1.0000 - 99999999999999999999.9999", 30, 4),
        "s": ["abc", "", " a%b_c ", None, "Größe é", "a.c\nabc"],
        "p": ["a%", "", "_a%", "x", None, "a.c%"],
        "v": ["12", " -7 ", "2.5", None, "1e2", "0.125"],
        "o": [True, False, None, True, False, None],
        "d": moments("2020-01-31 1969-12-31 2000-02-29 - 2021-01-03 1999-12-31", date),
        "ts": moments(
            "2020-01-31T10:11:12.5 1969-12-31T23:59:59.000001 2000-02-29T00:00 "
            "2024-06-01T13:00 - 2000-01-01T00:00:10",
            datetime,
        ),
        "l": [[1, 2, 3], [], None, [None, 5], [7], [3, 1]],
        "st": [{"a": 1, "B": {"c": "x"}}, None, {"a": None, "B": None}] * 2,
        "mp": pa.array(
            [[("k", 1)], None, [("j", 2), ("k", 3)]] * 2, pa.map_(pa.string(), pa.int8())
        ),
        "di": pa.array([2**31 - 1, 1 - 2**31, 0, None, 18_000, -1], pa.date32()),
        "ti": pa.array([2**63 - 1, 1 - 2**63, 0, None, 10**15, 1 - 2**63], pa.timestamp("us")),
    }
)

# Each gives DuckDB's values, type and column name.
NAMED = """
t + 1; t + 1000; t * i; b - i; u + 1; r + 1; r * m; f - b; -i; m + 1; m * m; m * (1 - m); m * b
m + w; w * 0.5; 7 / 2; i / t; f / 10; m / 2; r / 2; b // 2; b % 4; m % 2; f % 2; 2 ^ i
0.07 * 0.07
round(2.5); round(m); round(m, 1); round(f, 2); round(i, -1); floor(m); ceil(i); abs(m); sign(f)
coalesce(m, 1); coalesce(t, 1); ifnull(i, b); nullif(i, 2); if(o, 1, 2.5); i is null; i is not null
not o; i in (2, 3); i not in (2, null); i between 0 and 3; s like 'a%'; s not like '%c'; o and i > 2
s ilike 'A%'; i <> 2; i is distinct from t; UPPER(s); substring(s from 2 for 3); trim(s); s || i
year(d); left(s, 2); case when o then m else 0 end; m::int; try_cast(s as int); true; 3000000000
st.a; st.b.c; st['a']; l[1]; len(l); i & 6; i | t; b >> 2; md5(s)
"""

# Each gives DuckDB's values and type.
TYPED = """
m * (1 - m) * (1 + t); m - i; m * 1.5; i * 1000::bigint; b * b::double; null + 1; 0.50; 1e3; -b // 2
-b % 4; b // nullif(i, 0); m % 0.3; f // 2; n % 2; 7.5 % f; f / 0; 10 / f; n * 0; abs(t); -m; -n
round(f); round(r); round(n, 1); round(f * 100, -1); round(m, -1); round(m, 5); round(w, 2)
round(i, null); trunc(m); trunc(f); trunc(i); ceil(m); ceil(f); floor(f); floor(r); sign(n); sign(m)
sqrt(abs(f)); exp(t); ln(abs(f)); log(abs(b) + 1); log(2, abs(f)); log2(abs(f)); pow(f, 2); pi()
atan2(f, i); cos(f); degrees(f); cbrt(b); isnan(n); isfinite(n); isinf(f); mod(b, 3)
greatest(n, 1); least(n, f); least(n, n); greatest(i, t, null); least(s, 'b'); greatest(d, ts)
n > 1e300; n = n; n = 0; n < f; n in (0, 1, 2, 3, 4, 5, 6, 7); n in ('nan'::double, 5); m < 24
m = 0.07; m > 0.065; i < 2.5; i = 2.0; t < 1000; t <> 1000; u > -1; u = b; u > b; m = w; m < w
m < f
r = 0.1; f = 0.285; r < f; b >= m; w > i; i = '2'; m = '2.55'; d = '2020-01-31'; ts > '2000-02-29'
d < ts; d = ts; d < timestamp '2020-01-31 10:00:00'; ts >= date '2000-02-29'; o = 1; o = 'true'
s < 'b'; s = p; i = null; i is not distinct from null; o is true; o is not false; o or i > 2
o and null; o or null; i and true; i in (t, 3); i in (1, 2.5, 3); t in (7, 1000); null in (1)
s in ('a', 'b', 'c', 'd', 'e', 'f', 'abc', ''); m in (0.07, 2.55, 1, 2, 3, 4, 5, 6); 2 in (i, t)
d in ('2020-01-31', '2000-02-29'); i not between t and 4; case i when 2 then 'a' when 3 then 'b' end
case when i > 2 then i when o then f end; case when null then 1 else 2 end; coalesce(null, s, 'x')
coalesce(d, ts); coalesce(i, '3'); coalesce(d, '2001-01-01'); case when true then i else 0 end
f::int; f::decimal(5, 2); f::varchar; n::varchar; r::double; m::decimal(9, 1); m::double; w::double
m::varchar; m::decimal; i::decimal(4, 1); i::bool; o::int; o::varchar; o::double; v::double; v::int
v::decimal(6, 2); v::decimal(4, 0); d::varchar; ts::varchar; ts::date; d::timestamp
ts::time::text
try_cast(b as int); try_cast(n as bigint); try_cast(w as decimal(5, 2)); try_cast(s as date)
try_cast(n as decimal(9, 2)); 'yes'::boolean; '2020-1-2'::date; '2020-01-02 03:04:05'::date
'2020-01-02T03:04'::timestamp; '2020-01-02 03:04:05.25+02:00'::timestamp; ts::varchar::timestamp
'10:30'::time::varchar; d::varchar::date; 1e-7::varchar; '2020-01-02 03:04:05Z'::timestamp
s like '%'; s like ''; s like '%b%'; s like 'a_c'; s like 'a.c%'; s like '%a%c%'; s like 'abc'
s like '%!%%' escape '!'; s like '%!_c_' escape '!'; s like p; 'abc' like p; s not ilike '%GRÖ%'
s like '%%'; s like null; lower(s); length(s); strlen(s); reverse(p); ltrim(s); rtrim(s, 'c ')
trim(both 'a' from s); trim(leading from s); trim(s, p); substring(s, 2); substring(s, 0, 2)
substring(s, -2, 5); substring(s, 3, -2); substring(s, i); substring(s, t, i); substr('hello', i, 2)
left(s, -1); left(s, i); right(s, 2); right(s, -1); right(s, i); right(s, 0); left('hello', i)
lpad(s, 5, 'xy'); rpad(s, 2, '*'); starts_with(s, 'a'); ends_with(s, p); contains(s, '.')
position('e' in s); strpos(s, p); instr(s, ''); replace(s, 'a', '$1'); replace(s, p, v)
split_part(s, 'b', 1); split_part(s, 'b', -1); split_part(s, 'b', i); split_part(s, '', 2)
concat(s, null, i, d); concat_ws('-', s, i, p); regexp_matches(s, '^a.c'); s || m || f
regexp_replace(s, '(a)', '\\1\\1$', 'g'); regexp_replace(s, '[ac]', '')
regexp_extract(s, 'a(.)', 1)
d + 1; 1 + d; d - i; d - date '2000-01-01'; d + interval 1 month; d - interval '1' year
interval 2 days + d; ts + interval '1 year 2 days 3 hours'; ts - interval 90 minute
d + interval (i) day; d + interval (t) month; d + i * interval 1 month; ts + '1.5 hours'::interval
date_add(d, interval 3 month); date '2020-01-31' + interval (i) month; ts - d > interval 1 hour
epoch(ts - d); extract(year from d); extract(quarter from ts); extract(dow from d); week(d)
extract(doy from d); extract(epoch from ts); epoch(d); hour(d); extract(second from ts); isodow(d)
extract(milliseconds from ts); date_part('month', d); minute(ts); dayofweek(ts); isoyear(d)
date_trunc('month', d); date_trunc('week', ts); date_trunc('quarter', ts); date_trunc('hour', ts)
date_trunc('year', ts); date_diff('day', d, ts); date_diff('month', d, date '2020-03-01')
date_diff('year', ts, d); date_diff('hour', d, ts); datediff('week', d, date '2020-03-03')
strftime(d, '%Y/%m/%d %a %b'); strftime(ts, '%H:%M:%S.%f %-d %%'); dayname(d); monthname(ts)
strptime('31/01/2020', '%d/%m/%Y'); last_day(d); last_day(ts); make_date(2020, abs(t) + 1, 28)
case when i <> 0 then b // i else -1 end; case when i = 0 then 0 when b % i = 1 then 1 else 2 end
case when b < 100 then b::tinyint end; case when i > 99 then 'x'::int else 1 end
d + -interval 1 month; ts + interval (f) second; ts - interval '1.5' second
d + interval '1' day * 2
i = 2 is null; i < 3 is not true; not i = 2; not i is null; 'a' || s = 'aabc'; s || 'x' like '%cx'
-2 ^ 2; 2 ^ 3 ^ 2; 7 // 2 * 2; 1 + 7 % 4 * 2; i + 1 in (3); i is distinct from t + 1; date(ts)
i < 3 is distinct from true; i between 1 and 2 and o; i + 1 is null; 1 + 2 || 'a'
xor(i, t); ~i; ~u; abs(i) << 3; b >> t; bit_count(t); 1 << 4 | 1; u & 3; @i; sha256(s); sha1(s)
hex(s); hex(b); unhex(hex(s)); to_base64(p::blob); from_base64('YQ=='); ascii(s); unicode(s)
chr(65 + abs(t)); s ~ 'a.c'; s similar to 'a.*'; s !~ 'b'; s ^@ 'a'; typeof(m)
octet_length(p::blob)
l[-1]; l[0]; l[i]; l[9]; l[2:3]; l[:2]; l[2:]; l[-2:-1]; l[i:t]; s[2]; s[2:3]; s[-2:]; s[i:t]
len(s)
list_extract(l, 2); array_length(l); list_contains(l, 3); list_contains(l, i); 3 in l; i in [2, 3]
[i, t, 1]; [1, 2][i]; [s, null]; {'x': i, 'y': s}; {'x': i}.x; struct_pack(q := m, i).q; (st).b
struct_extract(st, 'B'); st.B['c'] || 'y'; mp['k']; mp[s]; list_sort(l); l::text[]
string_split(s, 'b'); string_split(s, ''); str_split(p, '%')[1]; array_to_string(l, '-'); l = [7]
[[i], [t, 1]]; [st, st][2].a; [d, ts]; case when o then l else [1] end; coalesce(l, []); l::double[]
time_bucket(interval 15 minute, ts); time_bucket(interval 1 week, d)
time_bucket(interval 5 month, ts)
time_bucket(interval '2 days', ts, timestamp '2001-01-01 03:00'); time_bucket(interval 1 year, d)
time_bucket(interval 1 day, ts, interval 2 hour)
time_bucket(interval 2 month, d, date '2001-02-01')
epoch_ms(ts); epoch_us(d); epoch_ns(ts); epoch_ms(b); make_timestamp(b); century(d); yearweek(d)
make_timestamp(2020, 2, 29, abs(t), 5, 1.25); try_strptime(v, '%d'); (ts - d)::text; (d - ts)::text
epoch(to_timestamp(f)); epoch(to_timestamp(i)); epoch(ts at time zone 'Asia/Kolkata')
to_timestamp(b // 1000) at time zone 'America/New_York'; timezone('europe/paris', to_timestamp(i))
epoch(timestamp '2021-03-14 02:30' at time zone 'America/New_York'); epoch((ts - d) / 2)
epoch(timestamp '2021-11-07 01:30' at time zone 'America/New_York'); epoch(-(ts - d))
epoch(ts at time zone (case when o then 'Asia/Tokyo' when not o then 'UTC' end))
di::text; ti::text; di::timestamp::text; ti::date::text; year(di); epoch(ti); hour(ti); isinf(di)
isfinite(ti); (di + 1)::text; (ti - interval 1 day)::text; (di + interval 1 month)::text; di = ti
date_trunc('month', ti)::text; strftime(di, '%Y'); dayname(di); last_day(di); di < ti; di > d
date_diff('day', di, d); di = 'infinity'; ti > '-infinity'; di < 'infinity'::date
try_cast(ti as time)
time_bucket(interval 1 day, ti)::text; greatest(di, ts)::text; di || ''
'-infinity'::timestamp::text
md5(s)::uuid::text; try_cast(s as uuid)::text; md5(p)::uuid > '80000000-0000-0000-0000-000000000000'
(i, t) = (i, t); (i, t) not in ((2, 7), (5, 1)); (i, t) in ((5, null)); (i, t) <= (i, t)
(i, t) < (3, 0); (i, t) >= (2, 7); (i, t) <> (2, 7); strptime('2020-03', '%Y-%m')
epoch_ms(ts + interval 600 microsecond); string_split(s, ',')
repeat(s, i); translate(s, 'abc', 'x'); strip_accents(s); regexp_extract_all(s, '[a-c]+'); even(f)
round_even(f, 0); tanh(f); gcd(b, i::bigint); lcm(b, 6); bit_length(s); list_concat(l, [1], l)
list_reverse(l); map_keys(mp); map_values(mp); d + to_days(i); ts - to_seconds(f); hour(d - ts)
minute(ts - d); date_sub('month', d, date '2020-02-29'); date_sub('hour', ts, d); second(ts - d)
time_bucket('15 minutes', ts); l || [1]; list_min(l); list_max(l); regexp_split_to_array(s, '[b.]')
d + time '10:30:00.5'; time '01:00:00' + d; make_time(abs(t), 5, 1.25)
coalesce(t, i, s::int); case when s = '12' then s::int end
"""


def cases(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(";")]


class Partition:
    def __init__(self, table):
        columns = tuple(Column.new(field.name, field.type) for field in table.schema)
        self.relation = Relation.of(Union((), columns))
        self.frame = pl.DataFrame({c.id: types.to_series(table[c.name], c.type) for c in columns})
        # Each row is reached twice, through its number, as after a join.
        numbers = np.arange(self.frame.height, dtype=np.uint32)
        self.rows = Rows.of(self.frame).take(np.tile(numbers, 2))

    def bind(self, text):
        return bind_expression(text, self.relation)

    def array(self, text):
        value = self.bind(text)
        series = computed(self.rows, {"x": value}).column("x")
        assert series.dtype == types.storage(value.type)
        assert expr.evaluate({"x": value}, self.frame.clear())["x"].dtype == series.dtype
        return types.from_series(series.head(self.frame.height), value.type)

    def values(self, text):
        return self.array(text).to_pylist()


ROWS = Partition(TABLE)


def one_row(**columns):
    return Partition(pa.table({name: pa.array([v], t) for name, (v, t) in columns.items()}))


@pytest.mark.parametrize("text", cases(NAMED) + cases(TYPED))
def test_values_and_type_are_duckdbs(text, request):
    expected = duck(f"select {text} from data", data=TABLE)
    actual = ROWS.array(text)
    assert_same_rows(pa.table({"x": actual}), expected, ordered=True)
    request.getfixturevalue("large_paths")
    assert_same_rows(pa.table({"x": ROWS.array(text)}), expected, ordered=True)
    assert types.describe(actual.type) == types.describe(expected.schema.types[0])
    if text in cases(NAMED):
        assert [name for name, _ in bind_items(text, ROWS.relation)] == expected.column_names


@pytest.mark.parametrize(
    "text",
    cases("""
    b * b * b; t * t * t; u - 8; -u; u * u; i + 2147483647
    4611686018427387904 + 4611686018427387904
    b // i; b % i; m % 0; m * m * m * m; w * w; abs(-128::tinyint * 1); b::int; n::bigint; s::int
    m::decimal(3, 2); s::date; round(127::tinyint, -1); make_date(2020, 13, i); strptime(s, '%Y')
    (-2147483647 - 1) // -1; case when i = 0 then b // i end; (n * 1e200)::float
    1 << 40; i << 1; chr(-1); s::uuid; st.z; i.a; l['a']; ts at time zone 'Mars'; [s]::int[]
    time_bucket(interval 0 day, d); to_timestamp(n); unhex(s)
    floor('2.5'); make_date(b, 1, 1); make_date(2020, 257, 1); regexp_extract(s, 'a', -1)
    """),
)
def test_a_bad_value_is_an_error_as_in_duckdb(text):
    with pytest.raises(duckdb.Error):
        duck(f"select {text} from data", data=TABLE)
    with pytest.raises((EvaluationError, QueryError)) as caught:
        ROWS.array(text)
    assert "\n" not in str(caught.value)


def test_an_error_names_the_call_and_the_value():
    with pytest.raises(EvaluationError, match=r"b \* b: the result overflows BIGINT"):
        ROWS.array("1 + b * b")
    with pytest.raises(EvaluationError, match=r"CAST\(s AS INTEGER\): 'abc' is not a valid"):
        ROWS.array("s::int + 1")


@pytest.mark.parametrize(
    "type", [pa.int8(), pa.int64(), pa.uint64(), pa.decimal128(38, 0)], ids=str
)
@pytest.mark.parametrize(
    ("sign", "apply"), [("+", operator.add), ("-", operator.sub), ("*", operator.mul)]
)
def test_arithmetic_is_exact_up_to_the_limits_and_fails_beyond(type, sign, apply):
    limits = {"int8": (-128, 127), "int64": (-(2**63), 2**63 - 1), "uint64": (0, 2**64 - 1)}
    low, high = limits.get(str(type), (1 - 10**38, 10**38 - 1))
    pairs = list(itertools.product({low, high, high // 2 + 1, 0, 1, 2, max(low, -1)}, repeat=2))
    good = [pair for pair in pairs if low <= apply(*pair) <= high]
    a, b = (pa.array(side, type) for side in zip(*good, strict=True))
    assert Partition(pa.table({"a": a, "b": b})).values(f"a {sign} b") == [apply(*p) for p in good]
    for x, y in set(pairs) - set(good):
        with pytest.raises(EvaluationError, match="overflows"):
            one_row(a=(x, type), b=(y, type)).values(f"a {sign} b")


NUMBERS = [
    pa.array([-(2**63), -1, 2**53, 2**53 + 1, 2**63 - 1], pa.int64()),
    pa.array([0, 2**53 + 1, 2**63, 2**64 - 1], pa.uint64()),
    pa.array([-1.0, 0.5, 2.0**53, 2.0**63, 2.0**64, 1e300]),
    pa.array([0.5, 2.0**53], pa.float32()),
    decimals(f"-1 {2**53 + 1} {2**63} {10**38 - 1}", 38, 0),
    decimals(f"-1 0.5 {2**53}.0000000001 {2**53 + 1}", 38, 10),
]
MOMENTS = [
    pa.array([-200_000, 0, 1, 200_000], pa.date32()),
    pa.array([-1, 0, 86_400, 200_000 * 86_400], pa.timestamp("s")),
    pa.array([-1, 0, 1, 86_400 * 10**9], pa.timestamp("ns")),
]


def exact_values(array):
    if pa.types.is_date(array.type):
        return [86_400 * days for days in array.cast(pa.int32()).to_pylist()]
    if pa.types.is_timestamp(array.type):
        per_second = 10**9 if array.type.unit == "ns" else 1
        return [Fraction(ticks, per_second) for ticks in array.cast(pa.int64()).to_pylist()]
    return [Fraction(value) for value in array.to_pylist()]


@pytest.mark.parametrize(
    ("a", "b"),
    [*itertools.permutations(NUMBERS, 2), *itertools.permutations(MOMENTS, 2)],
    ids=lambda array: str(array.type),
)
def test_comparisons_are_exact_across_types(a, b):
    left, right = zip(*itertools.product(range(len(a)), range(len(b))), strict=True)
    a, b = a.take(list(left)), b.take(list(right))
    rows = Partition(pa.table({"a": a, "b": b}))
    for sign, compare in (("=", operator.eq), ("<", operator.lt), (">=", operator.ge)):
        assert rows.values(f"a {sign} b") == list(map(compare, exact_values(a), exact_values(b)))


def test_division_by_a_constant_is_correctly_rounded():
    rows = Partition(pa.table({"a": range(1000)}))
    assert rows.values("a / 10") == [a / 10 for a in range(1000)]
    assert rows.values("round(a / 1000, 1)")[300] == 0.3


def test_a_zoned_timestamp_is_read_in_utc():
    noon = datetime(2020, 1, 1, 12, tzinfo=UTC)
    rows = one_row(z=(noon, pa.timestamp("ns", "Asia/Tokyo")), d=(noon.date(), pa.date32()))
    assert rows.values("z = '2020-01-01 14:00:00+02'") == [True]
    assert rows.values("hour(z + interval 1 hour) || ' ' || z") == ["13 2020-01-01 12:00:00+00"]
    with pytest.raises(QueryError, match=r"CAST\("):
        rows.bind("z > d")


def test_a_shift_keeps_nanoseconds():
    rows = one_row(t=(1, pa.timestamp("ns")))
    shifted = rows.array("t + interval '1 month 1 second'").cast(pa.int64())
    assert shifted.to_pylist() == [(31 * 86_400 + 1) * 10**9 + 1]


def test_encoded_columns_compute_as_their_values():
    table = pa.table({"k": pa.array(["x", "y"]).dictionary_encode(), "e": pa.nulls(2)})
    rows = Partition(table)
    assert rows.values("k in ('x', 'z')") == [True, False]
    assert rows.values("coalesce(e, upper(k))") == ["X", "Y"]
    assert rows.values("e + 1 > 0 or e = k or e like 'a' or e") == [None, None]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("i <> 0 and b // i > 0", [True, False, False, False, False, False]),
        ("i = 0 or b // i > 0", [True, False, True, False, False, False]),
        ("o and b % i = 1", [True, False, False, False, False, False]),
        ("null", [False] * 6),
    ],
)
def test_a_mask_has_no_nulls_and_skips_terms_that_are_not_reached(text, expected):
    assert expr.mask(ROWS.bind(text), ROWS.frame).to_list() == expected


def test_the_polars_form_keeps_the_checks():
    guarded = expr.to_polars(ROWS.bind("case when i <> 0 then b // i end"))
    assert ROWS.frame.select(guarded).to_series().to_list() == [3, -2, None, 0, None, 0]
    with pytest.raises(EvaluationError):
        ROWS.frame.select(expr.to_polars(ROWS.bind("b * b")))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("s = i", r"CAST\(s AS INTEGER\)"),
        ("s = 1", r"CAST\(s AS INTEGER\)"),
        ("d = 'soon'", "'soon' with a DATE"),
        ("s + 1", r"Cannot apply \+ to s \(VARCHAR\)"),
        ("upper(i)", "Cannot apply upper"),
        ("uper(s)", "Did you mean 'upper'"),
        ("tss", "Did you mean 'ts'"),
        ("d::int", "Cannot cast d"),
        ("sum(i)", "not allowed here"),
        ("i +", "Syntax error"),
        ("'open", "quote"),
        ("i from t", "not one SQL expression"),
        ("", "empty"),
        ("1" + " + i" * 5000, "too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_gets_one_line(text, message):
    with pytest.raises(QueryError, match=message) as caught:
        ROWS.bind(text)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "possible"),
    [
        ("i + 1 > b", False),
        ("i is not null", False),
        ("not (i is null)", False),
        ("i in (1, 2) or (i > 5 and o)", False),
        ("i is null", True),
        ("i > 1 or o", True),
        ("coalesce(i, 0) = 0", True),
        ("not (i > 1 and o)", True),
        ("i is distinct from 1", True),
        ("concat(i, 'a') = 'a'", True),
    ],
)
def test_which_predicates_reject_nulls(text, possible):
    assert expr.can_be_true_on_nulls(ROWS.bind(text), {ROWS.bind("i")}) == possible


def test_only_what_can_overflow_is_kept_from_moving():
    safe = ["m * 2", "m + m", "1 - m", "i::bigint * 1000", "b % 7", "f * f", "i / t", "i::varchar"]
    risky = ["m * m", "m * 10000", "i + 1", "b * 2", "b % i", "b // -1", "s::int", "1 + s::float"]
    assert [text for text in safe + risky if expr.can_fail(ROWS.bind(text))] == risky


def test_shown_text_binds_to_the_same_values():
    for text in ("(i + 1) * -(b - (t - 2))", "not (o or s like 'it''s%') and d > '2000-01-01'"):
        assert ROWS.values(expr.show(ROWS.bind(text))) == ROWS.values(text)


def test_an_expression_survives_pickling_and_threads():
    value = pickle.loads(pickle.dumps(ROWS.bind("case when i <> 0 then m * (b // i) end")))
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda _: expr.evaluate({"x": value}, ROWS.frame)["x"][0], range(40))
    assert set(results) == {Decimal("0.21")}


def test_evaluation_does_not_import_the_parser():
    code = "import sys, dxjoin.expr, dxjoin.sql.relation; sys.exit('sqlglot' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
