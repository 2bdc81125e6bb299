"""The tree that `explain` returns, as text, as HTML and as a dict."""

import html
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from dask.utils import format_bytes


@dataclass(frozen=True, repr=False)
class Plan:
    """A tree of operators. `rows` is None unless the query ran."""

    op: str
    detail: str
    estimated_rows: int
    rows: int | None
    children: tuple["Plan", ...]
    facts: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {
            "op": self.op,
            "detail": self.detail,
            "estimated_rows": self.estimated_rows,
            "rows": self.rows,
            **self.facts,
            "children": [child.to_dict() for child in self.children],
        }

    def walk(self) -> Iterator["Plan"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _repr_html_(self) -> str:
        notes = "".join(f"<br><small>{html.escape(note)}</small>" for note in self.notes)
        children = "".join(child._repr_html_() for child in self.children)
        return (
            '<div style="font-family:monospace;text-align:left">'
            f"<b>{self.op}</b> {html.escape(self.detail)} "
            f'<span style="opacity:.65">[{self._figures()}]</span>{notes}'
            '<div style="margin:.3em 0 .3em .4em;padding-left:1.2em;border-left:1px solid #999">'
            f"{children}</div></div>"
        )

    def _figures(self) -> str:
        figures = [f"estimated {self.estimated_rows:,} rows"]
        if self.rows is not None:
            figures.append(f"real {self.rows:,}")
        if "seconds" in self.facts:
            figures.append(f"{self.facts['seconds']:.3f} s")
        figures += [
            f"{format_bytes(amount)} {name.removeprefix('bytes_')}"
            for name, amount in self.facts.items()
            if name.startswith("bytes_")
        ]
        return ", ".join(figures)

    def _lines(self) -> list[str]:
        lines = [f"{self.op} {self.detail}".rstrip() + f"  [{self._figures()}]"]
        lines += [("│  " if self.children else "   ") + note for note in self.notes]
        for number, child in enumerate(self.children, 1):
            first, rest = ("└─ ", "   ") if number == len(self.children) else ("├─ ", "│  ")
            lines += [(rest if n else first) + line for n, line in enumerate(child._lines())]
        return lines
