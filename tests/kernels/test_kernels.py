"""The kernels, against NumPy and plain Python."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from oracle import assert_matches_duckdb

import dxjoin as dx
from dxjoin.kernels import index, keys
from dxjoin.kernels.filters import Bitmap, BlockedBloom, PyBloom, covering_ranges, merge_ranges
from dxjoin.kernels.gather import gather, true_positions
from dxjoin.kernels.index import WordIndex
from dxjoin.kernels.ordering import Ordering
from dxjoin.kernels.partition import hash_buckets
from dxjoin.kernels.text import Text

EXTREMES = [-(2**63), 2**63 - 1, 0, -1]


@pytest.mark.parametrize("spread", [1, 2**40])
@pytest.mark.parametrize("limit", [1, 7, 10**6])
def test_index_gives_every_pair_once_in_bounded_batches(spread, limit):
    random = np.random.default_rng(1)
    build = random.integers(-20, 20, 90) * spread
    probe = np.r_[random.integers(-40, 40, 60) * spread, EXTREMES]
    index = WordIndex(build)
    batches = list(index.pairs(index.find(probe), limit))
    assert max(len(positions) for positions, _ in batches) <= limit
    found = Counter(pair for a, b in batches for pair in zip(a.tolist(), b.tolist(), strict=True))
    assert found == Counter(map(tuple, np.argwhere(probe[:, None] == build).tolist()))
    assert index.distinct == len(set(build))


def test_words_that_share_half_their_hash_stay_apart():
    words = np.random.default_rng(2).integers(-(2**63), 2**63 - 1, 600_000)
    index = WordIndex(words[:300_000])
    assert (index.find(words) == np.r_[np.arange(300_000), np.full(300_000, -1)]).all()


@pytest.mark.parametrize("how", ["inner", "left", "full", "semi", "anti"])
@pytest.mark.parametrize("colliding", [["a", "a", "c"], ["a", "b", "b", None, "c"]])
def test_a_hash_is_never_trusted_as_equality(monkeypatch, how, colliding):
    def weak(series):
        return np.array([value == "c" for value in series], np.int64)

    monkeypatch.setattr(keys, "_words", weak)
    left = pa.table({"k": ["a", "b", "x", None, "c", "a"]})
    right = pa.table({"j": colliding})
    for method in ("shuffle", "auto"):
        joined = dx.scan(left).join(right, left_on="k", right_on="j", how=how, method=method)
        assert_matches_duckdb(joined, f"from l {how} join r on k = j", l=left, r=right)


@pytest.mark.parametrize("rate", [0.1, 0.01, 0.001])
def test_blocked_filter_meets_its_rate_as_pybloom_does(rate):
    added, absent = np.arange(4000) * 3, np.arange(30_000) * 3 + 1
    for kind in (BlockedBloom(4000, rate), PyBloom(4000, rate)):
        first, second = np.zeros((2, kind.words), np.uint64)
        kind.add(first, added[:1000])
        kind.add(second, added[1000:])
        assert kind.test(first | second, added).all()
        assert kind.test(first | second, absent).mean() < 1.6 * rate


@pytest.mark.parametrize("kind", [BlockedBloom(2, 0.01), PyBloom(2, 0.01), Bitmap(5, 64)])
def test_a_filter_that_was_sized_wrongly_still_drops_no_key(kind):
    added, bits = np.r_[np.arange(200), EXTREMES], np.zeros(kind.words, np.uint64)
    kind.add(bits, added)
    assert kind.test(bits, added).all()


def test_bitmap_is_exact():
    kind, added = Bitmap(-3, 128), np.array([-3, 0, 124])
    bits = np.zeros(kind.words, np.uint64)
    kind.add(bits, added)
    probes = np.r_[np.arange(-200, 200), EXTREMES[:2]]
    assert probes[kind.test(bits, probes)].tolist() == added.tolist()


@pytest.mark.parametrize("scale", [1, 1000, 2**50])
def test_ranges_cover_their_keys_and_leave_gaps(scale):
    parts = [np.array([-500, -499, 7]) * scale, np.array([7, 8, 500]) * scale]
    low, high = merge_ranges([covering_ranges(part) for part in parts]).T
    assert (low[1:] > high[:-1]).all()
    assert all(((low <= key) & (key <= high)).any() for key in np.concatenate(parts))
    assert not ((low <= 250 * scale) & (250 * scale <= high)).any()


def test_consecutive_keys_spread_evenly_over_buckets():
    counts = np.bincount(hash_buckets(np.arange(257_000) * 1024, 257))
    assert counts.min() > 850 and counts.max() < 1150


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("convert", [int, str, float])
def test_each_bound_has_a_bucket_of_its_own(descending, convert):
    ordering = Ordering(("k",), (descending,), (True,))
    bounds = ordering.sort(pl.DataFrame({"k": [convert(2), convert(5)]}))
    buckets = ordering.buckets(pl.DataFrame({"k": [convert(n) for n in (1, 2, 3, 5, 6)]}), bounds)
    assert buckets.tolist() == [0, 1, 2, 3, 4][:: -1 if descending else 1]


def test_polars_hashes_equal_keys_alike():
    floats = pl.Series([0.0, -0.0, float("nan"), -float("nan")]).hash()
    assert floats[0] == floats[1] and floats[2] == floats[3]
    assert pl.Series(["a", None]).hash()[0] == pl.Series(["a"]).hash()[0]


@pytest.mark.parametrize("misled", [False, True])
def test_a_large_index_names_each_group_by_its_first_row(monkeypatch, misled):
    if misled:
        monkeypatch.setattr(index, "_about_distinct", lambda _: 100)
    random = np.random.default_rng(0)
    words = random.choice(np.append(random.integers(-(2**63), 2**63 - 1, 60_000), 0), 200_000)
    distinct, firsts, inverse = np.unique(words, return_index=True, return_inverse=True)
    built = WordIndex(words)
    assert built.distinct == len(distinct)
    assert (built.groups == firsts[inverse]).all()
    assert (built.find(distinct) == firsts).all()
    assert (built.find(np.setdiff1d(distinct + 1, distinct)) == -1).all()


@pytest.mark.parametrize("count", [0, 7, 8, 4099])
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_true_positions(count, share):
    flags = np.random.default_rng(count).random(count) < share
    assert true_positions(flags).tolist() == np.flatnonzero(flags).tolist()


@pytest.mark.parametrize("dtype", [pl.Int32, pl.String, pl.Decimal(9, 2), pl.Datetime("us", "UTC")])
def test_nulls_are_gathered_from_a_slice(dtype):
    series = pl.Series([None if n % 3 == 0 else n for n in range(999)]).cast(dtype)[13:]
    numbers = np.random.default_rng(0).integers(len(series), size=20_000, dtype=np.uint32)
    assert gather(series, numbers).equals(series.gather(numbers), check_dtypes=True)


def test_text_compares_as_python_does():
    words = ["", "a", "a\0", "é", "z" * 12, "z" * 12 + "a", "z" * 16, "z" * 16 + "é", "z" * 20]
    pairs = [(a, b) for a in [*words, None] for b in [*words, None]]
    left, right = (Text(pl.Series(side)) for side in zip(*pairs, strict=True))
    assert left.equal(right).tolist() == [a == b for a, b in pairs]
    for pair in (pair for pair in pairs if None not in pair):
        assert [pair[row] for row in Text(pl.Series(pair)).extremes()] == sorted(pair)


@pytest.mark.parametrize("method", ["shuffle", "broadcast", "bloom"])
@pytest.mark.parametrize("rows", [(1, 3), (3, 1)])
def test_null_does_not_match_the_number_that_stands_for_it(method, rows):
    left, right = pa.table({"k": [None, 1] * rows[0]}), pa.table({"k": [keys._NULL_WORD] * rows[1]})
    assert dx.scan(left).join(right, on="k", nulls_equal=True, method=method).count() == 0


def test_warming_up_reaches_every_kernel():
    root = Path(dx.__file__).parent
    files = [file for file in root.rglob("*.py") if "\n@kernel(" in file.read_text()]
    modules = {".".join(file.relative_to(root.parent).with_suffix("").parts) for file in files}
    program = "import sys, dxjoin.execution; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert modules and modules <= set(loaded)
