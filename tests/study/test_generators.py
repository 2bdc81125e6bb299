import json

import duckdb
import numpy as np
import polars as pl
import pytest

import generators
from dxjoin.errors import InputError, OptionError, OutputError
from generators.__main__ import main
from generators.values import Zipf, salt, shuffled
from reports import published


def joined(dataset, folder) -> pl.DataFrame:
    """The dataset's query, answered by DuckDB."""
    paths = generators.write(dataset, folder, file_rows=700).paths
    tables = " natural join ".join(f"'{path}/*.parquet' {name}" for name, path in paths.items())
    if isinstance(dataset, generators.Groups):
        return duckdb.sql(f"select g, count(*) n, sum(v) total from {tables} group by g").pl()
    return duckdb.sql(f"select * from {tables}").pl()


def table(dataset, name) -> pl.DataFrame:
    return dataset.make(name, np.arange(dataset.table_rows[name]))


def test_the_studys_row_counts_and_sizes():
    cases = [({"tables": 2} | each, kb) for each, kb, _ in published.EXPERIMENT_1]
    cases += [(each, kb) for each, kb, _ in published.EXPERIMENT_2]
    rows = []
    for parameters, published_kb in cases:
        dataset = generators.chain(**parameters)
        rows.append(dataset.result_rows)
        row_bytes = 37 * (parameters["tables"] + 1) + 2 * parameters["tables"]
        assert dataset.result_rows * row_bytes == pytest.approx(
            published.output_bytes(published_kb), rel=0.05
        )
    assert rows[:7] == [56_888, 56_888, 56_888, 56, 5_688_888, 14_222, 127_998]
    assert rows[7:] == [455_104, 14_563_328, 3_071_952]


def test_a_row_is_76_bytes_of_text(tmp_path):
    dataset = generators.chain(2, core_kb=1, coincide=20, duplicate=1)
    written = generators.write(dataset, tmp_path, format="tsv")
    sizes = [path.stat().st_size for path in tmp_path.glob("t*/*.tsv")]
    assert sizes == [14 * 5 * 76] * 2
    assert written.contents.text_bytes == sum(sizes)


DATASETS = {
    "chain": generators.chain(2, core_kb=10, coincide=10),
    "mixed": generators.chain(10, core_kb=1, **published.MIXED),
    "one key": generators.chain(3, keys=1, coincide=100, duplicate=1),
    "integers": generators.chain(3, keys=200, coincide=33.3, duplicate=12, key_type="integer"),
    "zipf": generators.chain(3, keys=300, skew=1.0, seed=3),
    "hot": generators.chain(2, keys=300, hot=0.5, key_type="integer"),
    "dangling": generators.chain(4, keys=20, coincide=[2, 3, 4, 100], fanout=5),
    "star": generators.star(4, keys=100, skew=1.3, fanout=3, key_type="integer"),
    "cycle": generators.cycle(3, keys=100, fanout=2),
    "composite": generators.cycle(2, keys=100, fanout=2),
    "groups": generators.Groups(5000, 100),
    "zipf groups": generators.Groups(5000, 700, skew=1, key_type="string"),
    "steep groups": generators.Groups(5000, 2000, skew=3),
    "one group": generators.Groups(2500, 1, skew=0.5),
    "unique groups": generators.Groups(900, 900, skew=1.2),
}


@pytest.mark.parametrize("name", DATASETS)
def test_the_known_answer_is_duckdbs(name, tmp_path):
    result = joined(DATASETS[name], tmp_path)
    result.write_parquet(tmp_path / "result.parquet")
    found = generators.inspect(str(tmp_path / "result.parquet"))
    assert generators.answer(DATASETS[name]) == generators.Answer(result.height, found.checksum)
    assert found.rows == result.height
    assert found.text_bytes == len(result.write_csv(separator="\t", include_header=False))
    assert found.parquet_bytes == (tmp_path / "result.parquet").stat().st_size


@pytest.mark.parametrize("key_type", ["string", "integer"])
def test_the_checksum_sees_wrong_pairings_and_ignores_order(key_type, tmp_path):
    result = joined(generators.chain(3, keys=50, key_type=key_type), tmp_path).sort(pl.all())
    checksum = generators.summarise(result).checksum
    reordered = result.sample(fraction=1, shuffle=True, seed=1).select(reversed(result.columns))
    assert generators.summarise(reordered).checksum == checksum

    last = result.height - 1
    wrong = [result.slice(1).vstack(result[1]), result.rename({"k0": "k3", "k3": "k0"})]
    for column in result.iter_columns():
        swapped = column.clone().scatter([0, last], [column[last], column[0]])
        wrong += [
            result.with_columns(swapped),
            result.with_columns(column.clone().scatter(0, None)),
        ]
    assert checksum not in [generators.summarise(frame).checksum for frame in wrong]


def test_a_seed_gives_the_same_answer_in_every_release():
    assert generators.answer(generators.chain(2, core_kb=1)).checksum == 0x4A85C77393420600
    assert generators.answer(generators.chain(2, core_kb=1, seed=1)).checksum != 0x4A85C77393420600


def test_rows_are_in_random_order_whatever_the_files(tmp_path):
    dataset = generators.chain(2, keys=1000, coincide=50, duplicate=1)
    one, many = (
        pl.read_parquet(generators.write(dataset, tmp_path / str(n), file_rows=n).paths["t0"])
        for n in (2000, 300)
    )
    assert one.equals(many)
    joining = one["k1"].is_in(table(dataset, "t1")["k1"].implode())
    assert joining.sum() == 1000
    assert 200 < joining[:500].sum() < 300


@pytest.mark.parametrize("total", [1, 2, 3, 64, 65, 1000])
def test_a_shuffle_is_a_permutation(total):
    assert sorted(shuffled(0, total, total, salt(total))) == list(range(total))


@pytest.mark.parametrize("exponent", [0, 0.5, 1, 1.000001, 2, 3])
def test_zipf_runs_follow_the_law(exponent):
    zipf = Zipf(200_000, 1000, exponent)
    sizes = np.bincount(zipf.rank(np.arange(zipf.rows)), minlength=zipf.ranks)
    assert (sizes == np.diff(zipf.first_row(np.arange(zipf.ranks + 1)))).all()
    assert sizes[4] / sizes[9] == pytest.approx(2**exponent, rel=0.05)


def test_a_hot_key_holds_its_share():
    dataset = generators.chain(2, keys=500, coincide=100, hot=0.5)
    assert table(dataset, "t0")["k1"].value_counts()["count"].max() == 500


def test_each_pair_multiplies_and_few_rows_survive():
    dataset = generators.chain(4, rows=2000, coincide=1, duplicate=1, fanout=10)
    frames = [table(dataset, name) for name in dataset.table_rows]
    pairs = [frames[n].join(frames[n + 1], on=f"k{n + 1}").height for n in range(3)]
    assert pairs == [19_820, 9920, 19_820]
    assert dataset.result_rows == 20


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("chain --coincide 0", "coincide 0 is not valid"),
        ("chain --coincide 150", "at most 100"),
        ("chain --coincide nan", "coincide nan"),
        ("chain --coincide 10,20", "each of the 3 tables"),
        ("chain --duplicate 0", "duplicate 0"),
        ("chain --duplicate 1.5", "a whole number"),
        ("chain --core-kb 0", "core size 0 KB"),
        ("chain --core-kb inf", "core size"),
        ("chain --core-kb many", "--core-kb"),
        ("chain --rows 1", "enough for one key"),
        ("chain --tables 1", "2 or more"),
        ("chain --tables 2 --fanout 3", "three tables"),
        ("star --skew -1", "Zipf"),
        ("cycle --hot 2", "from 0 to 1"),
        ("groups --rows 5 --groups 6", "at most the number of rows"),
    ],
)
def test_bad_arguments_get_one_line(flags, message, tmp_path):
    with pytest.raises(OptionError, match=message) as raised:
        main([*flags.split(), str(tmp_path / "tables")])
    assert "\n" not in str(raised.value)
    assert not list(tmp_path.iterdir())


def test_tables_too_large_for_the_disk_are_refused(tmp_path):
    with pytest.raises(OutputError, match="of disk"):
        main(["chain", str(tmp_path / "tables"), "--keys", "1e13"])
    assert not list(tmp_path.iterdir())


def test_the_command_writes_verifies_and_replaces_nothing(tmp_path):
    folder = tmp_path / "tables [1]"
    arguments = ["chain", str(folder), "--tables", "2", "--core-kb", "1", "--duplicate", "2,3"]
    assert main(arguments) == 0
    assert json.loads((folder / "answer.json").read_text())["rows"] == 14 * 6
    with pytest.raises(OutputError, match="already exists"):
        main(arguments)

    left, right = (pl.read_parquet(next((folder / t).iterdir()), glob=False) for t in ("t0", "t1"))
    result = tmp_path / "result.parquet"
    for frame, status in (left.join(right, on="k1"), 0), (left.join(right, on="k1")[1:], 1):
        frame.write_parquet(result)
        assert main(["verify", str(folder), str(result)]) == status


def test_a_result_in_csv_gets_a_verdict_or_a_refusal(tmp_path):
    folder, result = tmp_path / "tables", tmp_path / "result.csv"
    main(["chain", str(folder), "--tables", "2", "--core-kb", "1"])
    joined = pl.read_parquet(folder / "t0").join(pl.read_parquet(folder / "t1"), on="k1")
    for frame, status in (joined, 0), (joined[1:], 1):
        frame.write_csv(result)
        assert main(["verify", str(folder), str(result)]) == status
    joined.write_csv(result, include_header=False)
    for path in (result, tmp_path / "missing"):
        with pytest.raises(InputError):
            main(["verify", str(folder), str(path)])
