"""The command line that every experiment has, and a sweep from start to finish."""

import math
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, NoReturn

from dxjoin.errors import OptionError
from experiments.design import Case, Experiment
from experiments.harness import cluster, folder, variants
from experiments.harness.ledger import Ledger
from experiments.harness.schedule import LEAST_ROUNDS, Rounds, Schedule, Turns
from experiments.harness.stock import disk_needed
from experiments.harness.sweep import Sweep
from generators import checks
from generators.command import Parser, exit_with
from generators.dataset import check_space
from reports import records, words
from reports.records import FAILED, WRONG, Record

_QUICK_REPEATS, _QUICK_PATIENCE = 2, 0.8
_CLOSING_SHARE, _MOST_CLOSING = 0.08, 25
"""The part of a budget, and the most seconds, that are kept for starting Python and reporting."""


def main(experiment: Experiment) -> NoReturn:
    exit_with(lambda: run(experiment))


def run(experiment: Experiment, arguments: Sequence[str] | None = None) -> int:
    """Runs the sweep and writes its report. Returns 1 if a run failed or was wrong, else 0."""
    given = parse(experiment, arguments)
    grid = _distinct(experiment.cases(given))
    if not grid:
        raise OptionError("These flags leave nothing to run. See --help.")
    out: Path = given.out
    kept = folder.finished(out, experiment.name, given.seed) if given.resume else []
    ledger = Ledger(kept)
    ledger.check_settings(grid)
    schedule = _schedule(experiment, given, ledger)
    cases = [case for case in grid if schedule.due([case])]
    needed = disk_needed(cases)
    check_space(given.scratch or str(out), needed)
    if needed:
        _say(f"{words.plural(len(cases), 'case')}, needing up to {words.size(needed)} of disk.")

    with folder.claimed(out), folder.scratch(out, given.scratch) as scratch:
        if not cases:
            return _finish(out)
        with (experiment.cluster or cluster.connect)(given) as client:
            _check_workers(kept, client)
            cluster.check_shared(client, scratch)
            if client:
                _say(f"Dashboard: {client.dashboard_link}")
            variants.warm_up(client, scratch, cases)
            if not kept and (earlier := folder.set_aside(out, experiment.name)):
                _say(f"Moved the earlier results to {earlier}.")
            records.replace(out, kept)
            try:
                with _performance_report(client, out):
                    sweep = Sweep(experiment.name, ledger, out, scratch, given.seed, client, grid)
                    sweep.run(cases, schedule)
            except BaseException:
                records.write_csv(out, records.load(out))
                _say(f"The finished runs are in {out}. Add --resume to continue.")
                raise
            status = _finish(out)
            if given.hold and client:
                _say(f"Holding the dashboard at {client.dashboard_link}. Press Ctrl-C to stop.")
                with suppress(KeyboardInterrupt):
                    threading.Event().wait()
            return status


def parse(experiment: Experiment, arguments: Sequence[str] | None) -> Namespace:
    name = experiment.name
    parser = Parser(prog=f"python -m experiments.{name}", description=experiment.description)
    experiment.flags(parser)
    group = parser.add_argument_group("every experiment")
    add = group.add_argument
    add("--quick", action="store_true", help="a small grid, to see that everything works")
    if experiment.budget:
        either = group.add_mutually_exclusive_group().add_argument
        text = f"to spend, though two rounds are always made; default: {experiment.budget:g}"
        either("--budget", type=float, metavar="SECONDS", help=text)
        either("--repeats", type=int, metavar="N", help="make just N rounds of everything")
    else:
        add("--repeats", type=int, help=f"default: {experiment.repeats}, and fewer for slow runs")
    add("--seed", type=int, default=0, help="of the tables and the sampling; default: 0")
    add("--workers", type=int, help=f"processes to start, or 0; default: {experiment.workers}")
    add("--cluster", metavar="ADDRESS", help="use this Dask scheduler, and start no workers")
    add("--out", type=Path, default=Path("results", name), help=f"default: results/{name}")
    add("--scratch", metavar="DIR", help="a folder or URL that all workers share; default: --out")
    add("--resume", action="store_true", help="keep the runs in --out, and make the missing ones")
    add("--hold", action="store_true", help="keep the dashboard up until Ctrl-C")
    add("--dashboard-port", type=int, default=0, metavar="PORT", help="default: any free port")
    given = parser.parse_args(arguments)
    if given.cluster and given.workers is not None:
        raise OptionError("--cluster has its own workers. Leave out --workers.")
    if given.workers is None:
        given.workers = experiment.workers
    checks.whole("--workers", given.workers, 0)
    checks.whole("--seed", given.seed, 0)
    checks.whole("--repeats", 1 if given.repeats is None else given.repeats)
    check_budget(getattr(given, "budget", None))
    port = given.dashboard_port
    checks.require(0 <= port < 2**16, "--dashboard-port", port, "a port from 0 to 65535")
    return given


def check_budget(seconds: float | None) -> None:
    valid = seconds is None or (checks.is_number(seconds) and seconds >= 0)
    checks.require(valid, "--budget", seconds, "a number of seconds, 0 or more")


def _distinct(cases: Sequence[Case]) -> list[Case]:
    """A value given twice on the command line is run once."""
    return list({records.cell_id(c.sweep, dict(c.parameters), ""): c for c in cases}.values())


def _schedule(experiment: Experiment, given: Namespace, ledger: Ledger) -> Schedule:
    if experiment.budget:
        usual = 0 if given.quick or given.repeats else experiment.budget
        budget = usual if given.budget is None else given.budget
        deadline = time.monotonic() + budget - min(_CLOSING_SHARE * budget, _MOST_CLOSING)
        least = given.repeats or LEAST_ROUNDS
        return Rounds(ledger, least, deadline, experiment.questions, given.seed)
    if given.repeats:
        return Turns(ledger, given.repeats, math.inf)
    if given.quick:
        return Turns(ledger, min(_QUICK_REPEATS, experiment.repeats), _QUICK_PATIENCE)
    return Turns(ledger, experiment.repeats, experiment.patience)


def _check_workers(kept: Sequence[Record], client: Any) -> None:
    workers = len(client.nthreads()) if client else 0
    if kept and (earlier := kept[0].environment.get("workers", workers)) != workers:
        raise OptionError(
            f"The recorded runs had {earlier} workers, and this sweep has {workers}. "
            "Resume with the same number, or choose another --out."
        )


def _performance_report(client: Any, out: Path) -> AbstractContextManager[Any]:
    if client is None:
        return nullcontext()
    from distributed import performance_report

    return performance_report(str(out / records.DASK_REPORT_FILE), mode="inline")


def _finish(out: Path) -> int:
    # Each worker process imports this module too, and has no use for matplotlib.
    from reports.render import render

    report = render(out)
    _say(f"\n{report.text}\n\nReport: {report.path}")
    bad = [record for record in records.load(out) if record.status in (WRONG, FAILED)]
    shown = set()
    for record in bad:
        where = f"{record.variant} at {words.title(record.parameters)}"
        print(f"{record.status}: {where}: {record.error}", file=sys.stderr)
        if record.traceback and record.traceback not in shown:
            shown.add(record.traceback)
            print(record.traceback, file=sys.stderr)
    return 1 if bad else 0


def _say(message: str) -> None:
    print(message, flush=True)
