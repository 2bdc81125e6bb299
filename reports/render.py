"""A folder of records -> report.html and its figures."""

import base64
import importlib
import io
import pkgutil
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import matplotlib

from dxjoin.errors import InputError
from reports import findings, index, pages, plots, published, records, tables, trees, words
from reports.cells import Results, disturbed
from reports.page import Entry, Figure, Finding, Listing, Page, Section, Table
from reports.records import DASK_REPORT_FILE, INDEX_FILE, REPORT_FILE

_COLUMNS = 100


@dataclass(frozen=True)
class Report:
    """`text` is the findings, for a terminal."""

    path: Path
    text: str


def render(folder: Path, formats: Sequence[str] = ("png",)) -> Report:
    """Writes the report, results.csv, and each figure in each format."""
    runs = records.load(folder)
    if not runs:
        raise InputError(f"{folder} has no finished run. Run the experiment with --resume.")
    records.write_csv(folder, runs)
    results, experiment = Results.of(runs), runs[0].experiment
    with matplotlib.rc_context(plots.STYLE):  # type: ignore[arg-type]
        page = _build(experiment, results)
        return _write(page, results, folder / REPORT_FILE, experiment, formats)


def render_index(folder: Path, formats: Sequence[str] = ("png",)) -> Report:
    """Writes the page that sums up the experiments in a folder's subfolders."""
    parts = {
        name: Results.of(runs)
        for name in published.PARTS
        if (folder / name / records.RECORDS_FILE).exists() and (runs := records.load(folder / name))
    }
    if not parts:
        raise InputError(
            f"{folder} has no {records.RECORDS_FILE}. Give a folder that an experiment wrote."
        )
    everything = sum(parts.values(), Results(()))
    with matplotlib.rc_context(plots.STYLE):  # type: ignore[arg-type]
        return _write(index.build(parts), everything, folder / INDEX_FILE, "index", formats)


def _write(page: Page, results: Results, path: Path, name: str, formats: Sequence[str]) -> Report:
    sections = [
        Section(section.title, blocks)
        for section in [*page.sections, _closing(results)]
        if (blocks := [block for block in section.blocks if block])
        and not all(isinstance(block, str) for block in blocks)
    ]
    images = {
        block.name: _save(block, path.with_name(_file_name(name, block.name)), formats)
        for section in sections
        for block in section.blocks
        if isinstance(block, Figure)
    }
    found = list(filter(None, page.findings))
    check = findings.correctness(results)
    if path.name == REPORT_FILE or check.verdict:
        found.insert(0 if check.verdict else len(found), check)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("reports"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    beside = (records.CSV_FILE, records.RECORDS_FILE, DASK_REPORT_FILE)
    html = templates.get_template("report.html").render(
        page=page,
        findings=found,
        sections=sections,
        images=images,
        runs=results.records,
        kind=lambda block: type(block).__name__,
        entry=lambda value: value if isinstance(value, Entry) else Entry(value),
        files=[each for each in beside if path.with_name(each).exists()],
    )
    path.write_text(html, encoding="utf-8")
    found += [block for each in sections for block in each.blocks if isinstance(block, Finding)]
    return Report(path, "\n\n".join(map(_plain, found)))


def _plain(finding: Finding) -> str:
    def wrapped(text: str, first: str, rest: str) -> str:
        return textwrap.fill(text, _COLUMNS, initial_indent=first, subsequent_indent=rest)

    badge = f"[{finding.verdict}] " if finding.verdict else ""
    lines = [wrapped(badge + finding.headline, "", ""), wrapped(finding.detail, "  ", "  ")]
    lines += [wrapped(point, "  - ", "    ") for point in finding.points]
    # Not every terminal's encoding has these two.
    text = "\n".join(filter(None, lines))
    return text.replace("\N{MULTIPLICATION SIGN}", "x").replace("\N{EN DASH}", "-")


def _build(experiment: str, results: Results) -> Page:
    """The experiment's own page, or a plain one for an experiment that has none."""
    if experiment in {module.name for module in pkgutil.iter_modules(pages.__path__)}:
        module = importlib.import_module(f"reports.pages.{experiment}")
        if hasattr(module, "build"):
            return module.build(results)
    sections = [
        Section(
            words.capital(name),
            [
                plots.over_cases(name, part, "seconds"),
                tables.by_variant(part),
                *trees.of_cases(part),
            ],
        )
        for name, part in results.sweeps().items()
    ]
    return Page(experiment, "", [findings.winners(results, "The fastest variant")], sections)


def _closing(results: Results) -> Section:
    runs = results.records
    facts: dict[str, list[str]] = {}
    for run in runs:
        for name, value in ({"seed": run.seed} | run.environment).items():
            text = words.size(value) if name.endswith("bytes") else str(value)
            if text not in (seen := facts.setdefault(name.removesuffix("_bytes"), [])):
                seen.append(text)
    rows = [[words.name(name), "; ".join(values)] for name, values in facts.items()]
    busy = sum(map(disturbed, runs))
    tracebacks = {run.traceback: run.variant for run in runs if run.traceback}
    return Section(
        "How it was measured",
        [
            "A time includes sampling and planning, and leaves out compiling, generating the "
            "tables and checking the answer. Runs are made in rounds, and two variants are "
            "compared by the ratio of their times within each round, so a slow spell of the "
            "machine falls on both. A ratio is the geometric mean of the rounds, without the "
            "highest and lowest fifth. The range in brackets after it is its 95% confidence "
            "interval.",
            "One variant is faster if it leads by more than 10%, and the whole interval is above "
            "5%. Two are the same within 10% if the whole interval is within 10% of a tie. "
            "Anything else is not settled.",
            f"Other programs were busy during {busy:,} of the {len(runs):,} runs. Those runs are "
            "left out wherever there are enough others. A comparison that needs them is settled "
            "only at 99.9% confidence."
            if busy
            else None,
            tables.outcomes(results),
            *(Listing(f"Where {name} failed", text) for text, name in tracebacks.items()),
            Table("Machine and versions", [], rows, labels=2, folded=True),
        ],
    )


def _file_name(experiment: str, figure: str) -> str:
    return re.sub(r"[^\w-]+", "-", f"{experiment}-{figure}")


def _save(block: Figure, stem: Path, formats: Sequence[str]) -> dict[str, object]:
    """Saves the figure, and returns what the page needs to show it."""
    png = io.BytesIO()
    block.figure.savefig(png, format="png", dpi=150)
    for kind in formats:
        if kind == "png":
            stem.with_suffix(".png").write_bytes(png.getvalue())
        else:
            block.figure.savefig(stem.with_suffix(f".{kind}"))
    width = round(block.figure.get_figwidth() * 92)
    return {"data": base64.b64encode(png.getvalue()).decode(), "width": width}
