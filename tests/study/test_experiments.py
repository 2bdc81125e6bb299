"""The experiments' grids, and each experiment from its command line to its report."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from dxjoin.errors import ClusterError, OptionError
from experiments import __main__ as whole
from experiments import aggregation, command, exp1, exp2, namespaces, network, ordering
from reports import chains, method_map, plan_space, records
from reports.cells import Results

FORMAT_1 = Path(__file__).parent / "fixtures" / "records-format-1.jsonl"


def grid(module, *flags):
    return module.EXPERIMENT.cases(command.parse(module.EXPERIMENT, flags))


def run(module, out, flags, *more) -> Results:
    arguments = [*flags.split(), *more, "--out", str(out), "--repeats", "1"]
    assert command.run(module.EXPERIMENT, arguments) == 0
    assert (out / "report.html").is_file()
    assert list(out.glob("*.png"))
    assert not list(out.glob("scratch*"))
    return Results.of(records.load(out))


def test_the_default_grids_hold_the_studys_cases():
    first, second = grid(exp1), grid(exp2)
    rows = {case.dataset.result_rows for case in first if case.sweep == "study"}
    assert rows == {56, 14_222, 56_888, 127_998, 5_688_888}
    large = [c for c in first if c.sweep == "large" and c.parameters["coincide"] == 10][-1]
    assert large.dataset.table_rows == {"t0": 10**7, "t1": 10**7}
    assert [v.name for v in large.variants] == ["shuffle", "broadcast", "bloom", "auto", "dd.merge"]
    assert [case.dataset.result_rows for case in second[:3]] == [455_104, 14_563_328, 3_071_952]
    assert len(second[0].variants) == len(grid(exp2, "--every-method")[1].variants) == 3 * 4 + 1
    assert sum("tree" in variant.settings for variant in second[3].variants) == 14
    further = grid(exp1, "--sweeps", "ratio", "workers")
    assert [case.parameters["workers"] for case in further[-4:]] == [2, 4, 8, 16]
    for case in further:
        larger, smaller = case.dataset.table_rows.values()
        assert larger == case.parameters["ratio"] * smaller


def test_flags_give_every_combination():
    flags = "--tables 5 10 --coincide 10 50 --duplicate 2 --orders greedy dp"
    cases = grid(exp2, *flags.split())
    found = [(case.parameters["tables"], case.parameters["coincide"]) for case in cases]
    assert found == [(5, 10), (5, 50), (10, 10), (10, 50)]
    assert {variant.settings["order"] for variant in cases[0].variants} == {"greedy", "dp"}


@pytest.mark.parametrize(
    ("module", "flags", "message"),
    [
        (exp1, "--coincide 0", "coincide 0"),
        (exp1, "--coincide 50 150", "coincide 150"),
        (exp1, "--duplicate 0", "duplicate 0"),
        (exp1, "--core-kb -1", "core size"),
        (exp1, "--rows 100 --core-kb 1", "Give one"),
        (exp1, "--methods hash", "choose from auto, shuffle"),
        (exp1, "--broadcast-limit much", "positive size"),
        (exp1, "--repeats 0", "--repeats 0"),
        (exp1, "--workers -1", "--workers -1"),
        (exp1, "--budget -1", "--budget -1"),
        (exp1, "--budget 9 --repeats 2", "not allowed with"),
        (exp1, "--ratios 0", "--ratios 0"),
        (exp1, "--worker-counts 1", "--worker-counts 1"),
        (exp2, "--scheduler mine", "module:name"),
        (exp2, "--tables 10 --sweeps trees", "too many trees"),
        (exp1, "--colour", "unrecognized"),
        (exp2, "--tables 1", "tables 1"),
        (exp2, "--tables 3 --duplicate 1,2", "each of the 3 tables"),
        (exp2, "--orders no_such_module:f", "Cannot import"),
        (exp2, "--orders math:sqr", "Did you mean 'sqrt'"),
        (ordering, "--estimates math:pi", "choose from"),
        (ordering, "--written 0 --sweeps written", "nothing to run"),
        (aggregation, "--rows 10 --groups 11", "groups 11"),
        (network, "--mbit 0", "--mbit 0"),
        (network, "--workers 1", "2 or more"),
    ],
)
def test_a_bad_flag_gets_one_line_before_anything_starts(module, flags, message, tmp_path):
    with pytest.raises(OptionError, match=message) as raised:
        command.run(module.EXPERIMENT, [*flags.split(), "--out", str(tmp_path / "out")])
    assert "\n" not in str(raised.value)
    assert not list(tmp_path.iterdir())


def test_exp1_on_a_cluster(cluster, tmp_path):
    flags = "--core-kb 1 200 --methods shuffle broadcast bloom pybloom auto dd.merge"
    more = "--broadcast-limit", "100kB", "--cluster", cluster.scheduler_address
    results = run(exp1, tmp_path, flags, *more)
    outcomes = {(c.parameters["core_kb"], c.variant): c.values("output_rows") for c in results}
    expected = {(kb, v): [n] for kb, n in [(1, 56), (200, 11_376)] for v in results.variants}
    assert outcomes == expected | {(200, "broadcast"): []}
    assert results.one(core_kb=200, variant="broadcast").status == "too large"
    assert "too large" in (tmp_path / "report.html").read_text()
    assert '<script src="http' not in (tmp_path / "dask-report.html").read_text()


def test_exp2_runs_a_users_scheduler(tmp_path, monkeypatch):
    (tmp_path / "backwards.py").write_text("def order(graph, costs):\n    return (0, (1, 2))\n")
    monkeypatch.syspath_prepend(tmp_path)
    flags = "--workers 0 --tables 3 --core-kb 1 --duplicate 1,2,3 --methods shuffle"
    results = run(exp2, tmp_path, flags, "--orders", "naive", "backwards:order")
    assert [cell.values("output_rows") for cell in results] == [[84], [84]]
    made = {cell.settings["order"]: cell.values("intermediate_rows") for cell in results}
    assert made == {"naive": [28], "backwards:order": [84]}
    html = (tmp_path / "report.html").read_text()
    assert "backwards:order makes 84, 3.0\N{MULTIPLICATION SIGN} the fewest" in html


def test_a_failing_scheduler_is_shown_where_it_failed(tmp_path, monkeypatch, capsys):
    (tmp_path / "faulty.py").write_text(
        "def raises(graph, costs):\n    return graph.names[99]\n"
        "def forgets(graph, costs):\n    return (0, 1)\n"
        "def crosses(graph, costs):\n    return ((0, 2), 1)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    flags = "--workers 0 --tables 3 --core-kb 300 --key-type integer --methods shuffle --orders"
    names = [f"faulty:{name}" for name in ("raises", "forgets", "crosses")]
    assert command.run(exp2.EXPERIMENT, [*flags.split(), *names, "--out", str(tmp_path)]) == 1
    for text in capsys.readouterr().err, (tmp_path / "report.html").read_text():
        assert "line 2, in raises\n    return graph.names[99]" in text
        assert "sweep.py" not in text
        assert "faulty:forgets returned (0, 1). The order leaves out" in text
        assert "joins (t0) to (t2), which share no key" in text


@pytest.mark.parametrize("fanout", [0, 3])
def test_the_counted_rows_of_every_tree_are_those_that_it_makes(fanout, tmp_path):
    flags = (
        f"--workers 0 --sweeps trees --tables 4 --core-kb 1 --duplicate 2,1,3,1 --fanout {fanout}"
    )
    results = run(exp2, tmp_path, flags)
    trees = results.where(lambda cell: "tree" in cell.settings)
    counted = chains.intermediate_rows(results.records[0].extra["span_rows"])
    made = {cell.variant: cell.median("intermediate_rows") for cell in trees}
    assert made == dict(zip(map(chains.written, chains.trees(0, 3)), counted, strict=True))
    assert all(chains.written(chains.tree_of(cell.plan)) == cell.variant for cell in trees)
    assert "naive" in plan_space.takers(results)["((t0 t1) t2) t3"]


def test_a_chain_of_ten_has_4862_trees():
    spans = [[2 ** (n + 1) for n in range(10 - first)] for first in range(10)]
    rows = chains.intermediate_rows(spans)
    assert (len(rows), rows.max()) == (4862, sum(2**n for n in range(2, 10)))
    assert rows.min() == 2 * (32 + 8 + 4 + 4)


def test_the_whole_study_shares_its_budget_and_writes_an_index(tmp_path, monkeypatch, capsys):
    budgets = {}

    def pretend(experiment, flags):
        given = command.parse(experiment, flags)
        budgets[given.out.name] = given.budget
        if experiment is exp1.EXPERIMENT:
            given.out.mkdir()
            shutil.copy(FORMAT_1, given.out / "records.jsonl")
        return 0

    monkeypatch.setattr(whole, "_run", pretend)
    flags = ["--out", str(tmp_path), "--budget", "1200", "--parts", "exp1", "exp2"]
    with pytest.raises(OptionError, match="Cannot import"):
        whole.main([*flags, "--scheduler", "no_such_module:f"])
    assert not budgets
    assert whole.main(flags) == 0
    # The second part inherits what the first left unspent.
    assert budgets == pytest.approx({"exp1": 700, "exp2": 1200}, rel=0.05)
    html = (tmp_path / "index.html").read_text()
    assert re.findall(r'href="([^#"]*\.html)"', html) == ["exp1/report.html"]
    assert "Run python -m experiments.network to answer it." in capsys.readouterr().out


def test_aggregation(tmp_path):
    results = run(aggregation, tmp_path, "--workers 0 --rows 2000 --groups 7 2000 --skew 1")
    assert sorted(cell.values("output_rows") for cell in results) == [[7]] * 3 + [[2000]] * 3


def test_the_map_and_the_studys_formulas(tmp_path):
    results = run(exp1, tmp_path, "--workers 0 --ratios 1 4 --rows 400 --coincide 50")
    assert [cell.median("output_rows") for cell in results] == [200] * 8
    sent = method_map.with_formulas(results.where(ratio=4))
    larger, smaller, result = 400 * 20, 100 * 20, 200 * 32
    assert {cell.variant: cell.median("formula_bytes") for cell in sent} == {
        "shuffle": 2 * larger + 2 * smaller,
        "broadcast": larger + smaller + result,
        "bloom": larger + 2 * smaller + result,
    }
    assert (tmp_path / "exp1-map.png").is_file()
    for record in results.records:
        assert sum(record.phases.values()) == pytest.approx(record.seconds)
        assert record.predicted_seconds > 0


def test_ordering(tmp_path):
    flags = "--workers 0 --shapes cycle --tables 3 --core-kb 1 --orders greedy dp --written 2"
    results = run(ordering, tmp_path, flags)
    assert [cell.values("output_rows") for cell in results] == [[14]] * (2 * 3 * 2 + 1 + 2 * 3)


def test_the_network_experiment_without_the_rights(monkeypatch):
    monkeypatch.setattr(namespaces, "obstacle", lambda: "no rights")
    assert {case.parameters["mbit"] for case in grid(network)} == {None}
    with pytest.raises(ClusterError, match="no rights"):
        grid(network, "--mbit", "100")


def test_a_shaped_cluster_is_apart_from_this_machine_and_leaves_nothing():
    if obstacle := namespaces.obstacle():
        pytest.skip(obstacle)

    def output(command: str) -> str:
        return subprocess.run(command.split(), capture_output=True, text=True, check=True).stdout

    home, links = os.readlink("/proc/thread-self/ns/net"), output("ip -brief link")
    with namespaces.shaped_cluster(2) as hosts:
        hosts.shape(250)
        assert "rate 250Mbit" in output(f"tc -n {hosts.hosts[1]} qdisc show")
        places = hosts.client.run(os.readlink, "/proc/self/ns/net")
        folders = hosts.client.run(lambda dask_worker: os.path.dirname(dask_worker.local_directory))
        assert len({home, *places.values()}) == 3
        assert len(set(folders.values())) == 2
    assert os.readlink("/proc/thread-self/ns/net") == home
    assert output("ip -brief link") == links
    assert f"dxjoin-{os.getpid()}-" not in output("ip netns list")
    assert not any(map(os.path.exists, folders.values()))
