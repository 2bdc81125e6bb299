"""One join run again and again, with a worker killed at a seeded moment of each run."""

import os
import random
from dataclasses import dataclass
from typing import Any

import psutil

import generators
from dxjoin import execution
from dxjoin.errors import DxjoinError
from experiments.design import Trial
from experiments.harness import folder, variants
from experiments.peers.engines import WORKERS
from generators.dataset import input_bytes
from reports.records import FAILED, OK, WRONG


@dataclass
class _Killer:
    """A progress callback that kills its victim once `share` of one stage is done."""

    stage: str
    share: float
    victim: psutil.Process
    fired: bool = False

    def __call__(self, stage: str, done: int, total: int) -> None:
        if not self.fired and stage == self.stage and done >= int(self.share * total):
            self.fired = True
            self.victim.kill()


def survive(dataset: generators.Joins, count: int, trial: Trial) -> dict[str, Any]:
    """For each kill: the plan, the stage, and whether the answer was right."""
    rng, known = random.Random(trial.seed), generators.answer(dataset)
    query = variants.natural_join(trial.tables).options(
        partition_rows=dataset.table_rows["t0"] // 8 + 1
    )
    plans = {
        "auto": query,
        "bloom": query.options(method="bloom"),
        "shuffle on disk": query.options(method="shuffle", memory_limit=input_bytes(dataset) // 2),
    }
    found: dict[str, list[str]] = {"plans": [], "stages": [], "outcomes": []}
    with execution.local_cluster(WORKERS) as client:
        targets = [(name, stage) for name, plan in plans.items() for stage in _stages(plan, trial)]
        rng.shuffle(targets)
        for number in range(count):
            name, stage = targets[number % len(targets)]
            # The cluster's nannies replace each worker that is killed.
            client.wait_for_workers(WORKERS, timeout=60)
            pids = sorted(client.run(os.getpid).values())
            killer = _Killer(stage, rng.random(), psutil.Process(rng.choice(pids)))
            outcome = _outcome(plans[name], killer, known, trial)
            for key, value in zip(found, [name, stage, outcome], strict=True):
                found[key].append(value)
    bad = [outcome for outcome in found["outcomes"] if outcome != OK]
    if not bad:
        return {"status": OK, **found}
    error = f"{len(bad)} of {count} runs: {'; '.join(dict.fromkeys(bad))}"
    return {"status": WRONG if WRONG in bad else FAILED, "error": error, **found}


def _stages(query: Any, trial: Trial) -> list[str]:
    seen: dict[str, None] = {}
    with execution.progress(lambda stage, done, total: seen.setdefault(stage)):
        query.to_parquet(trial.output)
    folder.remove(trial.output)
    return list(seen)


def _outcome(query: Any, killer: _Killer, known: generators.Answer, trial: Trial) -> str:
    try:
        with execution.progress(killer):
            query.to_parquet(trial.output)
        contents = generators.inspect(trial.output)
    except DxjoinError as error:
        return str(error)
    finally:
        folder.remove(trial.output)
    if (contents.rows, contents.checksum) != (known.rows, known.checksum):
        return WRONG
    return OK if killer.fired else "the stage did not run, so no worker was killed"
