"""The stages of a group-by: GBY -> RS -> GBY."""

from dataclasses import replace

from dxjoin.exchange.chunks import Portion
from dxjoin.exchange.stage import Stored
from dxjoin.execution.stages.sort_stages import Sorter, ordering_of
from dxjoin.execution.stages.stage_runner import StageRunner
from dxjoin.execution.stages.stream import Bucketing, FromParts, Stream
from dxjoin.expr.tree import ids_of
from dxjoin.kernels.aggregate import Aggregation
from dxjoin.kernels.keys import KeyColumns
from dxjoin.operators.buckets import bucket_bytes
from dxjoin.operators.endings import ByHash
from dxjoin.operators.group_by import FinalByHash, FinalBySort, Partial
from dxjoin.operators.steps import Count
from dxjoin.plan.logical import Aggregate
from dxjoin.plan.physical import Operator


def aggregated(
    stream: Stream, node: Operator, logical: Aggregate, stages: StageRunner, sorter: Sorter
) -> Stream:
    options, label = stages.options, node.label
    keys, names = ids_of(logical.keys), ids_of(node.columns)
    aggregation = Aggregation(keys, logical.aggregates)
    final = FinalByHash(aggregation, False, node.inputs[0].columns)
    if stream.bucketing and stream.bucketing.positions(keys) and options.aggregation != "sort":
        stages.tally.add(node.id, "exchange skipped", 1)
        return stream.then(replace(final, from_rows=True), names)
    partial = Partial(
        aggregation,
        options.aggregation,
        options.aggregate_threshold,
        options.aggregate_check_rows,
        node.id,
    )
    states = stream.then(partial, (*keys, *aggregation.state)).then(Count(node.id, rows=False))
    title = f"aggregate_{label}"
    if node.order:
        ordering = ordering_of(node.order)
        ordered = sorter.sorted(states, ordering, label, f"partial_{title}")
        return replace(
            ordered.then(FinalBySort(aggregation), names), ordering=ordering, title=title
        )
    small = not options.buckets and stages.task_count(states) == 1
    if small and len(placed := stages.parts(states, states.names)) == 1:
        # The only task has every group whole, so there is nothing to exchange.
        origin = FromParts(placed, states.origin.bytes)
        return replace(states, origin=origin, bucketing=None, title=title).then(final, names)
    if not keys:
        dataset = stages.keep(f"partial_{title}", states)
        whole = FromParts([(Stored(dataset.id), None)])
        return Stream(whole, names, (final,), (dataset,), title=title)
    count = stages.bucket_count(max(stream.origin.bytes, stream.peak_bytes))
    dataset = stages.keep(f"partial_{title}", states, ByHash(KeyColumns.grouping(keys), count))
    stages.tally.add(node.id, "bytes_shuffled", dataset.bytes)
    ranges = stages.ranges(bucket_bytes(dataset))
    listed = any(call.function == "list" for _, call in logical.aggregates)
    portions = (Portion(buckets, in_order=listed) for buckets in ranges)
    parts = FromParts([(Stored(dataset.id, None, own), None) for own in portions], dataset.bytes)
    bucketing = Bucketing(tuple(frozenset([key]) for key in keys), ranges)
    return Stream(parts, names, (final,), (dataset,), bucketing=bucketing, title=title)
