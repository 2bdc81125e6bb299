"""Range joins, as-of joins and windows: their inputs, their plain SQL, and DuckDB's other ways.

Keys are skewed, lengths have a long tail, and rows are in no order. The span of time grows with
the rows, so that each row keeps about as many partners at any scale.
"""

import numpy as np
import polars as pl

from experiments.peers.inputs import Frames
from experiments.peers.queries import Spelled

_ZIPF, _PARETO = 1.1, 1.2
_TICKS_PER_ROW = 100
_EPOCH_MICROSECONDS = 1_700_000_000 * 10**6
_FOLD = 2**44
"""Above every time, so that `k * _FOLD + t` sorts by key and then by time."""


def _keys(rng: np.random.Generator, rows: int, count: int) -> np.ndarray:
    """The same keys are popular in every table."""
    weights = np.arange(1, count + 1) ** -_ZIPF
    ranks = rng.choice(count, rows, p=weights / weights.sum())
    return np.random.default_rng(0).permutation(count)[ranks]


def _moments(rng: np.random.Generator, rows: int) -> pl.Series:
    """No two are equal, so that every engine must give the same answer."""
    micros = rng.permutation(rows) * 10**5 + rng.integers(10**5, size=rows)
    return pl.Series(micros + _EPOCH_MICROSECONDS).cast(pl.Datetime("us"))


def intervals(rng: np.random.Generator, rows: int) -> Frames:
    end, few = rows * _TICKS_PER_ROW, max(rows // 5, 2)

    def spans(count: int, typical: float) -> tuple[np.ndarray, np.ndarray]:
        starts = rng.integers(end, size=count)
        lengths = np.minimum(1 + typical * rng.pareto(_PARETO, count), end // 20)
        return starts, starts + lengths.astype(np.int64)

    def keyed(count: int, typical: float) -> pl.DataFrame:
        lo, hi = spans(count, typical)
        return pl.DataFrame(
            {"id": np.arange(count), "k": _keys(rng, count, 1000), "lo": lo, "hi": hi}
        )

    starts, stops = spans(rows, 20)
    values = {"k": _keys(rng, rows, 1000), "t": starts, "v": rng.integers(1000, size=rows)}
    yield "events", pl.DataFrame(values)
    yield "reads", pl.DataFrame({"start": starts, "stop": stops})
    yield "spans", keyed(few, 100)
    yield "prices", keyed(few, 2000)
    yield "periods", keyed(few, 200_000)
    widths = 1 + np.minimum(rng.pareto(_PARETO, 2 * few), 10**4) * 100
    edges = (np.cumsum(widths) * (end / widths.sum())).astype(np.int64)
    blocks = pl.DataFrame({"id": np.arange(few), "lo": edges[::2], "hi": edges[1::2]})
    yield (
        "blocks",
        blocks.filter(pl.col("lo") < pl.col("hi")).sample(fraction=1, shuffle=True, seed=0),
    )


def series(rng: np.random.Generator, rows: int) -> Frames:
    def table(keys: int, time: str, value: str) -> pl.DataFrame:
        values = {time: _moments(rng, rows), value: rng.integers(10**6, size=rows)}
        return pl.DataFrame({"k": rng.permutation(symbols[keys])} | values)

    symbols = {count: _keys(rng, rows, count) for count in (5000, 100_000)}
    trades, quotes = table(5000, "t", "size"), table(5000, "qt", "price")
    yield from {"trades": trades, "quotes": quotes, "readings": table(100_000, "t", "v")}.items()
    yield from {"sorted_trades": trades.sort("t"), "sorted_quotes": quotes.sort("qt")}.items()


def _binned(table: str, width: int, low: str = "lo", high: str = "hi") -> str:
    """Each interval once for each bin that it touches: the usual way to make a range a key."""
    return f"(select *, unnest(range({low} // {width}, {high} // {width} + 1)) bin from {table})"


def _folded(table: str, *times: str) -> str:
    folds = ", ".join(f"k * {_FOLD} + {time} as f{time}" for time in times)
    return f"(select *, {folds} from {table})"


_WITHIN = "t >= lo and t < hi"
_PAIRS = "select t, v, id from"
_OVER = "over (partition by k order by t"
_ASOF = """select a.k, t, size, price
    from {0}trades a asof left join {0}quotes b on a.k = b.k and t >= qt"""

_LOOKUP = Spelled(
    "lookup",
    f"{_PAIRS} events join blocks on {_WITHIN}",
    (
        f"{_PAIRS} events join {_binned('blocks', 512)} on t // 512 = bin and {_WITHIN}",
        f"{_PAIRS} events asof join blocks on t >= lo where t < hi",
    ),
)
_POINT = Spelled(
    "point-in-interval",
    f"{_PAIRS} events join spans on {_WITHIN}",
    (f"{_PAIRS} events join {_binned('spans', 512)} on t // 512 = bin and {_WITHIN}",),
)
_KEYED = Spelled(
    "keyed-interval",
    f"{_PAIRS} events e join prices p on e.k = p.k and {_WITHIN}",
    (
        f"""{_PAIRS} events e join {_binned("prices", 4096)} p
        on e.k = p.k and t // 4096 = bin and {_WITHIN}""",
        f"""{_PAIRS} {_folded("events", "t")} join {_folded("prices", "lo", "hi")}
        on ft >= flo and ft < fhi""",
    ),
)
_OVERLAP = Spelled(
    "overlap",
    "select start, stop, id from reads join spans on start < hi and stop > lo",
    (
        f"""select start, stop, id
        from {_binned("reads", 1024, "start", "stop")} r join {_binned("spans", 1024)} s
        on r.bin = s.bin and start < hi and stop > lo and greatest(start, lo) // 1024 = r.bin""",
    ),
)
_BAND = Spelled(
    "band",
    f"{_PAIRS} events join spans on abs(t - lo) <= 200",
    (
        f"""{_PAIRS} events join {_binned("spans", 512, "(lo - 200)", "(lo + 200)")}
        on t // 512 = bin and abs(t - lo) <= 200""",
        f"{_PAIRS} events join (select id, lo - 200 a, lo + 200 b from spans) on t >= a and t <= b",
    ),
)
_SUM = Spelled(
    "interval-sum",
    f"select id, count(*) n, sum(v) total from periods join events on {_WITHIN} group by id",
    (
        """with running as materialized (
            select t, sum(count(*)) over w n, sum(sum(v)) over w s
            from events group by t window w as (order by t))
        select id, b.n - coalesce(a.n, 0) n, b.s - coalesce(a.s, 0) total
        from periods asof left join running a on lo > a.t asof join running b on hi > b.t
        where b.n > coalesce(a.n, 0)""",
    ),
)


def _summed(name: str, frame: str) -> Spelled:
    return Spelled(name, f"select *, cast(sum(v) {_OVER} {frame}) as bigint) total from readings")


INTERVALS = [_LOOKUP, _POINT, _KEYED, _OVERLAP, _BAND, _SUM]
SERIES = [
    Spelled("asof-by-key", _ASOF.format("")),
    Spelled("asof-sorted", _ASOF.format("sorted_")),
    Spelled("asof-no-key", "select t, size, price from trades asof left join quotes on t >= qt"),
    Spelled(
        "latest",
        f"select * from readings qualify row_number() {_OVER} desc) = 1",
        ("select k, max(t) t, arg_max(v, t) v from readings group by k",),
    ),
    Spelled("top-3", "from readings qualify rank() over (partition by k order by v desc) <= 3"),
    Spelled("lag", f"select *, v - lag(v) {_OVER}) change from readings"),
    _summed("running-sum", "rows unbounded preceding"),
    _summed("moving-sum", "range interval 1 hour preceding"),
]
