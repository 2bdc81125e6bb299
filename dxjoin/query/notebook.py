"""A Query in a notebook: its schema and its plan as written. Nothing is read to show them."""

from collections.abc import Iterator
from html import escape
from itertools import islice

import pyarrow as pa

from dxjoin import types
from dxjoin.expr import show
from dxjoin.expr.tree import Column
from dxjoin.plan import logical
from dxjoin.plan.logical import Node
from dxjoin.plan.traverse import children

_MOST_COLUMNS = 200
_MOST_LINES = 60
_LONGEST_DETAIL = 160
_CELL = 'style="text-align:left;padding:.1em .8em .1em 0"'


def as_html(schema: pa.Schema, plan: Node) -> str:
    rows = [
        f"<tr><td {_CELL}>{escape(field.name)}</td>"
        f'<td {_CELL}><span style="opacity:.65">{escape(types.describe(field.type))}</span>'
        "</td></tr>"
        for field in islice(schema, _MOST_COLUMNS)
    ]
    if len(schema) > _MOST_COLUMNS:
        rows.append(f"<tr><td {_CELL}>and {len(schema) - _MOST_COLUMNS:,} more</td></tr>")
    lines = list(islice(_lines(plan), _MOST_LINES + 1))
    lines[_MOST_LINES:] = ["..."] * (len(lines) > _MOST_LINES)
    return (
        f"<div><b>Query</b> with {len(schema):,} column{'s' * (len(schema) != 1)}. "
        '<span style="opacity:.65">It has not run: <code>head()</code> shows rows, and '
        "<code>explain()</code> the plan that would run.</span>"
        '<div style="display:flex;flex-wrap:wrap;gap:1em 2em;margin-top:.5em">'
        f'<div style="max-height:24em;overflow:auto"><table>{"".join(rows)}</table></div>'
        '<pre style="flex:1;min-width:20em;margin:0;white-space:pre;overflow:auto;'
        'font-family:monospace">'
        f"{chr(10).join(lines)}</pre></div></div>"
    )


def _lines(root: Node) -> Iterator[str]:
    pending = [(root, "", "")]
    while pending:
        node, first, rest = pending.pop()
        below = (node.plan,) if isinstance(node, logical.Shared) else children(node)
        if (detail := _detail(node)) is None:
            pending.append((below[0], first, rest))
            continue
        if len(detail) > _LONGEST_DETAIL:
            detail = detail[: _LONGEST_DETAIL - 3] + "..."
        yield f"{first}<b>{type(node).__name__.lower()}</b> {escape(detail)}"
        for number, child in enumerate(reversed(below)):
            branch, stem = ("├─ ", "│  ") if number else ("└─ ", "   ")
            pending.append((child, rest + branch, rest + stem))


def _detail(node: Node) -> str | None:
    """None for a node that only passes its first input on."""
    match node:
        case logical.Scan():
            return node.name
        case logical.Filter():
            return show(node.predicate)
        case logical.Project():
            made = (f"{c.name} = {show(e)}" for c, e in node.exprs if not isinstance(e, Column))
            return ", ".join(made) or None
        case logical.Join():
            return f"{node.how} on {show(node.condition)}" if node.condition else "cross"
        case logical.AsOfJoin():
            near = node.nearest
            by = f" by {', '.join(key.left.name for key in node.keys)}" if node.keys else ""
            return f"{node.how}, {near.direction} from {near.left.name} to {near.right.name}{by}"
        case logical.Window():
            by = f" by {', '.join(key.name for key in node.keys)}" if node.keys else ""
            return ", ".join(column.name for column, _ in node.calls) + by
        case logical.Unnest():
            return ", ".join(listed.name for _, listed in node.lists)
        case logical.MapBatches():
            return str(getattr(node.function, "__name__", ""))
        case logical.Aggregate():
            calls = ", ".join(show(call) for _, call in node.aggregates) or "distinct"
            return calls + (f" by {', '.join(key.name for key in node.keys)}" if node.keys else "")
        case logical.Sort():
            return ", ".join(key.column.name + " desc" * key.descending for key in node.keys)
        case logical.Limit():
            count = "all" if node.count is None else f"{node.count:,}"
            return count + (f" after {node.offset:,}" if node.offset else "")
        case logical.Shared() | logical.Checked():
            return None
    return ""
