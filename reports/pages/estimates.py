"""The report of the planner's estimates, join orders and running time."""

from collections.abc import Mapping

import numpy as np
from matplotlib import ticker

from reports import plots, words
from reports.cells import Results
from reports.page import Figure, Finding, Page, Section, Table
from reports.records import OK

Samples = Mapping[str, np.ndarray]


def build(results: Results) -> Page:
    finished = results.where(lambda cell: cell.status == OK)
    parts = [
        _q_error(finished.where(sweep="q-error"), ""),
        _q_error(finished.where(sweep="layers"), " above aggregates and unions"),
        _job(finished.where(sweep="job")),
        _orders(finished.where(sweep="many-tables"), "A join of many tiny tables"),
        _orders(finished.where(sweep="written-orders"), "One query in many written orders"),
    ]
    return Page(
        "The planner",
        "How far its row estimates are from the truth, how far each scheduler is from the best "
        "order, and whether the order in which a query is written matters.",
        [part[0] for part in parts if part],
        [part[1] for part in parts if part],
    )


def _q_error(results: Results, where: str) -> tuple[Finding, Section] | None:
    if not results:
        return None
    runs = {cell.parameters["data"]: cell.records[0].extra for cell in results}
    errors = {name: _apart(run["estimated"], run["real"]) for name, run in runs.items()}
    every = np.concatenate(list(errors.values()))
    sql, sizes, estimated, real = (
        np.concatenate([run[key] for run in runs.values()])
        for key in ("sql", "tables", "estimated", "real")
    )
    by_size = {f"{size} tables": every[sizes == size] for size in np.unique(sizes)}
    median, high = map(words.figures, np.percentile(every, [50, 90]))
    worst = [
        [sql[i], words.count(estimated[i]), words.count(real[i])] for i in np.argsort(-every)[:10]
    ]
    finding = Finding(
        f"The q-error{where} is {median} at the median and {high} at the 90th percentile",
        f"Over {len(every)} filtered joins, none of them empty. "
        f"The worst is {words.figures(every.max())}.",
    )
    return finding, Section(
        f"Row estimates{where}",
        [
            "The q-error is the larger of estimate / truth and truth / estimate, with both taken "
            "as at least one row.",
            _distribution(results.cells[0].sweep, errors, "q-error", "Share of queries"),
            _percentiles("q-error", {"all": every} | errors | by_size),
            Table("The worst estimates", ["query", "estimated", "real"], worst, folded=True),
        ],
    )


def _job(results: Results) -> tuple[Finding, Section] | None:
    made = {cell.variant: cell.records[0].extra["rows_made"] for cell in results}
    if not (best := made.pop("dp", None)) or not made:
        return None
    excess = {name: _apart(rows, best) for name, rows in made.items()}
    means = {name: words.times(np.exp(np.log(found).mean())) for name, found in excess.items()}
    finding = Finding(
        "; ".join(f"{name} makes {mean} the rows of dp" for name, mean in means.items()),
        f"Geometric means over the {len(best)} Join Order Benchmark graphs, with true counts.",
    )
    metric = "Rows made by all joins, over DP's"
    figure = _distribution("job", excess, metric, "Share of graphs")
    return finding, Section("Join orders", [figure, _percentiles(metric, excess)])


def _orders(results: Results, heading: str) -> tuple[Finding, Section] | None:
    if not (times := [median for cell in results if (median := cell.median())]):
        return None
    planning = max((c.median("planning_seconds") or 0) / (c.median() or 1) for c in results)
    finding = Finding(
        f"{results.parameters['tables']} tables in {len(times)} written orders: the slowest takes "
        f"{words.times(max(times) / min(times))} as long as the fastest",
        f"Medians run from {words.duration(min(times))} to {words.duration(max(times))}, of which "
        f"planning is at most {planning:.0%}.",
    )
    return finding, Section(heading, [plots.bars(results.cells[0].sweep, results)])


def _apart(first: list[float], second: list[float]) -> np.ndarray:
    ratio = np.maximum(np.array(first, float), 1) / np.maximum(np.array(second, float), 1)
    return np.maximum(ratio, 1 / ratio)


def _distribution(name: str, samples: Samples, across: str, up: str) -> Figure:
    figure, (axis,) = plots.grid(1, 3.4)
    for label, colour in plots.colours(list(samples)).items():
        axis.ecdf(samples[label], label=label, color=colour)
    axis.set(xscale="log", xlabel=across, ylabel=up, ylim=(0, 1.03))
    axis.set_xlim(0.97, max(2, *(1.1 * sample.max() for sample in samples.values())))
    steps = (1, 2, 5) if axis.get_xlim()[1] < 1000 else (1,)
    axis.xaxis.set_major_locator(ticker.LogLocator(subs=steps))
    axis.xaxis.set_major_formatter(ticker.FuncFormatter(lambda value, _: words.count(value)))
    axis.xaxis.set_minor_formatter(ticker.NullFormatter())
    axis.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    axis.grid()
    plots.legend(figure, [axis])
    return Figure(name, figure, "The share at or below each value. Further left is better.")


def _percentiles(caption: str, samples: Samples) -> Table:
    rows = [
        [name, str(len(sample)), *map(words.figures, np.percentile(sample, [50, 90, 99, 100]))]
        for name, sample in samples.items()
    ]
    return Table(caption, ["", "count", "median", "90%", "99%", "worst"], rows)
