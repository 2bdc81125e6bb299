"""Rewrites of the logical plan: one rule in each file, run in the order of `RULES`.

A rule returns a plan with the same rows, and the same columns in the same order. None lets an
expression that can fail see a row that it would not have seen as written.
"""

from dxjoin.expr.depth import MOST_LEVELS, room_for
from dxjoin.plan.logical import Node
from dxjoin.planner.rewrites.compute_bounds import compute_bounds
from dxjoin.planner.rewrites.compute_keys import compute_keys
from dxjoin.planner.rewrites.copy_comparisons import copy_comparisons
from dxjoin.planner.rewrites.drop_distincts import drop_distincts
from dxjoin.planner.rewrites.drop_sorts import drop_sorts
from dxjoin.planner.rewrites.extract_keys import extract_keys
from dxjoin.planner.rewrites.factor_ors import factor_ors
from dxjoin.planner.rewrites.gather_joins import gather_joins
from dxjoin.planner.rewrites.limit_windows import limit_windows
from dxjoin.planner.rewrites.merge_projects import merge_projects
from dxjoin.planner.rewrites.prune_columns import prune_columns
from dxjoin.planner.rewrites.push_filters import push_filters
from dxjoin.planner.rewrites.push_limits import push_limits
from dxjoin.planner.rewrites.share_repeats import share_repeats
from dxjoin.planner.rewrites.shared_plans import with_shared_plans
from dxjoin.planner.rewrites.simplify_outer_joins import simplify_outer_joins
from dxjoin.planner.rewrites.split_aggregates import split_aggregates

RULES = (
    factor_ors,
    compute_keys,
    simplify_outer_joins,
    push_filters,
    compute_bounds,
    split_aggregates,
    extract_keys,
    gather_joins,
    copy_comparisons,
    drop_distincts,
    drop_sorts,
    prune_columns,
    push_limits,
    merge_projects,
    limit_windows,
)


def rewrite(node: Node) -> Node:
    """The plan after every rule. What it has twice is computed once, and rewritten on its own."""
    with room_for(MOST_LEVELS):
        return with_shared_plans(share_repeats(node), _apply_rules)


def _apply_rules(node: Node) -> Node:
    for rule in RULES:
        node = rule(node)
    return node
