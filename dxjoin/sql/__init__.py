"""SQL to logical plans.

`relation` names a plan's columns, for SQL and the Python calls alike. `expressions` binds SQL text
over one relation, through `binder` and `functions`. `statement` binds a whole query: its FROM in
`from_clause`, the other clauses in `select`, and windows and unnests in `late_calls`. `subqueries`,
`subquery_joins` and `decorrelate` turn nested queries into joins.
sqlglot, which only parses, is imported when the first text is bound.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from dxjoin.sql.relation import Field, Relation

if TYPE_CHECKING:
    from dxjoin.expr.parameters import Parameters

__all__ = ["Field", "Relation", "bind_statement"]


def bind_statement(
    text: str, tables: Callable[[str], Relation], parameters: "Parameters" = None
) -> Relation:
    """The query's result. `tables` opens a table by its name as written, or raises."""
    from dxjoin.sql.statement import bind

    return bind(text, tables, parameters)
