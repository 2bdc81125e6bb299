"""Seeded random schemas, graphs, join kinds, settings and partitionings, against DuckDB."""

import datetime
import random
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from oracle import assert_same_rows, duck

import dxjoin as dx

KEY_FAMILIES = [
    [(int, type) for type in (pa.int8(), pa.int32(), pa.int64(), pa.uint16(), pa.uint64())],
    [(int, pa.int64()), (lambda n: n / 2, pa.float64())],
    [(lambda n: Decimal(n) / 2, pa.decimal128(p, s)) for p, s in ((5, 1), (20, 4))],
    [
        (lambda n: "key " * n, type)
        for type in (pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string()))
    ],
    [
        (lambda n: datetime.date(2024, 1, 1 + n), pa.date32()),
        (lambda n: datetime.datetime(2024, 1, 1 + n), pa.timestamp("ms")),
        (lambda n: datetime.datetime(2024, 1, 1 + n), pa.timestamp("us")),
    ],
]
KINDS = ["inner"] * 7 + ["left", "left", "right", "full", "semi", "anti"]


@dataclass
class Case:
    """One query, built twice: by Python calls, and as SQL for DuckDB."""

    query: dx.Query
    sql: str


def random_table(rng, number, families):
    height = rng.choice([0, 1, 4, 8, 8, 12, 12, 12])

    def column(make, type):
        values = [None if rng.random() < 0.12 else make(rng.randrange(4)) for _ in range(height)]
        return pa.array(values, type)

    return pa.table(
        {
            f"a{number}": column(*rng.choice(families[0])),
            f"b{number}": column(*rng.choice(families[1])),
            f"v{number}": column(int, pa.int64()),
            f"s{number}": column(lambda n: "xyz"[:n], pa.string()),
        }
    )


def scan(rng, table, path):
    if rng.random() < 0.5:
        return dx.scan(table, name=path.name)
    path.mkdir()
    cut = rng.randint(0, len(table))
    for number, part in enumerate((table.slice(0, cut), table.slice(cut))):
        pq.write_table(part, path / f"{number}.parquet", row_group_size=rng.choice([2, 100]))
    return dx.scan(path)


def random_predicate(rng, numbers):
    i, j = rng.choice(numbers), rng.choice(numbers)
    return rng.choice(
        [
            f"v{i} > 0",
            f"v{i} is null",
            f"v{i} in (1, 2, 3)",
            f"s{i} <> 'x'",
            f"v{i} <= v{j}",
            f"v{i} + v{j} < 5",
            f"v{i} + 1 = v{j}",
            f"v{i} is not distinct from v{j}",
            f"coalesce(v{i}, 0) < 3",
            f"(v{i} < 2 and v{j} > 0) or (v{i} = 3 and s{j} <> '')",
            f"(v{i} = v{j} and s{i} = 'x') or (v{i} = v{j} and s{j} <> 'x')",
            f"v{i} > 1 or v{j} is null",
        ]
    )


def random_step(rng, case, numbers):
    """Perhaps an operator between two joins."""
    i, j = rng.choice(numbers), rng.choice(numbers)
    roll = rng.random()
    if roll < 0.25:
        predicate = random_predicate(rng, numbers)
        return Case(case.query.filter(predicate), f"select * from ({case.sql}) where {predicate}")
    if roll < 0.42:
        value = rng.choice(
            [f"v{j}", f"coalesce(v{i}, v{j})", f"v{i} + 1", f"coalesce(v{i}, 1)", "2"]
        )
        sql = f"select * replace ({value} as v{i}) from ({case.sql})"
        return Case(case.query.with_columns(**{f"v{i}": value}), sql)
    if roll < 0.46:
        return Case(case.query.distinct(), f"select distinct * from ({case.sql})")
    if roll < 0.49:
        return Case(dx.concat([case.query] * 2), f"({case.sql}) union all ({case.sql})")
    if roll < 0.53:
        sql = f"select * from ({case.sql}) order by all limit 9"
        return Case(case.query.sort(*case.query.columns).limit(9), sql)
    return case


def random_join(rng, left, right, numbers, new, how):
    shape = rng.choice(["chain", "star", "cycle", "composite", "computed"])
    first, last = numbers[0], numbers[-1]
    pairs = {
        "chain": [(f"b{last}", f"b{new}")],
        "star": [(f"a{first}", f"a{new}")],
        "cycle": [(f"b{last}", f"b{new}"), (f"a{first}", f"a{new}")],
        "composite": [(f"a{last}", f"a{new}"), (f"v{first}", f"v{new}")],
        "computed": [(f"v{rng.choice(numbers)}", f"v{new}")],
    }[shape]
    nulls_equal = rng.random() < 0.2
    condition = random_predicate(rng, [rng.choice(numbers), new]) if rng.random() < 0.3 else None
    query = left.query.join(
        right.query,
        left_on=[pair[0] for pair in pairs],
        right_on=[pair[1] for pair in pairs],
        how=how,
        nulls_equal=nulls_equal,
        condition=condition,
    )
    equal = "is not distinct from" if nulls_equal else "="
    on = " and ".join([*(f"({a} {equal} {b})" for a, b in pairs), f"({condition or 'true'})"])
    return Case(query, f"select * from ({left.sql}) {how} join ({right.sql}) on {on}")


def check_random_query(seed, folder):
    rng = random.Random(seed)
    families = rng.choices(KEY_FAMILIES, k=2)
    tables = {f"t{n}": random_table(rng, n, families) for n in range(rng.randint(2, 5))}
    first, *others = (
        random_step(rng, Case(scan(rng, table, folder / name), f"select * from {name}"), [number])
        for number, (name, table) in enumerate(tables.items())
    )
    case, numbers = first, [0]
    kinds = rng.choices(KINDS, k=len(others))
    for number, (other, how) in enumerate(zip(others, kinds, strict=True), start=1):
        case = random_join(rng, case, other, numbers, number, how)
        numbers += [] if how in ("semi", "anti") else [number]
        case = random_step(rng, case, numbers)

    kept = rng.sample(case.query.columns, rng.randint(1, 4))
    if rng.random() < 0.25:
        group, total = kept[0], f"sum(v{rng.choice(numbers)})"
        query = case.query.group_by(group).agg(n="count(*)", total=total)
        sql = f"select {group}, count(*), {total} from ({case.sql}) group by all"
    else:
        query, sql = case.query.select(*kept), f"select {', '.join(kept)} from ({case.sql})"

    methods = ["auto", "auto", "shuffle"] + ([] if "full" in kinds else ["broadcast", "bloom"])
    options = {
        "method": rng.choice(methods),
        "order": rng.choice(["auto", "auto", "naive", "greedy", "dp"]),
        "reduce": rng.choice([None, True]),
        **rng.choice([{}, {"partition_rows": 3, "buckets": 5}, {"partition_rows": 7}]),
    }
    expected = duck(sql, **tables)
    assert_same_rows(query.options(**options), expected, note=(sql, options))
    if seed % 4 == 0:
        assert query.options(**options).count() == len(expected)


@pytest.mark.parametrize("seed", range(120))
def test_in_this_process(seed, tmp_path, request):
    if seed % 3:
        request.getfixturevalue("large_paths")
    check_random_query(seed, tmp_path)


@pytest.mark.parametrize("seed", range(1000, 1006))
def test_on_worker_processes(seed, tmp_path, client):
    check_random_query(seed, tmp_path)
