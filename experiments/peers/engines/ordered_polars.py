"""Range joins, as-of joins and windows for Polars, each in every way that may be its fastest."""

from collections.abc import Callable, Iterator
from types import SimpleNamespace as Tables

import polars as pl
from polars import col as c

Ways = Iterator[pl.LazyFrame]
_WITHIN = (c.t >= c.lo, c.t < c.hi)
_FOLD = 2**44


def ways(name: str, scans: dict[str, pl.LazyFrame]) -> list[pl.LazyFrame]:
    return list(_WAYS[name](Tables(**scans)))


def _binned(
    frame: pl.LazyFrame, width: int, low: pl.Expr = c.lo, high: pl.Expr = c.hi
) -> pl.LazyFrame:
    return frame.with_columns(bin=pl.int_ranges(low // width, high // width + 1)).explode("bin")


def _by_bins(events: pl.LazyFrame, spans: pl.LazyFrame, width: int, *keys: str) -> pl.LazyFrame:
    pairs = events.with_columns(bin=c.t // width).join(_binned(spans, width), on=["bin", *keys])
    return pairs.filter(*_WITHIN).select("t", "v", "id")


def _within(events: pl.LazyFrame, spans: pl.LazyFrame) -> Ways:
    yield _by_bins(events.drop("k"), spans, 512)
    yield events.join_where(spans, *_WITHIN).select("t", "v", "id")


def _lookup(t: Tables) -> Ways:
    yield from _within(t.events, t.blocks)
    found = t.events.sort("t").join_asof(t.blocks.sort("lo"), left_on="t", right_on="lo")
    yield found.filter(c.t < c.hi).select("t", "v", "id")


def _keyed(t: Tables) -> Ways:
    yield _by_bins(t.events, t.prices, 4096, "k")
    prices = t.prices.select("id", lo=c.k * _FOLD + c.lo, hi=c.k * _FOLD + c.hi)
    events = t.events.with_columns(f=c.k * _FOLD + c.t)
    yield events.join_where(prices, c.f >= c.lo, c.f < c.hi).select("t", "v", "id")


def _overlap(t: Tables) -> Ways:
    meet = (c.start < c.hi, c.stop > c.lo)
    pairs = _binned(t.reads, 1024, c.start, c.stop).join(_binned(t.spans, 1024), on="bin")
    once = pl.max_horizontal("start", "lo") // 1024 == c.bin
    yield pairs.filter(*meet, once).select("start", "stop", "id")
    yield t.reads.join_where(t.spans, *meet).select("start", "stop", "id")


def _interval_sum(t: Tables) -> Ways:
    running = t.events.sort("t").select("t", n=pl.int_range(1, pl.len() + 1), s=c.v.cum_sum())
    frame = t.periods
    for end in ("lo", "hi"):
        before = running.rename({"n": f"n_{end}", "s": f"s_{end}"})
        frame = frame.sort(end).join_asof(
            before, left_on=end, right_on="t", allow_exact_matches=False
        )
        frame = frame.drop("t")
    totals = frame.select("id", n=c.n_hi - c.n_lo.fill_null(0), total=c.s_hi - c.s_lo.fill_null(0))
    yield totals.filter(c.n > 0)


def _asof(trades: pl.LazyFrame, quotes: pl.LazyFrame, by: list[str]) -> pl.LazyFrame:
    found = trades.join_asof(
        quotes, left_on="t", right_on="qt", by=by or None, check_sortedness=False
    )
    return found.select(*by, "t", "size", "price")


def _asof_by_key(t: Tables) -> Ways:
    yield _asof(t.trades.sort("t"), t.quotes.sort("qt"), ["k"])
    yield _asof(t.trades.sort("k", "t"), t.quotes.sort("k", "qt"), ["k"])


def _latest(t: Tables) -> Ways:
    yield t.readings.group_by("k").agg(c.t.max(), c.v.max_by("t"))
    yield t.readings.filter(c.t == c.t.max().over("k"))


def _top(t: Tables) -> Ways:
    yield t.readings.filter(c.v.rank("min", descending=True).over("k") <= 3)
    floors = t.readings.group_by("k").agg(floor=c.v.top_k(3).min())
    yield t.readings.join(floors, on="k").filter(c.v >= c.floor).drop("floor")


def _in_time_order(name: str, value: pl.Expr) -> Callable[[Tables], Ways]:
    def windows(t: Tables) -> Ways:
        yield t.readings.sort("t").with_columns(value.over("k").alias(name))
        yield t.readings.with_columns(value.over("k", order_by="t").alias(name))
        yield t.readings.sort("k", "t").with_columns(value.over("k").alias(name))

    return windows


_WAYS: dict[str, Callable[[Tables], Ways]] = {
    "lookup": _lookup,
    "point-in-interval": lambda t: _within(t.events, t.spans),
    "keyed-interval": _keyed,
    "overlap": _overlap,
    "band": lambda t: _within(t.events, t.spans.select("id", lo=c.lo - 200, hi=c.lo + 201)),
    "interval-sum": _interval_sum,
    "asof-by-key": _asof_by_key,
    "asof-sorted": lambda t: iter(
        [_asof(t.sorted_trades.set_sorted("t"), t.sorted_quotes.set_sorted("qt"), ["k"])]
    ),
    "asof-no-key": lambda t: iter([_asof(t.trades.sort("t"), t.quotes.sort("qt"), [])]),
    "latest": _latest,
    "top-3": _top,
    "lag": _in_time_order("change", c.v - c.v.shift()),
    "running-sum": _in_time_order("total", c.v.cum_sum()),
    "moving-sum": _in_time_order("total", c.v.rolling_sum_by("t", "1h", closed="both")),
}
