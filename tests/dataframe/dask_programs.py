"""Random Dask programs with merges in them, and a comparison of their answers."""

import datetime
import operator
import random
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

WORDS = ["", "ant", "Bee", "cat é", "dog"]
GRADES = pd.CategoricalDtype(["low", "mid", "high", "unused"], ordered=True)
DAY = datetime.date(2024, 2, 27)
KEYS = ("k", "j", "s", "f", "n", "g", "t")


def table(rng, rows, prefix):
    """Floats are quarters, so that their sums are exact in any order."""

    def numbers(high=6):
        return rng.integers(0, high, rows)

    def holed(values, dtype):
        return pd.Series(values, dtype=dtype).mask(rng.random(rows) < 0.15)

    columns = {
        "k": numbers(9),
        "j": numbers().astype("int32"),
        "s": holed(rng.choice(WORDS, rows), "str"),
        "f": holed(numbers() / 4, "float64"),
        "n": holed(numbers(), "Int64"),
        "g": holed(rng.choice(GRADES.categories[:3], rows), GRADES),
        "t": holed(pd.Timestamp(DAY) + pd.to_timedelta(numbers() * 17, unit="h"), "M8[us]"),
    }
    columns |= {
        f"{prefix}{name}": rng.permutation(x.array if hasattr(x, "array") else x)
        for name, x in columns.items()
        if name in "kj"
    }
    columns |= {
        f"{prefix}{name}": columns[name].iloc[rng.permutation(rows)].array for name in "sfngt"
    }
    columns[f"{prefix}i"] = numbers(50) - 20
    columns[f"{prefix}b"] = numbers(2) > 0
    days = [DAY + datetime.timedelta(int(x)) for x in numbers()]
    columns[f"{prefix}d"] = holed(days, pd.ArrowDtype(pa.date32()))
    cents = [Decimal(int(x) * 7).scaleb(-2) for x in numbers(9)]
    columns[f"{prefix}m"] = holed(cents, pd.ArrowDtype(pa.decimal128(9, 2)))
    return pd.DataFrame(columns)


def tables(folder):
    """Each table as a pandas frame, and as a folder of Parquet files."""
    rng, made = np.random.default_rng(0), {}
    for name, rows in (("a", 60), ("b", 14), ("c", 7)):
        frame = table(rng, rows, name)
        dd.from_pandas(frame, npartitions=3).to_parquet(folder / name, write_index=False)
        made[name] = frame, str(folder / name)
    return made


class Program:
    """`frame` is the result, and `lines` says how it was made."""

    def __init__(self, seed, tables, merge=dd.merge):
        self.random, self.tables, self.merge = random.Random(seed), tables, merge
        self.lines, self.made, self.indexed = [], 0, False
        frame = self.source("a")
        for name in "bc"[: self.random.randint(1, 2)]:
            frame = self.steps(self.merged(frame, name))
        self.frame = self.ended(frame)

    def pick(self, *choices):
        self.lines.append(getattr(choice := self.random.choice(choices), "__name__", repr(choice)))
        return choice

    def column(self, frame, kinds):
        """A column whose dtype is of one of these kinds, or None."""
        names = [name for name, dtype in frame.dtypes.items() if kind_of(dtype) in kinds]
        return frame[self.pick(*names)] if names else None

    def source(self, name):
        data, path = self.tables[name]
        kind = self.pick("files", "files", "memory", "one", "computed")
        if kind == "files":
            frame = dd.read_parquet(path).astype({"g": GRADES}) if self.pick(0, 0, 1) else None
            frame = (
                dd.read_parquet(path).drop(columns=["g", f"{name}g"]) if frame is None else frame
            )
        else:
            frame = dd.from_pandas(data, npartitions=1 if kind == "one" else 3)
        if kind == "computed":
            frame = frame.map_partitions(pd.DataFrame.copy)
        return self.filtered(frame) if self.pick(0, 0, 1) else frame

    def merged(self, left, name):
        right = self.source(name)
        shared = [key for key in KEYS if key in left.columns and key in right.columns]
        on = self.random.sample(shared, self.pick(1, 1, 2))
        how = self.pick("inner", "inner", "left", "left", "right", "outer", "leftsemi")
        right = right[[*on, *(x for x in right.columns if x not in KEYS)]]
        self.lines.append(f"on={on}")
        form = self.pick("on", "on", "on", "indicator", "named", "grouped", "index")
        if form == "grouped":
            right = right.groupby(on)[f"{name}i"].sum().reset_index()
        if form == "named" and how != "leftsemi":
            theirs = [f"{name}{key}" for key in on]
            return self.merge(left, right.drop(columns=on), how, left_on=on, right_on=theirs)
        if form == "index" and on == ["k"] and how in ("inner", "left"):
            merged = self.merge(left, right.set_index("k"), how, left_on="k", right_index=True)
            return merged.reset_index(drop=True)
        indicator = form == "indicator" and how != "leftsemi" and f"{name}side"
        return self.merge(left, right, how, on=on, indicator=indicator)

    def steps(self, frame):
        for _ in range(self.random.randint(0, 3)):
            frame = self.pick(self.filtered, self.assigned, self.assigned, self.other)(frame)
        return frame

    def test(self, frame, depth=1):
        kind = self.pick("number", "number", "text", "time", "missing", "listed", "logic", "own")
        compare = self.pick(*(getattr(operator, x) for x in ("lt", "le", "gt", "ge", "eq", "ne")))
        if kind == "logic" and depth:
            join = self.pick(operator.and_, operator.or_, lambda a, b: a & ~b)
            return join(self.test(frame, 0), self.test(frame, 0))
        if kind == "text":
            text = self.column(frame, ["text"])
            forms = text.str.contains("a.*t"), text.str.startswith("d"), compare(text, "cat é")
            return forms[self.pick(0, 1, 2)]
        if kind == "time":
            return compare(
                self.column(frame, ["time"]), self.pick("2024-02-28 10:00", "2024-02-29")
            )
        if kind == "missing":
            return self.pick(dd.Series.isna, dd.Series.notnull)(frame[self.pick(*frame.columns)])
        if kind == "listed":
            values = self.column(frame, ["int", "text"])
            return values.isin([1, 2, 5] if kind_of(values.dtype) == "int" else ["ant", "dog"])
        if kind == "own":
            values = self.column(frame, ["date", "decimal", "grade"])
            given = {"date": [DAY + datetime.timedelta(2)], "decimal": [0.35, Decimal("0.21"), 0]}
            return compare(values, self.pick(*given.get(kind_of(values.dtype), ["mid"])))
        a, b = (self.column(frame, ["int", "float"]) for _ in range(2))
        return compare(a, [b, 2, 0.5, b.mean()][self.pick(0, 1, 2, 3)])

    def filtered(self, frame):
        return frame[self.test(frame)]

    def assigned(self, frame):
        a, b = (self.column(frame, ["int", "float"]) for _ in range(2))
        text, time = self.column(frame, ["text"]), self.column(frame, ["time"])
        money = self.column(frame, ["decimal"])
        forms = {
            "sum": lambda: a + b * 2,
            "quotient": lambda: (a / b).clip(-4, 4).round(0),
            "floored": lambda: (a - 3) // 2 + (b - 4) % 3,
            "by column": lambda: a // b,
            "filled": lambda: a.fillna(0),
            "cast": lambda: a.fillna(1).astype("int64") - b.astype("float64").abs(),
            "where": lambda: a.where(self.test(frame), 0),
            "mask": lambda: (a * 1.0).mask(self.test(frame)),
            "test": lambda: self.test(frame),
            "text": lambda: text.str[:2].fillna("none") + "!",
            "length": lambda: text.str.len(),
            "mapped": lambda: text.map({"ant": 0.5, "dog": 2.0}, meta=("x", "f8")),
            "part": lambda: getattr(time.dt, self.pick("day", "dayofweek", "hour")),
            "days": lambda: (time - self.column(frame, ["time"])).dt.days,
            "money": lambda: (money * (1 - money)).astype("float64").round(0),
            "python": lambda: a.astype("float64").apply(abs, meta=("x", "f8")),
            "share": lambda: a - a.max(),
        }
        self.made += 1
        return frame.assign(**{f"x{self.made}": forms[self.pick(*forms)]()})

    def other(self, frame):
        label = self.pick(*frame.columns)
        forms = {
            "dropna": lambda: frame.dropna(subset=[label]),
            "query": lambda: frame.query("k > 1 & not (1 < j <= 2) | s == 'dog'"),
            "function": lambda: frame.map_partitions(pd.DataFrame.copy),
            "stacked": lambda: dd.concat([frame, self.filtered(frame)]).reset_index(drop=True),
            "repartitioned": lambda: frame.repartition(npartitions=2),
        }
        return forms[self.pick(*forms)]()

    def ended(self, frame):
        kind = self.pick("rows", "rows", "group", "group", "agg", "scalar", "top", "distinct")
        labels = [x for x, dtype in frame.dtypes.items() if kind_of(dtype) != "other"]
        some = self.random.sample(labels, 4)
        self.lines.append(repr(some))
        if kind == "rows":
            return frame[some] if self.pick(0, 1) else frame
        if kind == "distinct":
            return frame[some[:2]].drop_duplicates()
        if kind == "top":
            return (
                frame[some]
                .sort_values(some, ascending=self.pick(True, False))
                .head(5, compute=False)
            )
        value = self.column(frame.drop(columns=some[:2]), ["int", "float"])
        if kind == "scalar":
            return getattr(value, self.pick("sum", "mean", "min", "max", "count", "nunique"))()
        self.indexed = True
        settings = {"dropna": self.pick(None, False), "sort": self.pick(None, True)}
        groups = frame.groupby(some[: self.pick(1, 2)], **settings)
        if kind == "agg":
            return groups.agg(a=(value.name, "sum"), b=(value.name, "mean"), c=(some[2], "count"))
        function = self.pick("sum", "mean", "min", "max", "count", "size", "nunique", "var")
        return getattr(groups[value.name], function)()


def kind_of(dtype):
    if isinstance(dtype, pd.CategoricalDtype):
        return "grade" if dtype == GRADES else "other"
    if isinstance(dtype, pd.ArrowDtype) and pa.types.is_decimal(dtype.pyarrow_dtype):
        return "decimal"
    if isinstance(dtype, pd.ArrowDtype) and pa.types.is_date(dtype.pyarrow_dtype):
        return "date"
    if isinstance(dtype, pd.StringDtype):
        return "text"
    return {"i": "int", "f": "float", "M": "time", "b": "bool"}.get(dtype.kind, "other")


def assert_same(actual, expected, index=False, ordered=False):
    """The same labels, dtypes and rows. The index and the order count only if asked for."""
    if not isinstance(expected, pd.DataFrame | pd.Series):
        assert (pd.isna(actual) and pd.isna(expected)) or np.isclose(actual, expected, rtol=1e-9)
        return
    assert type(actual) is type(expected)

    def tidy(frame):
        frame = frame.to_frame(frame.name) if frame.ndim == 1 else frame
        frame = frame.reset_index(drop=not index, allow_duplicates=True)
        if ordered:
            return frame
        rows = [repr([_plain(x) for x in row]) for row in frame.itertuples(index=False, name=None)]
        return frame.iloc[np.argsort(rows, kind="stable")].reset_index(drop=True)

    pd.testing.assert_frame_equal(tidy(actual), tidy(expected), check_categorical=False, atol=1e-7)


def _plain(value):
    return round(float(value), 6) + 0.0 if isinstance(value, float | int | np.number) else value
