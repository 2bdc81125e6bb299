"""The life of a query: rewrite, measure and plan, run the stages, and hand over the rows."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from dxjoin import types
from dxjoin.exchange.runners import current_runner
from dxjoin.exchange.stage import Ending
from dxjoin.exchange.task import QUERY
from dxjoin.execution.executor import Executor
from dxjoin.execution.lazy import Deferred, deferred
from dxjoin.execution.outline import Outline
from dxjoin.execution.stages.stage_runner import StageRunner
from dxjoin.execution.stages.stream import FromParts, Stream
from dxjoin.expr.depth import room_for
from dxjoin.io.source import Sink
from dxjoin.operators.endings import Collect, Discard, Write
from dxjoin.options import Options
from dxjoin.plan.explain import Explainer, Plan
from dxjoin.plan.logical import Node, Project
from dxjoin.planner.rewrites import rewrite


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
    phases: Mapping[str, float]
    """`seconds`, divided among planning, starting (and waiting), and the kinds of work in tasks."""
    predicted_seconds: float
    """What the cost model expected of the joins."""
    predicted_bytes_sent: float
    sent_by_worker: Mapping[str, int] = field(repr=False)
    received_by_worker: Mapping[str, int] = field(repr=False)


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
    seconds = time.perf_counter() - start
    phases = {**run.phases, "writing": run.phases["writing"] + seconds - run.seconds}
    return replace(run, bytes_written=size, seconds=seconds, phases=phases)


def explain(node: Node, options: Options, analyze: bool) -> Plan:
    if analyze:
        return _run(node, options, "analyze", Discard, analyze=True)[1].plan
    rewritten = rewrite(node)
    with running(options, Outline.of(rewritten, explained=True)) as executor:
        return Explainer({}, {}, analyze=False).plan(executor.plan(rewritten))


def lazy(
    node: Node,
    options: Options,
    convert: Callable[[list[pl.DataFrame]], Any],
    meta: Any,
    partitions: int | None = None,
    even: bool = False,
) -> Any:
    """Run every stage but the last, and return that as a Dask DataFrame."""
    return defer(node, options, convert, partitions, even).frame(meta)


def defer(
    node: Node,
    options: Options,
    convert: Callable[[list[pl.DataFrame]], Any],
    partitions: int | None = None,
    even: bool = False,
) -> Deferred:
    """Run every stage but the last, and return that as a Dask graph.

    With `even` the rows are all made now, and the last stage only deals them out.
    """
    rewritten = rewrite(node)
    with running(options, Outline.of(rewritten), lazy=True) as executor:
        plan = executor.plan(rewritten)
        return deferred(
            executor.stages, executor.stream(plan), plan.label, convert, partitions, even
        )


def stream(node: Node, options: Options) -> Generator[pl.DataFrame, None, None]:
    """The result in order, a batch at a time, computing only a few partitions ahead."""
    rewritten = rewrite(node)
    with running(options, Outline.of(rewritten)) as executor:
        stages, last = executor.stages, executor.stream(executor.plan(rewritten))
        # Through datasets, since one partition may multiply into more than memory holds.
        for dataset in stages.waves(last.title or "scan", last):
            held = Stream.of(dataset, last.names)
            for part in stages.parts(held, last.names):
                one = replace(held, origin=FromParts([part]))
                yield from stages.run("collect", one, Collect(last.names))[0]


@contextmanager
def running(
    options: Options, outline: Outline, analyze: bool = False, lazy: bool = False
) -> Iterator[Executor]:
    """An executor, whose tasks are stopped and whose rows are let go of afterwards."""
    runner, failed, executor = current_runner(), True, None
    try:
        with room_for(outline.depth), types.library_errors("run the query"):
            yield (executor := Executor(StageRunner(runner, options, analyze, lazy, outline)))
        failed = False
    finally:
        runner.close(failed)
        if executor:
            # Its parts refer to each other, and so would keep a persisted input on the cluster.
            vars(executor).clear()


def _run(
    node: Node,
    options: Options,
    verb: str,
    ending: Callable[[tuple[str, ...]], Ending],
    analyze: bool = False,
) -> tuple[list[Any], Run]:
    start = time.perf_counter()
    rewritten = rewrite(node)
    with running(options, Outline.of(rewritten, analyze), analyze) as executor:
        stages, root = executor.stages, executor.plan(rewritten)
        last = executor.stream(root)
        values = stages.run(f"{last.title or root.label}_{verb}", last, ending(last.names))
        plan = Explainer(stages.tally, executor.as_run, analyze).plan(root)
        planning = executor.planning_seconds
    joins = [step for step in plan.walk() if step.op == "join"]
    totals = {name: amount for (own, name), amount in stages.tally.items() if own == QUERY}
    seconds = time.perf_counter() - start
    return values, Run(
        rows=stages.tally[root.id, "rows"],
        seconds=seconds,
        planning_seconds=planning,
        plan=plan,
        bytes_read=totals.get("bytes_read", 0),
        bytes_sent=totals.get("bytes_sent", 0),
        bytes_shuffled=totals.get("bytes_shuffled", 0),
        bytes_spilled=totals.get("bytes_spilled", 0),
        bytes_written=0,
        intermediate_rows=sum(join.rows or 0 for join in joins[1:]),
        peak_held_bytes=stages.peak_held_bytes,
        tasks=stages.tasks,
        phases=_phases(stages.phases, planning, seconds),
        predicted_seconds=sum(join.facts.get("estimated_seconds", 0) for join in joins),
        predicted_bytes_sent=sum(join.facts.get("estimated_bytes_sent", 0) for join in joins),
        sent_by_worker=_prefixed(totals, "sent by "),
        received_by_worker=_prefixed(totals, "received by "),
    )


def _phases(busy: Mapping[str, float], planning: float, seconds: float) -> dict[str, float]:
    """Stages that overlap, or that ran for the planner, can add up to more time than there was."""
    room = max(seconds - planning, 0)
    scale = min(room / (sum(busy.values()) or 1), 1)
    work = {name: scale * own for name, own in busy.items()}
    return {"starting": max(room - sum(work.values()), 0), "planning": planning, **work}


def _prefixed(totals: Mapping[str, int], prefix: str) -> dict[str, int]:
    return {name.removeprefix(prefix): n for name, n in totals.items() if name.startswith(prefix)}
