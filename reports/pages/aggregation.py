"""The report of the group-by experiment."""

from reports import findings, phases, plots, tables, terms, words
from reports.cells import Results
from reports.page import Figure, Finding, Page, Section

_INTRODUCTION = (
    "A group-by aggregates each partition, shuffles the partial results and merges them. With few "
    "groups the first step leaves almost nothing to shuffle; with nearly one group a row it is "
    "wasted. Hash always takes that step. Sort never does, and merges by sorting. Adaptive starts "
    "to hash, and gives up where that does not reduce the rows. Skew is a Zipf exponent: at 0 the "
    "groups are equal, and above 1 a few of them hold most of the rows."
)


def build(results: Results) -> Page:
    fixed = results.where(lambda cell: cell.variant != "adaptive")
    found = [
        findings.regret(results, "adaptive", fixed),
        findings.winners(fixed, "The faster of hash and sort"),
        _saving(results),
    ]
    time = _figure("time", results, "seconds", plots.TIME_CAPTION)
    shuffled = _figure("bytes-shuffled", results, "bytes_shuffled", "Bytes between the two phases.")
    sections = [
        Section("Time", [findings.constants(results), time, tables.by_variant(results)]),
        Section("Where the time goes", [phases.figure("phases", results), phases.table(results)]),
        Section("Bytes shuffled", [shuffled, tables.by_variant(results, "bytes_shuffled", True)]),
        Section("Memory", [tables.by_variant(results, "peak_memory_bytes", True)]),
    ]
    return Page("Group-by: hash, sort or adaptive", _INTRODUCTION, found, sections, [terms.RATIO])


def _figure(name: str, results: Results, metric: str, caption: str) -> Figure | None:
    by_groups = plots.lines(
        name, plots.swept(results, metric, only="groups"), caption, one_scale=True
    )
    return by_groups or plots.over_cases(name, results, metric, caption)


def _saving(results: Results) -> Finding | None:
    metric = "bytes_shuffled"
    pairs = findings.pairs(results, "sort", "hash")
    pairs = [pair for pair in pairs if all(cell.median(metric) for cell in pair)]
    if not pairs:
        return None
    shares = sorted(
        ((findings.ratio(hashed, plain, metric), hashed) for plain, hashed in pairs),
        key=lambda share: share[0],
    )
    (least, best), (most, worst) = shares[0], shares[-1]
    names = results.varied or ["groups"]
    return Finding(
        f"Hashing first shuffles {words.figures(100 * least)}% to "
        f"{words.figures(100 * most)}% of sort's bytes",
        f"It does best at {words.case(best.parameters, names)}, and worst at "
        f"{words.case(worst.parameters, names)}.",
    )
