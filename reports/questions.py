"""The comparisons that each experiment's findings rest on, which its sweep spends its time on."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

from dxjoin.options import METHODS
from reports import published
from reports.cells import Cell, Results
from reports.comparisons import Comparison, across, against_leaders, compare, contests

DD_MERGE = "dd.merge"
UNFORCED = ("auto", "adaptive", DD_MERGE)
_MAIN, _SIDE = 1, 0.05


@dataclass(frozen=True)
class Question:
    """`worth` is what an answer is worth, where a main question's is 1."""

    comparison: Comparison
    worth: float = _MAIN


def forced(results: Results) -> Results:
    return results.where(lambda cell: cell.variant not in UNFORCED)


def order_of(cell: Cell) -> str:
    return cell.settings.get("order", cell.variant)


def own_orders(results: Results) -> list[str]:
    """The schedulers that the user brought, as module:name."""
    return list(dict.fromkeys(name for cell in results if ":" in (name := order_of(cell))))


def schedulers(results: Results) -> Results:
    """The orders under one method, named by order alone. The study too left the method open."""
    ordered = results.where(lambda cell: "order" in cell.settings and "tree" not in cell.settings)
    first = next((cell.settings.get("method") for cell in ordered), None)
    return (ordered.where(method="auto") or ordered.where(method=first)).renamed(order_of)


def leaders(results: Results) -> list[Question]:
    """Which forced choice is fastest in each case, and how the unforced ones fare against it."""
    fixed, unforced = forced(results), results.among(UNFORCED[:2])
    return [
        *_asked(each for held in contests(fixed) for each in held.against),
        *_asked(against_leaders(unforced, fixed), _SIDE),
        *_asked(across(results, "auto", DD_MERGE), _SIDE),
    ]


def methods(results: Results) -> list[Question]:
    """Experiment I, which also goes through the study's rankings and trends."""
    study = results.where(sweep="study")
    claimed = [each for pair in combinations(METHODS, 2) for each in across(study, *pair)]
    claimed += [each for parameter in published.BASE for each in trend(study, parameter)]
    return leaders(results) + _asked(claimed, _SIDE)


def orders(results: Results) -> list[Question]:
    """Experiment II: every scheduler against every other."""
    named = schedulers(results)
    # Renamed cells are no use to a sweep, so each is taken back to the variant that ran.
    ran = Results(
        tuple(
            cell
            for each in named
            for cell in results.beside(each)
            if cell.settings == each.settings
        )
    )
    rivals = forced(ran)
    trees = results.where(lambda cell: "tree" in cell.settings)
    return [
        *_asked(compare(*pair) for case in rivals.cases() for pair in combinations(case, 2)),
        *_asked(against_leaders(ran.where(variant="auto"), rivals), _SIDE),
        *_asked(across(results, "auto", DD_MERGE), _SIDE),
        *_asked((held.against[-1] for held in contests(trees)), _SIDE),
    ]


def estimates(results: Results) -> list[Question]:
    """The ordering experiment: DP against Greedy and the user's own, under the same estimates."""
    plain = results.where(reduce=False)
    found = []
    for dp in plain.where(order="dp"):
        alike = plain.beside(dp).where(**{k: dp.settings[k] for k in ("estimates", "method")})
        found += [compare(dp, cell) for cell in alike if order_of(cell) not in ("dp", "naive")]
    return _asked([*found, blame(results)])


def blame(results: Results) -> Comparison | None:
    """On the study's mixed chain, DP with sampled estimates against DP with the study's."""
    dp = results.where(**published.MIXED, order="dp", reduce=False)
    return compare(dp.one(estimates="sample"), dp.one(estimates="study"))


def trend(results: Results, parameter: str) -> list[Comparison]:
    """On the study's grid, each method at the least value of a parameter against the most."""
    values = sorted({each[parameter] for each, _, _ in published.EXPERIMENT_1})
    ends = [
        results.where(**published.BASE | {parameter: value}, key_type="string", skew=0)
        for value in (values[0], values[-1])
    ]
    found = (compare(cell, ends[1].one(variant=cell.variant)) for cell in forced(ends[0]))
    return list(filter(None, found))


def _asked(comparisons: Iterable[Comparison | None], worth: float = _MAIN) -> list[Question]:
    return [Question(comparison, worth) for comparison in comparisons if comparison]
