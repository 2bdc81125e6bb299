"""`dx.explain`: what would be taken over from Dask, and why the rest would not."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from textwrap import indent
from typing import Any

from dxjoin import execution
from dxjoin.dataframe import compatibility, internals
from dxjoin.errors import InputError
from dxjoin.execution import Plan


@dataclass(frozen=True)
class TakenOver:
    steps: tuple[str, ...]
    """The classes of Dask's expressions that the plan replaces."""
    merges: int
    plan: Plan


@dataclass(frozen=True, repr=False)
class Explanation:
    taken_over: tuple[TakenOver, ...]
    left_to_dask: tuple[tuple[str, str], ...]
    """Steps, each with the reason."""
    merges: int
    merges_taken_over: int

    def __repr__(self) -> str:
        lines = [f"dxjoin takes over {self.merges_taken_over} of {self.merges} merges."]
        for part in self.taken_over:
            lines += ["", f"Taken over: {_counted(part.steps)}", indent(repr(part.plan), "  ")]
        if self.left_to_dask:
            lines += ["", "Left to Dask:", *(f"  {x}: {why}" for x, why in self.left_to_dask)]
        return "\n".join(lines)


def explain(frame: Any) -> Explanation:
    """What `frame.compute()` would do under `dx.accelerate()`.

    Planning samples the files, and computes any input that only Dask can make.
    """
    if not hasattr(frame, "_meta") or not hasattr(frame, "expr"):
        raise InputError(
            f"explain takes a Dask DataFrame, Series or scalar, not {type(frame).__name__}. "
            "A Query has its own explain()."
        )
    if not compatibility.is_known():
        return Explanation((), (("Everything", "dxjoin does not know this Dask"),), 0, 0)
    from dxjoin.dataframe.running import plan_of
    from dxjoin.dataframe.takeover import Takeover, attempted

    def describe(takeover: Takeover) -> Explanation:
        parts, taken = [], set()
        for region in reversed(takeover.placement.taken.values()):
            scope, in_order = takeover.translation.scope, takeover.delivery(region).in_order
            node = plan_of(scope, region, region.frame.fields, in_order)
            plan = execution.explain(node, takeover.options(region), False)
            steps = [x for x in takeover.nodes if x._name in region.steps]
            parts.append(TakenOver(tuple(map(_shown, steps)), len(region.merges), plan))
            taken |= {merge._name for merge in region.merges}
        return Explanation(tuple(parts), _reasons(takeover), merges, len(taken))

    root = frame.expr.finalize_compute()
    merges = sum(internals.kind(node) in internals.MERGES for node in root.walk())
    failed = Explanation((), (("Everything", "the engine refuses its values"),), merges, 0)
    return attempted(root, True, describe, lambda: failed)


def _reasons(takeover: Any) -> tuple[tuple[str, str], ...]:
    found: dict[tuple[str, str], None] = {}
    for node in takeover.nodes[:-1]:
        reason = takeover.placement.reasons.get(node._name)
        if reason is None or internals.kind(node) in _UNSHOWN:
            continue
        if node.dependencies():
            found[_shown(node), reason or "there is no merge to take over with it"] = None
        elif not _is_read_here(takeover, node):
            found[_shown(node), "Dask reads this input"] = None
    return tuple(found)


def _is_read_here(takeover: Any, node: Any) -> bool:
    found = (region.inputs.get(node._name) for region in takeover.placement.taken.values())
    return any(source and not source.by_dask for source in found)


_UNSHOWN = (internals.REQUESTED, "expr._DelayedExpr")


def _shown(node: Any) -> str:
    module, _, name = internals.kind(node).rpartition(".")
    if name == "Requested":
        return "dx.merge"
    return f"GroupBy{name}" if module == "groupby" and "group" not in name.lower() else name


def _counted(names: Iterable[str]) -> str:
    return ", ".join(name if n == 1 else f"{name} x{n}" for name, n in Counter(names).items())
