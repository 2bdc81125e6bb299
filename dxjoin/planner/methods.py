"""Choosing a join's method and build side."""

from typing import Any

from dxjoin.errors import OptionError
from dxjoin.joins import Bloom, Broadcast, JoinFacts, Method, Shuffle
from dxjoin.plan.physical import Choice, Side

BY_NAME: dict[str, Method] = {method.name: method for method in (Broadcast(), Shuffle(), Bloom())}
_SIDES: tuple[Side, Side] = ("right", "left")

Priced = tuple[float, Method, Side]


class Chooser:
    def __init__(self, setting: Any, reducing: bool) -> None:
        """With `reducing`, filters are planned for the whole graph, so no join adds its own."""
        self._setting = setting
        self._candidates = [m for m in BY_NAME.values() if not (reducing and m.name == "bloom")]

    def seconds(self, join: JoinFacts) -> float:
        return self._priced(join)[0][0]

    def sent_bytes(self, join: JoinFacts) -> float:
        """Between all workers. A method's own work is that of one."""
        _, method, build = self._priced(join)[0]
        return method.work(join, build).sent_bytes * join.model.workers

    def choose(self, join: JoinFacts, filtered: bool) -> Choice:
        """`filtered` says that a filter passes between the two sides before they are joined."""
        priced = self._priced(join)
        _, method, build = priced[0]
        build = "right" if join.ordered == "as-of" else build
        if self._setting != "auto":
            chooser = getattr(self._setting, "name", None)
            return Choice(method, build, f"chosen by {chooser}" if chooser else "asked for", True)
        best = {m.name: seconds for seconds, m, _ in reversed(priced)}
        reason = "estimated " + ", ".join(f"{n} {s:.2g} s" for n, s in reversed(best.items()))
        if "broadcast" not in best:
            allowed = any(_allows(BY_NAME["broadcast"], join, side) for side in _SIDES)
            reason += "; too large to broadcast" if allowed else "; no side may be broadcast"
        if filtered and method.name == "shuffle":
            return Choice(_Prefiltered(), build, f"filters pay; after them, {reason}", False)
        return Choice(method, build, reason, False)

    def _priced(self, join: JoinFacts) -> list[Priced]:
        """The ways to run the join, cheapest first."""
        setting = self._setting
        if setting == "auto":
            methods = self._candidates
        else:
            chosen = setting if isinstance(setting, str) else setting.choose(join)
            if isinstance(chosen, str) and chosen not in BY_NAME:
                raise OptionError(f"There is no method {chosen!r}: choose from {list(BY_NAME)}.")
            methods = [BY_NAME[chosen] if isinstance(chosen, str) else chosen]
        ways = [(m, side) for m in methods for side in _SIDES if _allows(m, join, side)]
        if not ways:
            raise OptionError(
                f"A {join.how} join cannot use method {methods[0].name!r}, which would lose or "
                "repeat the rows that have no partner. Use 'shuffle' or 'auto'."
            )
        # A forced method that seems not to fit is tried all the same: the real size decides.
        ways = [(m, side) for m, side in ways if m.fits(join, side)] or ways
        priced = [(join.model.seconds(m.work(join, side)), m, side) for m, side in ways]
        return sorted(priced, key=lambda way: (way[0], join.size(way[2]).bytes))


def _allows(method: Method, join: JoinFacts, build: Side) -> bool:
    # To find a left row's nearest, a task must see all the right rows of its key.
    divides_right = join.ordered == "as-of" and method.name == "broadcast" and build == "left"
    return method.allows(join.how, build) and not divides_right


class _Prefiltered(Shuffle):
    """A bloom join whose filters were already sent, with those of the rest of the graph."""

    name = "bloom"
