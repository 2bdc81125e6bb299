"""A whole query: common table expressions, set operations and VALUES, around its SELECTs."""

from collections.abc import Callable, Sequence
from functools import cache, partial

from sqlglot import exp

from dxjoin.errors import QueryError
from dxjoin.expr import cast
from dxjoin.expr.parameters import Parameters
from dxjoin.expr.parse import Syntax, allow, parse_statement, refuse_node
from dxjoin.expr.tree import Column, conjunction
from dxjoin.plan.building import select
from dxjoin.plan.derive import same_values, shared
from dxjoin.plan.logical import Aggregate, Join, Limit, Node, Union
from dxjoin.plan.traverse import walk
from dxjoin.plan.windowing import Over, numbered
from dxjoin.sql.aggregate_functions import AGGREGATE_NAMES
from dxjoin.sql.binder import Binder
from dxjoin.sql.decorrelate import free_columns
from dxjoin.sql.expressions import depth_checked
from dxjoin.sql.from_clause import FromClause, constant_rows, named, stacked_type
from dxjoin.sql.relation import NO_TABLE, Relation
from dxjoin.sql.select import ENDING, bind_ending, bind_select

Tables = Callable[[str], Relation]


@depth_checked()
def bind(text: str, tables: Tables, parameters: Parameters = None) -> Relation:
    return _query(cache(tables), parse_statement(text, parameters), ())


def _query(tables: Tables, node: Syntax, outer: tuple[Relation, ...]) -> Relation:
    """The result, whose plan has exactly its columns."""
    if clause := node.args.get("with_"):
        allow(clause, "expressions")
        names = [definition.alias.lower() for definition in clause.expressions]
        for definition in clause.expressions:
            if names.count(definition.alias.lower()) > 1:
                raise QueryError(f"WITH defines {definition.alias!r} twice. Rename one.")
            tables = _with_table(tables, definition, node, outer)
    match node:
        case exp.Select():
            clause = FromClause(lambda name: tables(name).fresh(), partial(_query, tables), outer)
            return bind_select(node, clause)
        case exp.Subquery():
            allow(node, "this", "alias", "with_", *ENDING)
            result = _query(tables, node.this, outer)
        case exp.Values():
            allow(node, "expressions", "alias", *ENDING)
            bind_cell = Binder((NO_TABLE,)).bind
            result = constant_rows([[*map(bind_cell, row.expressions)] for row in node.expressions])
        case exp.SetOperation():
            result = _combined(node, [_query(tables, part, outer) for part in _operands(node)])
        case _:
            refuse_node(node)
    return bind_ending(node, result)


def _with_table(
    tables: Tables, definition: Syntax, user: Syntax, outer: tuple[Relation, ...]
) -> Tables:
    """The tables, and one that WITH defines. It is bound when it is first used."""
    allow(definition, "this", "alias", "materialized")
    name = definition.alias.lower()

    @cache
    def defined() -> Relation:
        relation = named(_query(tables, definition.this, outer), definition.args["alias"])
        uses = [table for table in user.find_all(exp.Table) if table.name.lower() == name]
        # Scans and joins are better repeated, where each use can send its own keys into them.
        kinds = Aggregate | Limit | Join if all(map(_is_only_grouped, uses)) else Aggregate | Limit
        costly = any(isinstance(node, kinds) for node in walk(relation.plan))
        if len(uses) > 1 and costly and not free_columns(relation.plan):
            return Relation(shared(relation.plan), relation.fields)
        return relation

    return lambda wanted: defined() if wanted.lower() == name else tables(wanted)


def _is_only_grouped(table: Syntax) -> bool:
    """Whether the table is all that an aggregating query reads, outside any WHERE."""
    query = table.parent_select
    if query is None or query.args.get("joins") or table.find_ancestor(exp.Where):
        return False
    calls = (call for item in query.expressions for call in item.find_all(exp.Anonymous))
    return bool(query.args.get("group")) or any(x.name.lower() in AGGREGATE_NAMES for x in calls)


def _operands(node: Syntax) -> list[Syntax]:
    """The queries that are combined. A run of the same UNION is taken as one."""
    operands = []
    while True:
        allow(node, "this", "expression", "distinct", "with_", *ENDING)
        operands.append(node.expression)
        left = node.this
        both_unions = isinstance(node, exp.Union) and isinstance(left, exp.Union)
        if not both_unions or left.args.get("distinct") != node.args.get("distinct"):
            return [left, *reversed(operands)]
        node = left


def _combined(node: Syntax, parts: Sequence[Relation]) -> Relation:
    word, distinct = node.key.upper(), node.args.get("distinct")
    if len(widths := {len(part.fields) for part in parts}) > 1:
        raise QueryError(f"The queries of a {word} select {min(widths)} and {max(widths)} columns.")
    columns = tuple(
        Column.new(first.name, stacked_type([f.column for f in (first, *rest)], f"The {word}"))
        for first, *rest in zip(*(part.fields for part in parts), strict=True)
    )
    inputs = [
        part.projected(
            [(c.name, cast(f.column, c.type)) for c, f in zip(columns, part.fields, strict=True)]
        )
        for part in parts
    ]
    plan: Node = Union(tuple(part.plan for part in inputs), columns)
    if not isinstance(node, exp.Union):
        left, right = (part.plan for part in inputs)
        if not distinct:  # A row's nth copy is matched only by an nth copy.
            left, right = (numbered(side, Over(side.columns))[0] for side in (left, right))
        same = conjunction(same_values(left.columns, right.columns))
        plan = Join(left, right, "semi" if word == "INTERSECT" else "anti", same)
        plan = select(plan, inputs[0].plan.columns)
    plan = Aggregate(plan, plan.columns) if distinct else plan
    names = (column.name for column in columns)
    return Relation(plan, ()).projected(list(zip(names, plan.columns, strict=True)))
