"""Experiment I's wider picture: the winner by size ratio and coincide, and traffic by formula."""

from dataclasses import replace

from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle

from reports import comparisons, findings, plots, published, questions, trees, words
from reports.cells import Cell, Results
from reports.comparisons import FASTER, OPEN, SAME, Contest
from reports.page import Figure, Finding

_MAP_CAPTION = (
    "The fastest forced method, with its lead over the next. The size ratio is the larger table's "
    "rows over the smaller's. A tile has several colours where those methods are the same within "
    "10%, and is grey where the runs have not settled it. The last line is what auto chose: a tick "
    "if that is among the fastest, a cross if it is not. It has neither "
    "where auto filtered and then broadcast, which no forced method does."
)
_SOURCES = {
    "Measured": "bytes_sent",
    "Predicted by dxjoin's cost model": "predicted_bytes_sent",
    "By the study's formulas": "formula_bytes",
}


def choice(auto: Cell | None) -> tuple[str, bool] | None:
    """The method of auto's join, and whether it also sent filters that the method does not."""
    if not auto or not (join := next(trees.joins(auto.plan), None)):
        return None
    filtered = any(child["op"] == "reduce" for child in join["children"])
    return join["method"], filtered and join["method"] != "bloom"


def figure(results: Results) -> Figure | None:
    """A map for each size of the larger table."""
    parts = [part for part in results.split(lambda cell: cell.parameters["rows"]) if part.ranked()]
    if not parts:
        return None
    ratios = sorted({cell.parameters["ratio"] for cell in results})
    coincides = sorted({cell.parameters["coincide"] for cell in results})
    drawing, axes = plots.grid(len(parts), 0.7 + 0.95 * len(coincides), 1, wide=len(ratios) > 3)
    for axis, part in zip(axes, parts, strict=True):
        palette = plots.colours(part.variants)
        for contest in comparisons.contests(questions.forced(part)):
            case = contest.leader.parameters
            x, y = ratios.index(case["ratio"]), coincides.index(case["coincide"])
            shades = [plots.GREY] if contest.verdict == OPEN else map(palette.get, contest.front)
            colours = [to_rgba(shade or plots.GREY, 0.35) for shade in shades]
            width = 0.97 / len(colours)
            for number, colour in enumerate(colours):
                corner = x - 0.485 + number * width, y - 0.47
                axis.add_patch(Rectangle(corner, width, 0.94, facecolor=colour, linewidth=0))
            head, lead = _tile(contest)
            auto = _mark(part.beside(contest.leader).one(variant="auto"), contest)
            axis.text(x, y + 0.25, head, ha="center", va="center", weight="bold", size=9.5)
            axis.text(x, y, lead, ha="center", va="center", size=9)
            axis.text(x, y - 0.26, auto, ha="center", va="center", size=9)
        axis.set(xlim=(-0.5, len(ratios) - 0.5), ylim=(-0.5, len(coincides) - 0.5))
        axis.set_xticks(range(len(ratios)), [f"{ratio} : 1" for ratio in ratios])
        axis.set_yticks(range(len(coincides)), [f"{coincide}%" for coincide in coincides])
        axis.set(xlabel="Size ratio", ylabel="Coincide: rows that join")
        axis.tick_params(length=0)
        axis.spines[:].set_visible(False)
        plots.title(axis, f"The larger table has {words.value(part.parameters['rows'])} rows")
    return Figure("map", drawing, _MAP_CAPTION)


def _tile(contest: Contest) -> tuple[str, str]:
    if contest.verdict == FASTER:
        return contest.front[0], findings.times(contest.against[0].ratio)
    return (" = " if contest.verdict == SAME else " or ").join(contest.front), contest.verdict


def _mark(auto: Cell | None, contest: Contest) -> str:
    if not (chosen := choice(auto)):
        return ""
    method, filtered = chosen
    if filtered:
        return f"auto: filter, then {method}"
    right = "" if contest.verdict == OPEN else " \N{CHECK MARK}"
    return f"auto: {method}" + (right if method in contest.front else " \N{BALLOT X}")


def with_formulas(results: Results) -> Results:
    """The study's three methods, with the metric `formula_bytes`."""
    runs = []
    for run in results.among(published.FORMULAS).records:
        larger, smaller = run.extra["larger_bytes"], run.extra["smaller_bytes"]
        workers = run.parameters.get("workers") or run.environment.get("workers") or 1
        sent = published.sent(run.variant, larger, smaller, run.extra["result_bytes"], workers)
        runs.append(replace(run, extra={"formula_bytes": sent}))
    return Results.of(runs)


def traffic(results: Results, parameter: str) -> Figure | None:
    """Bytes sent against one parameter: measured, predicted, and by the study's formulas."""
    methods = with_formulas(results)
    sources = {title: metric for title, metric in _SOURCES.items() if methods.ranked(metric)}
    panels = [
        plots.Panel(panel.results, parameter, metric, f"{title}, {panel.title}".strip(", "))
        for panel in plots.swept(methods, "formula_bytes", parameter)
        for title, metric in sources.items()
    ]
    formulas = words.listed(f"{text} for {name}" for name, text in published.FORMULAS.items())
    caption = (
        f"Bytes sent between workers. The study's formulas are {formulas}, where R is the larger "
        "table, S the smaller, T the result and n the number of workers. They give the filter no "
        "credit for the rows that it drops. dxjoin sends only the rows that change worker, and "
        "writes the result where it is made."
    )
    caption += f" {findings.constants(results)}"
    return plots.lines(f"{parameter}-bytes-sent", panels, caption, len(sources) or 1, True)


def workers_finding(results: Results) -> Finding | None:
    methods = with_formulas(results).where(lambda cell: cell.median("bytes_sent") is not None)
    counts = sorted({cell.parameters["workers"] for cell in methods})
    if len(counts) < 2:
        return None
    points, growth = [], {}
    for method in methods.variants:
        few, many = (methods.one(variant=method, workers=n) for n in (counts[0], counts[-1]))
        if few and many:
            growth[method] = findings.ratio(many, few, "bytes_sent")
            sent = [words.amount("bytes", cell.median("bytes_sent")) for cell in (few, many)]
            formula = words.times(findings.ratio(many, few, "formula_bytes"))
            points.append(
                f"{method}: from {sent[0]} to {sent[1]}, which is {words.times(growth[method])}. "
                f"The study's formula, {published.FORMULAS[method]}, gives {formula}."
            )
    if not growth:
        return None
    most = max(growth, key=lambda method: growth[method])
    return Finding(
        f"From {counts[0]} workers to {counts[-1]}, {most}'s traffic grows most: "
        f"{words.times(growth[most])}",
        f"At {words.title(methods.parameters)}. A broadcast sends the smaller table to every other "
        "worker, and a Bloom filter too goes to each. A shuffled row is sent once, and stays "
        "where it is one time in n, so from two workers up a shuffle's traffic can only about "
        "double.",
        points,
    )
