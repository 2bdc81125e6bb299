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
    if not keys:
        dataset = stages.keep(f"partial_{title}", states)
        whole = FromParts([(Stored(dataset.id), None)])
        return Stream(whole, names, (final,), (dataset,), title=title)
    count = stages.bucket_count(max(stream.origin.bytes, stream.peak_bytes))
    dataset = stages.keep(f"partial_{title}", states, ByHash(KeyColumns.grouping(keys), count))
    stages.tally.add(node.id, "bytes_shuffled", dataset.bytes)
    ranges = stages.ranges(bucket_bytes(dataset))
    parts = FromParts([(Stored(dataset.id, None, Portion(r)), None) for r in ranges], dataset.bytes)
    bucketing = Bucketing(tuple(frozenset([key]) for key in keys), ranges)
    return Stream(parts, names, (final,), (dataset,), bucketing=bucketing, title=title)
