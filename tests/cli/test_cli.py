"""The `dxjoin` command."""

import csv
import io
import os
import pty
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import click
import dask
import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from oracle import assert_same_rows

from dxjoin.cli import main

COMMAND = [sys.executable, "-m", "dxjoin"]
ENDLESS = ["join", "many.parquet", "many.parquet", "--how", "cross"]


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flights = {"flight": [1, 2, 3], "tail": ["a", "b", "x"], "dest": ["LAX", "SFO", "LAX"]}
    pq.write_table(pa.table(flights), "flights.parquet")
    pq.write_table(pa.table({"n": range(200_000)}), "many.parquet")
    (tmp_path / "planes.csv").write_text("tail,seats\na,100\nb,200\n")
    (tmp_path / "airports.csv").write_text("faa;city\nLAX;Los Angeles, CA\nSFO;\x1b[2J\n")


def run(line, *more, input=None):
    return CliRunner().invoke(main, [*line.split(), *more], input=input, catch_exceptions=False)


def lines(result):
    assert result.exit_code == 0, result.output
    header, *rows = result.stdout.splitlines()
    return [header, *sorted(rows)]


def test_a_star_with_keys_and_kinds_per_table():
    result = run(
        "join flights.parquet planes.csv airports.csv --on tail --on dest=faa "
        "--how left --how inner --where dest='LAX'"
    )
    assert lines(result) == [
        "flight,tail,dest,seats,faa,city",
        '1,a,LAX,100,LAX,"Los Angeles, CA"',
        '3,x,LAX,,LAX,"Los Angeles, CA"',
    ]


def test_a_chain_of_headerless_files(tmp_path):
    (tmp_path / "t0").write_text("a\t1\tb\nc\t1\td\n")
    (tmp_path / "t1").write_text("b\t2\te\nb\t2\te\n")
    assert lines(run("join t0 t1 --chain --no-header --distinct"))[1:] == ["a,1,b,2,e"]


def test_sql_from_an_argument_a_file_and_stdin(tmp_path):
    query = "select sum(seats) as seats from f join planes using (tail)"
    (tmp_path / "query.sql").write_text(query)
    command = "sql -t f=flights.parquet -t planes.csv --method bloom"
    for result in (
        run(command, query),
        run(command, "-f", "query.sql"),
        run(f"{command} -f -", input=query),
    ):
        assert lines(result) == ["seats", "300"]


def test_an_empty_result_has_a_header():
    assert lines(run("join planes.csv planes.csv --on tail --how anti")) == ["tail,seats"]


def test_output_files_and_overwrite(tmp_path):
    command = "join flights.parquet planes.csv --on tail --type seats=varchar"
    command += " --select flight,coalesce(seats,',')seats"
    assert "Wrote 2 rows" in run(command, "-o", "out").stderr
    assert_same_rows(pq.read_table("out"), [(1, "100"), (2, "200")])
    assert "--overwrite" in run(command, "-o", "out").stderr
    assert run(command, "-o", "out", "--overwrite", "--limit", "1").exit_code == 0
    assert len(pq.read_table("out")) == 1
    run(command, "-o", "out.tsv", "--where", "flight = 2")
    assert (tmp_path / "out.tsv").read_text() == "flight\tseats\n2\t200\n"
    assert "input" in run(command, "-o", "planes.csv", "--overwrite").stderr


def test_daily_outputs(tmp_path):
    command = "join flights.parquet planes.csv --on tail --select flight,tail -o"
    for flags in ("--append", "--append", "--overwrite-partitions --where flight=1"):
        assert run(f"{command} out --partition-by tail {flags}").exit_code == 0
    assert sorted(pq.read_table("out")["flight"].to_pylist()) == [1, 2, 2]
    for _ in range(2):
        run(f"{command} out.csv --append --output-encoding utf-8-sig --where flight=1")
    assert (tmp_path / "out.csv").read_bytes() == "flight,tail\n1,a\n1,a\n".encode("utf-8-sig")


def test_quote_escape_and_json_lines(tmp_path):
    (tmp_path / "notes.tsv").write_text('tail\tnote\na\t"Big\\\tday\nb\t12" pipe\n')
    (tmp_path / "log.jsonl").write_text('{"tail": "a", "n": 1}\n')
    command = "join notes.tsv log.jsonl --on tail"
    assert "quote" in run(command).stderr
    assert lines(run(command, "--quote", "none", "--escape", "\\"))[1:] == ['a,"""Big\tday",1']


def test_a_version_of_a_delta_table():
    deltalake = pytest.importorskip("deltalake")
    for tail in "ab":
        deltalake.write_deltalake("lake", pa.table({"tail": [tail]}), mode="overwrite")
    command = "join lake/ planes.csv --on tail"
    assert lines(run(command))[1:] == ["b,200"]
    assert lines(run(f"{command} --table-version lake=0"))[1:] == ["a,100"]


def test_diagnose_names_the_keys_with_no_partner():
    result = run("join flights.parquet planes.csv --on tail --diagnose")
    assert result.exit_code == 0
    assert "'x'" in result.stdout


def test_run_passes_the_rest_to_the_script(tmp_path):
    (tmp_path / "job.py").write_text("import sys\nprint(__name__, sys.argv[1:])\nsys.exit(3)")
    result = run("run job.py --workers 9 -h x")
    assert (result.exit_code, result.stdout) == (3, "__main__ ['--workers', '9', '-h', 'x']\n")


@pytest.mark.parametrize("partitions", [{}, {"dxjoin.partition-rows": 500}])
def test_a_pipe_gets_what_a_file_does(tmp_path, both_paths, partitions):
    shuffled = random.Random(0).sample(range(3000), 3000)
    table = {"x": [*shuffled, None], "text": [*(f'{x},"\n' for x in shuffled), None]}
    pq.write_table(pa.table(table), "t.parquet", row_group_size=700)
    query = "select * from t order by x"
    with dask.config.set(partitions):
        piped = run("sql -t t.parquet", query).stdout_bytes
        run("sql -t t.parquet -o out.csv", query)
    assert piped == (tmp_path / "out.csv").read_bytes()
    rows = list(csv.reader(io.StringIO(piped.decode(), newline="")))
    assert rows[1:] == [*([str(x), f'{x},"\n'] for x in range(3000)), ["", ""]]


def test_a_pipe_spells_infinity_and_uuids():
    duckdb.sql(
        "copy (select 'infinity'::date d, '-infinity'::timestamp t, "
        "'7c9e6679-7425-40de-944b-e07fc1f90ae7'::uuid u) to 't.parquet'"
    )
    assert lines(run("sql -t t.parquet", "select * from t"))[1:] == [
        "infinity,-infinity,7c9e6679-7425-40de-944b-e07fc1f90ae7"
    ]


def test_explain_writes_nothing():
    result = run("join flights.parquet planes.csv --on tail --method shuffle --explain -o out")
    assert "shuffle" in result.stdout
    assert not os.path.exists("out")


def test_stats():
    words = [line.split() for line in run("stats flights.parquet").stdout.splitlines()]
    assert ["tuples", "3"] in words
    assert ["dest", "VARCHAR", "2"] in words


def test_calibrate_saves_its_constants(tmp_path, monkeypatch):
    monkeypatch.setattr("dxjoin.execution.calibration._SHAPES", [(2000, 200, 1, 0.5)])
    assert "predicted" in run("calibrate -o costs").stdout
    assert (tmp_path / "costs").read_text()


def test_a_running_cluster(cluster):
    result = run("join flights.parquet planes.csv --on tail --cluster", cluster.scheduler_address)
    assert lines(result)[1:] == ["1,a,LAX,100", "2,b,SFO,200"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("join flights.parquet nothing.csv --on tail", "nothing.csv"),
        ("join flights.parquet planes.csv --on tale", "Did you mean 'tail'"),
        ("join flights.parquet planes.csv --on tail=seats --type seats=bigint", "CAST"),
        ("join flights.parquet planes.csv --on tail --append", "-o"),
        ("join flights.parquet planes.csv --on tail -o out --append --overwrite", "only one"),
        ("join flights.parquet planes.csv --on tail -o out --overwrite-partitions", "partition"),
        ("join flights.parquet planes.csv --on tail --table-version planes=1", "Delta"),
        ("join flights.parquet planes.csv --on tail --table-version plane=1", "no table"),
        ("run nothing.py", "nothing.py"),
        ("join flights.parquet planes.csv", "--on"),
        ("join flights.parquet planes.csv --on tail --on dest", "once"),
        ("join flights.parquet planes.csv --on tail --method fast", "method='fast'"),
        ("join flights.parquet planes.csv --on tail --type zip=text", "zip"),
        ("join airports.csv flights.parquet --on faa=dest --validate 1:1", "LAX"),
        ("sql selct", "SELECT"),
        ("sql", "-f"),
    ],
)
def test_errors_are_messages(command, message):
    result = run(command)
    assert result.exit_code in (1, 2)
    assert message in result.stderr
    assert not result.stdout


def test_help_imports_nothing_heavy():
    timed = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "dxjoin", "join", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in timed.stderr.splitlines()}
    assert "--on" in timed.stdout
    assert not imported & {"dask", "numpy", "pyarrow", "polars", "pandas", "sqlglot"}


def test_a_terminal_gets_a_table_with_no_control_characters():
    reader, terminal = pty.openpty()
    command = [*COMMAND, "join", "flights.parquet", "airports.csv", "--on", "dest=faa"]
    subprocess.run(command, stdout=terminal, check=True)
    os.close(terminal)
    shown = os.read(reader, 10_000).decode()
    os.close(reader)
    assert "Los Angeles, CA" in shown and "3 rows" in shown
    assert "\x1b" not in shown


def test_a_closed_pipe_is_quiet():
    with subprocess.Popen(
        [*COMMAND, "join", "many.parquet", "many.parquet", "--on", "n=n"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            assert process.stdout.readline() == b"n,n_many\n"
            process.stdout.close()
            assert process.wait(timeout=60) == 0
        finally:
            process.kill()
        assert process.stderr.read() == b""


@pytest.mark.parametrize("staged", ["*", "[0-9a-f]" * 32], ids=["planning", "running"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_nothing_behind(number, staged):
    before = set(os.listdir())
    with subprocess.Popen(
        [*COMMAND, *ENDLESS, "-o", "out"],
        stderr=subprocess.PIPE,
        # A shell's background job starts with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            while process.poll() is None and not any(Path().glob(f"*/**/{staged}")):
                time.sleep(0.02)
            process.send_signal(number)
            assert process.wait(timeout=60) == 128 + number
        finally:
            process.kill()
        assert b"Traceback" not in process.stderr.read()
    assert set(os.listdir()) == before


def test_ctrl_c_during_a_finalizer_is_not_lost():
    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    def work():
        Interrupted()
        time.sleep(30)

    program = type(main)(commands=[click.Command("work", callback=work)])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert CliRunner().invoke(program, ["work"]).exit_code == 128 + signal.SIGINT
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_thread_that_a_signal_stranded_does_not_keep_the_program():
    script = """
import sys, threading, dxjoin.__main__ as program
program._EXIT_SECONDS = 0.1
program.main = lambda **_: (threading.Thread(target=threading.Event().wait).start(), sys.exit(143))
program.run()
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 143
