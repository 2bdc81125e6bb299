"""Fitting the cost constants: time joins of known shapes under each method, and solve for them."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from dxjoin.cost.model import Size, Work
from dxjoin.exchange.runners import current_runner, map_tasks
from dxjoin.execution import constants
from dxjoin.execution.executor import Executor
from dxjoin.execution.outline import Outline
from dxjoin.execution.run import running
from dxjoin.expr.tree import Column
from dxjoin.io import open_source
from dxjoin.joins import JoinFacts
from dxjoin.operators.endings import Discard
from dxjoin.options import Options
from dxjoin.plan.logical import Join, Key, Scan
from dxjoin.plan.physical import Region
from dxjoin.planner.methods import BY_NAME

_SHAPES = (
    # Rows of the large side and of the small, payload columns a side, and the share that matches.
    (2_000, 1_000, 1, 1.0),
    (1_000_000, 20_000, 1, 1.0),
    (400_000, 20_000, 8, 1.0),
    (1_000_000, 1_000_000, 1, 0.05),
    (1_000_000, 1_000_000, 1, 1.0),
    (300_000, 300_000, 8, 0.05),
    (300_000, 300_000, 8, 1.0),
)
_REPEATS = 2
_PULL_TO_DEFAULTS = 0.05
"""Keeps a constant that these joins cannot tell from another near its default, not at zero."""


@dataclass(frozen=True)
class Trial:
    method: str
    large_rows: int
    small_rows: int
    pairs: int
    work: Work
    seconds: float


@dataclass(frozen=True)
class Calibration:
    shape: str
    constants: Work
    trials: tuple[Trial, ...]
    path: Path

    def predicted(self, trial: Trial) -> float:
        return float(np.dot(trial.work, self.constants))

    def __str__(self) -> str:
        lines = [f"Seconds for one unit of work, with {self.shape}:"]
        lines += [f"  {name:<14}{value:10.3g}" for name, value in self.constants._asdict().items()]
        lines.append(f"\n{'method':<10}{'rows':>22}{'pairs':>11}{'predicted':>11}{'measured':>10}")
        for trial in self.trials:
            rows = f"{trial.large_rows:,} x {trial.small_rows:,}"
            lines.append(
                f"{trial.method:<10}{rows:>22}{trial.pairs:>11,}"
                f"{self.predicted(trial):>9.3f} s{trial.seconds:>8.3f} s"
            )
        errors = [abs(self.predicted(trial) / trial.seconds - 1) for trial in self.trials]
        return "\n".join([*lines, f"\nMedian error: {np.median(errors):.0%}"])


def calibrate(options: Options) -> Calibration:
    from scipy.optimize import nnls

    runner = current_runner()
    constants.load(runner, options)  # An unreadable file should fail before the work, not after.
    trials = tuple(_trial(method, *shape, options) for shape in _SHAPES for method in BY_NAME)
    default = np.array(constants.defaults(runner))
    # Solve for multiples of the defaults, and weigh each trial by its relative error.
    shares = np.array([np.array(trial.work) * default / trial.seconds for trial in trials])
    factors, _ = nnls(
        np.vstack([shares, _PULL_TO_DEFAULTS * np.eye(len(default))]),
        np.r_[np.ones(len(trials)), np.full(len(default), _PULL_TO_DEFAULTS)],
    )
    fitted = Work(*(default * np.maximum(factors, 0.1)).tolist())
    return Calibration(runner.shape, fitted, trials, constants.save(runner, options, fitted))


def _trial(
    method: str, large: int, small: int, payload: int, matching: float, options: Options
) -> Trial:
    random = np.random.default_rng(options.seed)
    keys = random.integers(2**62, size=small)
    probes = np.where(
        random.random(large) < matching, random.choice(keys, large), -np.arange(large)
    )
    left, right = _scan(probes, payload, "large"), _scan(keys, payload, "small")
    node = Join(left, right, "inner", keys=(Key(left.columns[0], right.columns[0]),))

    def measure(executor: Executor) -> Trial:
        plan = executor.plan(node)  # On a cluster this also loads the tables, which is not timed.
        assert isinstance(plan, Region)
        start = time.perf_counter()
        stream = executor.stream(plan)
        executor.stages.run(f"calibrate_{method}", stream, Discard(stream.names))
        seconds, pairs = time.perf_counter() - start, executor.stages.tally[plan.id, "rows"]
        width = 8 * (payload + 1)
        facts = JoinFacts(
            "inner", Size(large, width), Size(small, width), pairs, executor.stages.model
        )
        work = BY_NAME[method].work(facts, plan.root.choice.build).plus(Work(stages=1))
        return Trial(method, large, small, pairs, work, seconds)

    forced = Options(method=method, order="naive", broadcast_limit=2**30, seed=options.seed)
    forced = replace(forced, calibration_file=options.calibration_file)
    runs = []
    for _ in range(_REPEATS):
        with running(forced, Outline(sampled=False)) as executor:
            runs.append(measure(executor))
    return min(runs, key=lambda trial: trial.seconds)


def _scan(keys: np.ndarray, payload: int, name: str) -> Scan:
    table = pa.table({f"{name}{number}": keys + number for number in range(payload + 1)})
    fields = tuple((Column.new(column, pa.int64()), column) for column in table.column_names)
    return Scan(open_source(table, run=map_tasks), name, fields)
