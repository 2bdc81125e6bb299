"""What a step that stays with Dask may rely on, in the order and the partitions of its input."""

from enum import IntEnum

from dxjoin.dataframe import internals
from dxjoin.dataframe.frame import Arrangement, Frame, Numbering
from dxjoin.dataframe.internals import DaskExpr


class Demand(IntEnum):
    ROWS = 0
    """Only which rows there are."""
    ARRANGEMENT = 1
    """Also an order or a partitioning that the program has asked for."""
    ORDER = 2
    """Any order that Dask would have kept."""
    ENDS = 3
    """Also that the first and the last partition have rows."""
    PARTITIONS = 4
    """Just what is in each partition."""


FINAL = "dask.FinalizeCompute"
_BY_POSITION = [
    "expr.Partitions",
    "expr.Sample",
    "expr.Split",
    "expr.Lengths",
    "expr.MemoryUsagePerPartition",
    "expr.SetDivisions",
    "shuffle.SetIndexBlockwise",
    "expr.ResolveOverlappingDivisions",
]
_BY_ORDER = [
    "groupby.First",
    "groupby.Last",
    "groupby.Head",
    "groupby.IdxMin",
    "groupby.Unique",
    "reductions.IdxMin",
    "reductions.IsMonotonicIncreasing",
    "reductions.CustomReduction",
    "str_accessor.Cat",
    "reductions.PivotTable",
    "reductions.DropDuplicates",
    "expr.MapOverlap",
    "groupby.GroupByShift",
    "groupby.GroupByBFill",
]
_BY_ROWS = [
    "groupby.Median",
    "reductions.ApplyConcatApply",
    "shuffle.BaseSetIndexSortValues",
    "shuffle.ShuffleBase",
    "quantile.SeriesQuantile",
    "quantiles.RepartitionQuantiles",
]
_BY_ARRANGEMENT = ("expr.MapPartitions", "groupby.GroupByApply")
_PASSING = [
    "expr.Blockwise",
    "repartition.Repartition",
    "concat.Concat",
    "merge.Merge",
    "io.parquet.ToParquet",
    "dxjoin.Requested",
    "dask.FinalizeCompute",
    "dask._ExprSequence",
]


def of_operands(expr: DaskExpr, own: Demand) -> Demand:
    """What a step that stays with Dask demands, given what is demanded of it."""
    if internals.is_a(expr, *_BY_POSITION) or _is_array(expr):
        return Demand.PARTITIONS
    if internals.kind(expr) == "groupby.GroupbyAggregation":
        ordered = any(function in ("first", "last", "list", list) for _, function, _ in expr.spec)
        return Demand.ORDER if ordered else Demand.ROWS
    if internals.is_a(expr, "merge_asof.MergeAsof"):
        return Demand.PARTITIONS
    if internals.is_a(expr, *_BY_ORDER) and not internals.is_a(expr, "groupby.Median"):
        return max(own, Demand.ORDER)
    if internals.is_a(expr, *_BY_ROWS):
        return Demand.PARTITIONS if own is Demand.PARTITIONS else Demand.ROWS
    if internals.is_a(expr, "expr.Head", "expr.Tail"):
        return max(own, Demand.ENDS)
    if internals.is_a(expr, *_BY_ARRANGEMENT):
        return max(own, Demand.ARRANGEMENT)
    return own if internals.is_a(expr, *_PASSING) else max(own, Demand.ORDER)


def _is_array(expr: DaskExpr) -> bool:
    """Arrays that are made from one frame line up by position, though each is planned alone."""
    return internals.is_a(expr, "expr.MapPartitions") and not hasattr(expr._meta, "dtypes")


def unmet(demand: Demand, frame: Frame, partitions: int) -> str | None:
    """Why the plan's result would not do, if it would not."""
    if (rows := frame.rows) is None:
        return None
    if frame.index is Numbering.LOST:
        return "its index numbers the rows in an earlier order"
    if demand is Demand.PARTITIONS or (demand is Demand.ENDS and partitions > 1):
        return "a later step relies on what each partition holds"
    if (
        demand >= Demand.ORDER
        and rows.arrangement is not Arrangement.FREE
        and not rows.chosen_order
    ):
        return "a later step relies on the order of the rows"
    if demand is Demand.ARRANGEMENT and rows.arrangement is Arrangement.ARRANGED:
        return "the program has sorted or partitioned its rows"
    return None
