"""A plan, and the names by which a query refers to its columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from dxjoin.errors import QueryError, suggest
from dxjoin.expr.tree import Column, Expr
from dxjoin.plan.logical import Node, Project, Union
from dxjoin.plan.traverse import fresh, settled

Item = tuple[str, Expr]
"""A result column: its name and its value."""


@dataclass(frozen=True)
class Field:
    """A field that is not visible, like a join's second copy of a key, needs its table's name."""

    name: str
    table: str | None
    column: Column
    visible: bool = True


@dataclass(frozen=True, eq=False)
class Relation:
    plan: Node
    fields: tuple[Field, ...]

    def __post_init__(self) -> None:
        settled(self.plan)

    @classmethod
    def of(cls, plan: Node, table: str | None = None) -> "Relation":
        """All the plan's columns, under their own names."""
        return cls(plan, tuple(Field(column.name, table, column) for column in plan.columns))

    @cached_property
    def visible(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if field.visible)

    @cached_property
    def tables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(field.table for field in self.fields if field.table))

    @cached_property
    def _by_name(self) -> dict[str, list[Field]]:
        index: dict[str, list[Field]] = {}
        for field in self.fields:
            index.setdefault(field.name.lower(), []).append(field)
        return index

    def fields_of(self, table: str) -> tuple[Field, ...]:
        found = tuple(field for field in self.fields if _belongs(field, table))
        if not found:
            hint = suggest(table, self.tables) if self.tables else "No table has a name here."
            raise QueryError(f"There is no table {table!r}. {hint}")
        return found

    def find(self, name: str, table: str | None = None) -> Field | None:
        """The field, or None. Case matters only between names that differ in nothing else."""
        found = [
            field
            for field in self._by_name.get(name.lower(), ())
            if (field.visible if table is None else _belongs(field, table))
        ]
        if len({field.name for field in found}) > 1:
            found = [field for field in found if field.name == name] or found
        if len({field.column for field in found}) > 1:
            choices = dict.fromkeys(f"{f.table}.{f.name}" if f.table else f.name for f in found)
            fix = f"Write {' or '.join(choices)}" if len(choices) > 1 else "Give the tables aliases"
            raise QueryError(f"The column name {name!r} is ambiguous. {fix}.")
        return found[0] if found else None

    def resolve(self, name: str, table: str | None = None) -> Field:
        if (field := self.find(name, table)) is not None:
            return field
        known = [field.name for field in (self.fields_of(table) if table else self.visible)]
        hint = suggest(name, known) if known else "The query has no table."
        raise QueryError(f"There is no column {name!r}{f' in {table}' if table else ''}. {hint}")

    def lookup(self, text: str) -> Field:
        """The field for a name given in Python: a column's whole name, or else `table.name`."""
        table, dot, name = text.partition(".")
        if dot and self.find(text) is None and table.lower() in map(str.lower, self.tables):
            return self.resolve(name, table)
        return self.resolve(text)

    def aliased(self, table: str | None) -> "Relation":
        """The visible fields, as those of one table."""
        return Relation(self.plan, tuple(replace(field, table=table) for field in self.visible))

    def fresh(self) -> "Relation":
        """A copy with new column ids, for a second use in one query."""
        plan, new = fresh(self.plan)
        return Relation(plan, tuple(replace(f, column=new[f.column]) for f in self.fields))

    def projected(self, items: Sequence[Item]) -> "Relation":
        """Exactly these columns, in order, each with its own id."""
        exprs: dict[Column, Expr] = {}
        for name, value in items:
            passes = isinstance(value, Column) and value not in exprs and value in self._columns
            column = value if isinstance(value, Column) and passes else Column.new(name, value.type)
            exprs[column] = value
        plan = self.plan
        if tuple(exprs) != plan.columns:
            plan = Project(plan, tuple(exprs.items()))
        names = (name for name, _ in items)
        return Relation(plan, tuple(Field(n, None, c) for n, c in zip(names, exprs, strict=True)))

    def output(self) -> "Relation":
        """The visible fields, over a plan that has just their columns, in order."""
        return self.projected([(field.name, field.column) for field in self.visible])

    @cached_property
    def _columns(self) -> frozenset[Column]:
        return frozenset(self.plan.columns)


def _belongs(field: Field, table: str) -> bool:
    return field.table is not None and field.table.lower() == table.lower()


NO_TABLE = Relation(Union((), ()), ())
"""The scope of an expression that must be a constant."""
