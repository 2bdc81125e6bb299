"""What `explain` says under a join. Each remark is some facts, and the same in words."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dxjoin.expr import show
from dxjoin.expr.inequalities import search_for
from dxjoin.expr.tree import ids_of
from dxjoin.plan.described import Plan
from dxjoin.plan.physical import HashJoin, Side, other

Remarks = Iterator[tuple[dict[str, Any], str]]

_SIDES: tuple[Side, Side] = ("left", "right")


def matching(join: HashJoin, children: tuple[Plan, Plan]) -> Remarks:
    """How a row finds its partners, unless by keys alone."""
    build = join.input(join.choice.build)
    within = " within each key" * bool(join.keys)
    if join.nearest:
        yield {"search": "as-of"}, f"{build.label} is sorted by {join.nearest.right.name}{within}"
    elif search := search_for(join.condition, ids_of(build.columns)):
        tested = f"; its pairs are tested for {show(search.rest)}" if search.rest else ""
        yield {"search": search.shape}, f"range join ({search.shape}) by sorting{within}{tested}"
    elif not join.keys:
        left, right = (c.estimated_rows if c.rows is None else c.rows for c in children)
        verb = "tests" if join.condition else "makes"
        if join.condition or join.how not in ("semi", "anti", "mark"):
            yield {"pairs_tested": left * right}, f"{verb} every pair: {left * right:,}"
    if join.totals:
        yield {"totals": True}, f"counts and sums {join.right.label} without making the pairs"


def dividing(counts: Mapping[str, Any]) -> Remarks:
    if hot := counts.get("hot buckets"):
        yield {"hot_buckets": hot}, f"hot keys: {hot} buckets divided among several tasks"
    if ranges := counts.get("ranges"):
        yield {"ranges": ranges}, f"cut into {ranges} ranges of the compared values"
    if "exchange skipped" in counts:
        yield {}, "one side was in buckets of the key already, and stayed in place"


def unmatched(join: HashJoin, children: tuple[Plan, Plan], counts: Mapping[str, Any]) -> Remarks:
    """Each side's rows that found no partner.

    Rows that a filter dropped first are among them only if it spoke for the other side alone. Any
    others may well have had partners, so they are told apart.
    """
    plans = dict(zip(_SIDES, children, strict=True))
    facts, parts, early = {}, list[str](), []
    for side, child in plans.items():
        if f"uncounted {side}" in counts:
            continue
        matched = counts.get(f"matched {side}", 0)
        if isinstance(matched, np.ndarray):
            matched = int(np.bitwise_count(matched).sum())
        label, partner = join.input(side).label, join.input(other(side)).label
        given = (child.rows or 0) - matched
        dropped = _dropped(child)
        mine, theirs = _sources(child), _sources(plans[other(side)])
        if mine <= {partner} and theirs <= {label}:
            given += dropped
        elif dropped:
            early.append(f"{dropped:,} rows of {label}")
        facts[f"unmatched_{side}"] = given
        parts.append(f"{given:,}{' rows' * (not parts)} of {label}")
    yield facts, f"no match: {', '.join(parts)}"
    if early:
        yield {}, f"not counted in that: {' and '.join(early)}, which other tables' filters dropped"


def _dropped(plan: Plan) -> int:
    """The rows that filters dropped, or that were not read because no key could match them."""
    scan = plan.children[0] if plan.op == "reduce" else plan
    skipped = 0 if scan.facts.get("filtered") else int(scan.facts.get("rows_skipped", 0))
    return skipped + sum(plan.facts.get("dropped", {}).values())


def _sources(plan: Plan) -> set[str]:
    """The tables whose filters were applied anywhere in the plan."""
    names = (name for step in plan.walk() for name in step.facts.get("dropped", ()))
    return {name.partition(" of ")[2] for name in names}
