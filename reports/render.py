"""A folder of records -> report.html and its figures."""

import base64
import importlib
import io
import pkgutil
import re
from collections.abc import Sequence
from pathlib import Path

import jinja2
import matplotlib

from dxjoin.errors import InputError
from reports import findings, pages, plots, records, tables, trees, words
from reports.cells import Results
from reports.page import Entry, Figure, Page, Section, Table
from reports.records import DASK_REPORT_FILE, REPORT_FILE


def render(folder: Path, formats: Sequence[str] = ("png",)) -> Path:
    """Writes the report, results.csv, and each figure in each format. Returns the report's path."""
    runs = records.load(folder)
    if not runs:
        raise InputError(f"{folder} has no finished run. Run the experiment with --resume.")
    records.write_csv(folder, runs)
    results, experiment = Results.of(runs), runs[0].experiment
    with matplotlib.rc_context(plots.STYLE):  # type: ignore[arg-type]
        page = _build(experiment, results)
        sections = [
            Section(section.title, blocks)
            for section in [*page.sections, _closing(results)]
            if (blocks := [block for block in section.blocks if block])
            and not all(isinstance(block, str) for block in blocks)
        ]
        images = {
            block.name: _save(block, folder / _file_name(experiment, block.name), formats)
            for section in sections
            for block in section.blocks
            if isinstance(block, Figure)
        }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("reports"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    html = templates.get_template("report.html").render(
        page=page,
        findings=[*filter(None, page.findings), findings.correctness(results)],
        sections=sections,
        images=images,
        runs=runs,
        kind=lambda block: type(block).__name__,
        entry=lambda value: value if isinstance(value, Entry) else Entry(value),
        files=[
            name
            for name in (records.CSV_FILE, records.RECORDS_FILE, DASK_REPORT_FILE)
            if (folder / name).exists()
        ],
    )
    (folder / REPORT_FILE).write_text(html, encoding="utf-8")
    return folder / REPORT_FILE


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
    return Section(
        "How it was measured",
        [
            "A time includes sampling and planning, and leaves out compiling, generating the "
            "tables and checking the answer. Variants take turns, so that a slow spell of the "
            "machine does not fall on one alone. Unless called medians, values are geometric means "
            "of the repeats, with 95% confidence intervals from Student's t. A difference is "
            "called clear only where two intervals do not overlap.",
            tables.outcomes(results),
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
