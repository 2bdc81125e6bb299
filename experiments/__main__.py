"""Repeat the study, answer its three open questions, and write one page with the answers."""

import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from experiments import command, exp1, exp2, network, ordering
from experiments.design import Experiment
from experiments.harness import grid
from generators.command import Parser, exit_with
from reports.published import PARTS

BUDGET = 1800
_KILLED = 2


@dataclass(frozen=True)
class Part:
    """`share` weighs its claim on the time that is left."""

    experiment: Experiment
    share: float
    flags: Sequence[str] = ()
    takes_schedulers: bool = False


_PARTS = {
    "exp1": Part(exp1.EXPERIMENT, 1.4),
    "exp1-sweeps": Part(exp1.EXPERIMENT, 1.2, ["--sweeps", *exp1.FURTHER_SWEEPS]),
    "exp2": Part(exp2.EXPERIMENT, 1, takes_schedulers=True),
    "network": Part(network.EXPERIMENT, 1),
    "ordering": Part(
        ordering.EXPERIMENT, 0.8, ["--sweeps", "study", "shapes", "--reduce", "off"], True
    ),
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = Parser(prog="python -m experiments", description=__doc__)
    add = parser.add_argument
    text = f"for all the parts, though each makes two rounds; default: {BUDGET}"
    add("--budget", type=float, metavar="SECONDS", help=text)
    text = "run only these; the index also covers the others that --out has"
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help=text)
    add("--quick", action="store_true", help="small grids, to see that everything works")
    add("--seed", type=int, default=0, help="of the tables, sampling and rounds; default: 0")
    add("--out", type=Path, default=Path("results"), help="default: results")
    add("--resume", action="store_true", help="keep the runs in --out, and add to them")
    grid.add_schedulers(parser)
    given = parser.parse_args(arguments)
    command.check_budget(given.budget)

    chosen = {name: part for name, part in _PARTS.items() if name in given.parts}
    flags = {
        name: [
            *part.flags,
            *("--seed", str(given.seed), "--out", str(given.out / name)),
            *["--quick"] * given.quick,
            *["--resume"] * given.resume,
            *(
                ["--scheduler", *given.scheduler]
                if given.scheduler and part.takes_schedulers
                else []
            ),
        ]
        for name, part in chosen.items()
    }
    for name, part in chosen.items():  # A mistake should not wait for its part's turn.
        part.experiment.cases(command.parse(part.experiment, flags[name]))

    budget = (0 if given.quick else BUDGET) if given.budget is None else given.budget
    deadline, shares = time.monotonic() + budget, sum(part.share for part in chosen.values())
    worst = 0
    for name, part in chosen.items():
        seconds = max(0, deadline - time.monotonic()) * part.share / shares
        shares -= part.share
        print(f"\n== {name} ==", flush=True)
        worst = max(worst, _run(part.experiment, [*flags[name], "--budget", f"{seconds:.0f}"]))

    from reports.render import render_index

    report = render_index(given.out)
    print(f"\n== The answers ==\n\n{report.text}\n\nIndex: {report.path}")
    return worst


def _run(experiment: Experiment, flags: Sequence[str]) -> int:
    """In a process of its own, so that no part inherits another's memory or network."""
    process = subprocess.Popen(
        [sys.executable, "-m", f"experiments.{experiment.name}", *flags], start_new_session=True
    )
    try:
        status = process.wait()
    except BaseException:
        process.terminate()  # It cleans up, as it does after Ctrl-C.
        process.wait()
        raise
    return status if status >= 0 else _KILLED


if __name__ == "__main__":
    exit_with(main)
