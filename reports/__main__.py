"""Redraw a result folder's report.html, figures and results.csv from its records.

Given the folder of `python -m experiments`, it redraws index.html.
"""

from collections.abc import Sequence
from pathlib import Path

from generators.command import Parser, exit_with
from reports.records import FIGURE_FORMATS, RECORDS_FILE
from reports.render import render, render_index


def main(arguments: Sequence[str] | None = None) -> int:
    parser = Parser(prog="python -m reports", description=__doc__)
    parser.add_argument("folders", metavar="DIR", type=Path, nargs="+", help="such as results/exp1")
    parser.add_argument(
        "--format",
        nargs="+",
        choices=FIGURE_FORMATS,
        default=["png"],
        help="of the figures; default: png",
    )
    given = parser.parse_args(arguments)
    for folder in given.folders:
        draw = render if (folder / RECORDS_FILE).exists() else render_index
        report = draw(folder, given.format)
        print(f"{report.text}\n\n{report.path}")
    return 0


if __name__ == "__main__":
    exit_with(main)
