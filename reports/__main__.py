"""Redraw a result folder's report.html, figures and results.csv from its records."""

from collections.abc import Sequence
from pathlib import Path

from generators.command import Parser, exit_with
from reports.records import FIGURE_FORMATS
from reports.render import render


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
        print(render(folder, given.format))
    return 0


if __name__ == "__main__":
    exit_with(main)
