"""SQL to logical plans.

`relation` names a plan's columns, for SQL and the Python calls alike. `expressions` binds SQL text
over one relation, through `binder` and `functions`. `statement` binds a whole query: `tables` its
FROM, `select` the other clauses, and `subqueries` and `decorrelate` turn nested queries into joins.
sqlglot, which only parses, is imported when the first text is bound.
"""

from collections.abc import Callable

from dxjoin.sql.relation import Field, Relation

__all__ = ["Field", "Relation", "bind_statement"]


def bind_statement(text: str, tables: Callable[[str], Relation]) -> Relation:
    """The query's result. `tables` opens a table by its name as written, or raises."""
    from dxjoin.sql.statement import bind

    return bind(text, tables)
