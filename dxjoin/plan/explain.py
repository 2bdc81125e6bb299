"""A physical plan as people read it, with what a run measured."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dxjoin.expr import show
from dxjoin.expr.bands import unclamped
from dxjoin.expr.tree import AggregateCall, Column, Expr
from dxjoin.plan import logical
from dxjoin.plan.described import Plan
from dxjoin.plan.join_notes import dividing, matching, unmatched
from dxjoin.plan.physical import HashJoin, Node, Operator, Region, inputs_of

__all__ = ["Explainer", "Plan"]

_DROPPED = "dropped by "


class Explainer:
    def __init__(
        self, counts: Mapping[tuple[int, str], Any], as_run: Mapping[int, Node], analyze: bool
    ) -> None:
        """`as_run` has the nodes that a run replaced, by the id that they were planned with."""
        self._counts: dict[int, dict[str, Any]] = {}
        for (node, name), amount in counts.items():
            self._counts.setdefault(node, {})[name] = amount
        self._as_run, self._analyze = as_run, analyze
        self._planned: dict[int, tuple[float, list[str]]] = {}

    def plan(self, node: Node) -> Plan:
        counts = self._counts.get(node.id, {})
        plan = self._described(node)
        measured = {
            name: amount
            for name, amount in counts.items()
            if name.startswith("bytes_") or name == "seconds"
        }
        if self._analyze and not isinstance(node, Region):
            plan = replace(plan, facts={**plan.facts, **measured})
        dropped = {k.removeprefix(_DROPPED): n for k, n in counts.items() if k.startswith(_DROPPED)}
        kept, sources = self._planned.get(node.id, (node.rows, []))
        if not dropped and (counts or not sources):
            return plan
        return Plan(
            "reduce",
            "by the " + ", ".join(dropped or sources),
            round(kept),
            None if plan.rows is None else plan.rows - sum(dropped.values()),
            (plan,),
            {"dropped": dropped},
            tuple(f"{name} dropped {rows:,} rows" for name, rows in dropped.items()),
        )

    def _described(self, node: Node) -> Plan:
        ran = self._as_run.get(node.id, node)
        if isinstance(node, Region) and isinstance(ran, Region):
            for transfer in node.transfers:
                target = transfer.target.id
                sources = self._planned.setdefault(target, (node.kept[target], []))[1]
                sources.append(
                    f"{'bounds' if transfer.reach else 'keys'} of {transfer.source.label}"
                )
            plan = self.plan(ran.root)
            if ran is node:
                return plan
            note = "planned again once real sizes were known"
            return replace(plan, facts={**plan.facts, "replanned": True}, notes=(*plan.notes, note))
        if isinstance(ran, HashJoin):
            return self._join(ran)
        assert isinstance(ran, Operator)
        return self._operator(ran)

    def _join(self, join: HashJoin) -> Plan:
        counts, choice = self._counts.get(join.id, {}), join.choice
        children = self.plan(join.left), self.plan(join.right)
        terms = [f"{self._named(k.left, join)} = {self._named(k.right, join)}" for k in join.keys]
        terms += [self._nearest(join.nearest, join)] if join.nearest else []
        terms += [show(join.condition)] if join.condition else []
        how = "cross" if join.how == "inner" and not terms else join.how
        facts = {"method": choice.method.name, "how": how, "build": choice.build}
        facts |= {"reason": choice.reason, "estimated_seconds": join.seconds}
        facts["estimated_bytes_sent"] = round(join.sent_bytes)
        copied = (
            f" of {join.input(choice.build).label}" if choice.method.name == "broadcast" else ""
        )
        notes = [f"{choice.method.name}{copied}: {choice.reason}"]
        for more_facts, note in (
            *matching(join, children),
            *dividing(counts),
            *(unmatched(join, children, counts) if self._analyze and "rows" in counts else ()),
        ):
            facts |= more_facts
            notes.append(note)
        detail = "as-of " * bool(join.nearest) + how + (f" on {' and '.join(terms)}" * bool(terms))
        rows = counts.get("rows")
        return Plan("join", detail, round(join.rows), rows, children, facts, tuple(notes))

    def _nearest(self, on: logical.Nearest, join: HashJoin) -> str:
        sign = {"backward": ">", "forward": "<"}.get(on.direction)
        relation = sign + "=" * (not on.strict) if sign else "nearest" + " unequal" * on.strict
        within = "" if on.tolerance is None else ", within the tolerance"
        return f"{self._named(on.left, join)} {relation} {self._named(on.right, join)}{within}"

    def _named(self, column: Column, node: Node) -> str:
        """The column, after the table that it comes from."""
        while below := [own for own in inputs_of(node) if column in own.columns]:
            node = below[0]
        return column.name if "." in column.name else f"{node.label}.{column.name}"

    def _operator(self, node: Operator) -> Plan:
        counts = self._counts.get(node.id, {})
        children = tuple(map(self.plan, node.inputs))
        facts: dict[str, Any] = {}
        notes: list[str] = []
        detail, rows = "", counts.get("rows")
        match own := node.logical:
            case logical.Scan():
                facts["table"] = own.name
                detail = own.name + (f" where {show(own.predicate)}" if own.predicate else "")
                if (skipped := counts.get("rows_stored", 0) - counts.get("rows_read", 0)) > 0:
                    facts["rows_skipped"], facts["filtered"] = skipped, own.predicate is not None
                    notes.append(f"{skipped:,} rows were not read")
            case logical.Filter():
                detail = show(own.predicate)
            case logical.Project():
                made = [_defined(c, e) for c, e in own.exprs if not isinstance(e, Column)]
                if not made:
                    return children[0]
                detail = ", ".join(made)
            case logical.Aggregate():
                detail = ", ".join(_call(call) for _, call in own.aggregates) or "distinct"
                detail += f" by {', '.join(key.name for key in own.keys)}" if own.keys else ""
                facts = _phases(node, counts)
                notes = [f"{phase}: {choice}" for phase, choice in facts.items()]
            case logical.Sort():
                detail = _order(own.keys)
                notes = ["the aggregate below gives this order"] * ("served" in counts)
            case logical.Window():
                detail = ", ".join(str(call) for _, call in own.calls)
                detail += f" by {', '.join(key.name for key in own.keys)}" if own.keys else ""
                detail += f" ordered by {_order(own.order)}" if own.order else ""
                notes = _window_notes(own, counts)
            case logical.Unnest():
                detail = ", ".join(whole.name for _, whole in own.lists)
            case logical.Limit():
                detail = f"{'all' if own.count is None else own.count}"
                detail += f" after {own.offset}" if own.offset else ""
            case logical.Checked():
                children = children[:1]
        op = type(own).__name__.lower()
        return Plan(op, detail, round(node.rows), rows, children, facts, tuple(notes))


def _defined(column: Column, value: Expr) -> str:
    text = show(unclamped(value))
    return text if text == column.name else f"{column.name} = {text}"


def _order(keys: tuple[logical.SortKey, ...]) -> str:
    return ", ".join(key.column.name + " desc" * key.descending for key in keys)


def _window_notes(window: logical.Window, counts: Mapping[str, Any]) -> list[str]:
    notes = []
    if window.top:
        notes.append(f"only the first {window.top[1]} rows of each partition are sorted")
    if counts.get("sheets"):
        notes.append(f"sorted across {counts['sheets']} tasks")
    if "exchange skipped" in counts:
        notes.append("the rows were in buckets of the keys already")
    return notes


def _call(call: AggregateCall) -> str:
    return f"{call.function}({'*' if call.arg is None else show(call.arg)})"


def _phases(node: Operator, counts: Mapping[str, Any]) -> dict[str, str]:
    if "exchange skipped" in counts:
        return {"partial": "none, as the rows are in buckets of the keys already", "final": "hash"}
    final = {"final": "sort" if node.order else "hash"}
    if "rows" not in counts:
        return final
    hashed, passed = counts.get("rows hashed", 0), counts.get("rows passed", 0)
    if not passed:
        return {"partial": "hash", **final}
    return {"partial": f"gave up: hashed {hashed:,} rows, passed on {passed:,}", **final}
