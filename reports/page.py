"""What a report is made of. All text is plain text: the template escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import matplotlib.figure


@dataclass(frozen=True)
class Figure:
    """Shown in the page, and saved beside it as `<experiment>-<name>.png`."""

    name: str
    figure: "matplotlib.figure.Figure"
    caption: str = ""


@dataclass(frozen=True)
class Entry:
    """A table's value, with smaller text beneath. `tone` is "best", "bad" or "quiet"."""

    text: str
    note: str = ""
    tone: str = ""


@dataclass(frozen=True)
class Table:
    """The first `labels` columns are aligned left. A folded table opens on a click."""

    caption: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str | Entry]]
    labels: int = 1
    folded: bool = False


@dataclass(frozen=True)
class Node:
    """A box of a drawn tree. `x` counts leaves from the left, and `y` levels from the top."""

    x: float
    y: int
    title: str
    kind: str
    estimated: str
    real: str
    kept: str
    """The rows that were left once filters had dropped some."""
    surprising: bool
    hint: str
    children: Sequence["Node"]


@dataclass(frozen=True)
class Tree:
    title: str
    note: str
    root: Node
    leaves: int
    levels: int


@dataclass(frozen=True)
class Trees:
    caption: str
    trees: Sequence[Tree]
    folded: bool = False


@dataclass(frozen=True)
class Finding:
    """`points` has a line for each case. `verdict` is shown as a badge, such as "not settled"."""

    headline: str
    detail: str
    points: Sequence[str] = ()
    verdict: str = ""


@dataclass(frozen=True)
class Listing:
    """Text whose lines matter, such as a traceback."""

    caption: str
    text: str


@dataclass(frozen=True)
class Link:
    text: str
    target: str


Block = str | Figure | Table | Trees | Finding | Listing | Link


@dataclass(frozen=True)
class Section:
    """A str is a paragraph. None is left out, so a block with nothing to show needs no test."""

    title: str
    blocks: Sequence[Block | None]


@dataclass(frozen=True)
class Page:
    """`terms` explains the words that the findings use."""

    title: str
    introduction: str
    findings: Sequence[Finding | None]
    sections: Sequence[Section]
    terms: Sequence[tuple[str, str]] = ()
