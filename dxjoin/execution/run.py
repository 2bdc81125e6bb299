"""The life of a query: rewrite, measure and plan, run the stages, and hand over the rows."""

import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import polars as pl

from dxjoin.errors import ClusterError
from dxjoin.exchange.depth import room_for
from dxjoin.exchange.runners import current_runner
from dxjoin.exchange.stage import Ending
from dxjoin.exchange.task import QUERY
from dxjoin.exchange.transport import Lost
from dxjoin.execution.executor import Executor
from dxjoin.execution.lazy import as_dask_frame
from dxjoin.execution.outline import Outline
from dxjoin.execution.stages.stage_runner import StageRunner
from dxjoin.execution.stages.stream import Stream
from dxjoin.io.source import Sink
from dxjoin.operators.endings import Collect, Discard, Write
from dxjoin.options import Options
from dxjoin.plan.explain import Explainer, Plan
from dxjoin.plan.logical import Node, Project
from dxjoin.planner.rewrites import rewrite

T = TypeVar("T")

_ATTEMPTS = 8
_KEPT_LOSING = (
    "Workers were lost while they held this query's rows. Check their logs: if they ran out of "
    "memory, set a lower memory_limit."
)


@dataclass(frozen=True)
class Run:
    """What a finished query did."""

    rows: int
    seconds: float
    planning_seconds: float
    """Sampling and planning, which `seconds` includes."""
    plan: Plan = field(repr=False)
    bytes_read: int
    bytes_sent: int
    """Between workers."""
    bytes_shuffled: int
    """Split into buckets, whether or not they then left their worker."""
    bytes_spilled: int
    bytes_written: int
    intermediate_rows: int
    """Made by every join but the last."""
    peak_held_bytes: int
    """The most that was kept between stages at one time, in memory and on disk."""
    tasks: int


def collect(node: Node, options: Options) -> tuple[list[pl.DataFrame], Run]:
    parts, run = _run(node, options, "collect", Collect)
    return [frame for part in parts for frame in part], run


def count(node: Node, options: Options) -> int:
    return _run(Project(node, ()), options, "count", lambda _: Discard())[1].rows


def write(node: Node, sink: Sink, options: Options) -> Run:
    start = time.perf_counter()
    try:
        writer = sink.begin()
        written, run = _run(node, options, "write", lambda names: Write(names, writer))
        sink.commit(written)
    except BaseException:
        sink.abort()
        raise
    size = sum(part.bytes for part in written)
    return replace(run, bytes_written=size, seconds=time.perf_counter() - start)


def explain(node: Node, options: Options, analyze: bool) -> Plan:
    if analyze:
        return _run(node, options, "analyze", Discard, analyze=True)[1].plan
    rewritten = rewrite(node)

    def describe(executor: Executor) -> Plan:
        return Explainer({}, {}, analyze=False).plan(executor.plan(rewritten))

    return attempted(describe, options, Outline.of(rewritten, explained=True))


def lazy(
    node: Node, options: Options, convert: Callable[[list[pl.DataFrame]], Any], meta: Any
) -> Any:
    """Run every stage but the last, and return that as a Dask DataFrame."""
    rewritten = rewrite(node)

    def prepare(executor: Executor) -> Any:
        plan = executor.plan(rewritten)
        return as_dask_frame(executor.stages, executor.stream(plan), plan.label, convert, meta)

    return attempted(prepare, options, Outline.of(rewritten), lazy=True)


def stream(node: Node, options: Options) -> Generator[pl.DataFrame, None, None]:
    """The result in order, a batch at a time, computing only a few partitions ahead."""
    rewritten = rewrite(node)

    def prepare(executor: Executor) -> tuple[StageRunner, Stream]:
        return executor.stages, executor.stream(executor.plan(rewritten))

    stages, last = attempted(prepare, options, Outline.of(rewritten), keep=True)
    try:
        # Through the store, since one partition may multiply into more than memory holds.
        for dataset in stages.waves(last.title or "scan", last):
            held = Stream.of(dataset, last.names)
            stage = stages.stage(held, Collect(last.names))
            for part in stages.parts(held, last.names):
                yield from stages.submit("collect", stage, [part])[0].value
    except Lost:
        raise ClusterError(_KEPT_LOSING) from None
    finally:
        stages.runner.close(failed=False)


def attempted(
    work: Callable[[Executor], T],
    options: Options,
    outline: Outline,
    analyze: bool = False,
    lazy: bool = False,
    keep: bool = False,
) -> T:
    """Do the work, starting over if a worker is lost with results that are still needed.

    Dask reruns the tasks that were running there. With `lazy` or `keep`, results outlive the call.
    """
    for _ in range(_ATTEMPTS):
        runner = current_runner()
        try:
            with room_for(outline.depth):
                stages = StageRunner(runner, options, analyze, lazy, outline)
                result = work(Executor(stages))
        except BaseException as error:
            runner.close(failed=True)
            if isinstance(error, Lost):
                continue
            raise
        if not (lazy or keep):
            runner.close(failed=False)
        return result
    raise ClusterError(_KEPT_LOSING)


def _run(
    node: Node,
    options: Options,
    verb: str,
    ending: Callable[[tuple[str, ...]], Ending],
    analyze: bool = False,
) -> tuple[list[Any], Run]:
    start = time.perf_counter()
    rewritten = rewrite(node)

    def run(executor: Executor) -> tuple[list[Any], Run]:
        stages = executor.stages
        root = executor.plan(rewritten)
        last = executor.stream(root)
        values = stages.run(f"{last.title or root.label}_{verb}", last, ending(last.names))
        tally = stages.tally
        plan = Explainer(tally, executor.as_run, analyze).plan(root)
        joins = [step.rows or 0 for step in plan.walk() if step.op == "join"]
        return values, Run(
            rows=tally[root.id, "rows"],
            seconds=time.perf_counter() - start,
            planning_seconds=executor.planning_seconds,
            plan=plan,
            bytes_read=tally.get((QUERY, "bytes_read"), 0),
            bytes_sent=tally.get((QUERY, "bytes_sent"), 0),
            bytes_shuffled=tally.get((QUERY, "bytes_shuffled"), 0),
            bytes_spilled=tally.get((QUERY, "bytes_spilled"), 0),
            bytes_written=0,
            intermediate_rows=sum(joins[1:]),
            peak_held_bytes=stages.peak_held_bytes,
            tasks=stages.tasks,
        )

    return attempted(run, options, Outline.of(rewritten, analyze), analyze)
