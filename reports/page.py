"""What a report is made of. All text is plain text: the template escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass

import matplotlib.figure


@dataclass(frozen=True)
class Figure:
    """Shown in the page, and saved beside it as `<experiment>-<name>.png`."""

    name: str
    figure: matplotlib.figure.Figure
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


Block = str | Figure | Table | Trees


@dataclass(frozen=True)
class Section:
    """A str is a paragraph. None is left out, so a block with nothing to show needs no test."""

    title: str
    blocks: Sequence[Block | None]


@dataclass(frozen=True)
class Finding:
    headline: str
    detail: str


@dataclass(frozen=True)
class Page:
    title: str
    introduction: str
    findings: Sequence[Finding | None]
    sections: Sequence[Section]
