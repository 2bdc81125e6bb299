"""A join graph under construction, with the operators lifted from between its joins."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from dxjoin.expr import call, can_fail
from dxjoin.expr.tree import Column, Expr, columns_of
from dxjoin.plan.building import select
from dxjoin.plan.derive import extended
from dxjoin.plan.logical import Filter, Join, JoinGraph, Key, KeyClass, Node, Project, Scan
from dxjoin.plan.traverse import children, settled, walk, with_children
from dxjoin.planner.rewrites.push_filters import filtered


@dataclass
class GraphDraft:
    """Means: join `inputs` on `keys` and `predicates`, then apply `lifted` in order.

    A lifted operator's first child is stale: it stands for everything before it.
    """

    inputs: list[Node]
    keys: list[Key] = field(default_factory=list)
    predicates: list[Expr] = field(default_factory=list)
    lifted: list[Project | Filter | Join] = field(default_factory=list)

    def __add__(self, other: "GraphDraft") -> "GraphDraft":
        return GraphDraft(
            self.inputs + other.inputs,
            self.keys + other.keys,
            self.predicates + other.predicates,
            self.lifted + other.lifted,
        )

    def definitions(self) -> dict[Column, Expr]:
        """The columns that lifted projections compute."""
        projects = (step for step in self.lifted if isinstance(step, Project))
        return {column: expr for project in projects for column, expr in project.exprs}

    def sources(self, columns: Iterable[Column]) -> set[int | None]:
        """The inputs that the columns derive from; None stands for a lifted join."""
        definitions = self.definitions()
        owners = {column: i for i, node in enumerate(self.inputs) for column in node.columns}
        return {owners.get(c) for c in _lineage(columns, definitions) if c not in definitions}

    def expose(self, columns: Iterable[Column]) -> dict[Column, Column] | None:
        """The input column that stands for each of these, or None if one has no such column.

        A computed column moves into its input if it reads no other, and cannot fail on the rows
        that the joins would have dropped.
        """
        if not self.lifted:
            return {column: column for column in columns}
        definitions = self.definitions()
        exposed = {column: _original(column, definitions) for column in columns}
        homes: dict[Column, int] = {}
        for column in exposed.values():
            home, *others = self.sources([column]) or {0}
            needed = [c for c in _lineage([column], definitions) if c in definitions]
            if home is None or others or any(can_fail(definitions[c]) for c in needed):
                return None
            for computed in needed:
                if homes.setdefault(computed, home) != home:
                    return None
        for column in (column for column in definitions if column in homes):
            home = homes[column]
            self.inputs[home] = extended(self.inputs[home], [(column, definitions[column])])
        self.lifted = [
            replace(step, exprs=tuple(pair for pair in step.exprs if pair[0] not in homes))
            if isinstance(step, Project)
            else step
            for step in self.lifted
        ]
        return exposed

    def close(self, columns: tuple[Column, ...]) -> Node:
        """The finished plan, with these columns."""
        node = self._graph() if len(self.inputs) > 1 else self.inputs[0]
        for step in self.lifted:
            if isinstance(step, Project):
                node = extended(node, step.exprs)
            else:
                node = with_children(step, (node, *children(step)[1:]))
            settled(node)
        return settled(select(node, columns))

    def _graph(self) -> JoinGraph:
        inputs = list(self.inputs)
        owners = {column: i for i, node in enumerate(inputs) for column in node.columns}
        position = {column: i for i, column in enumerate(owners)}
        classes = []
        for members, nulls_equal in _equal_columns(self.keys):
            chosen: dict[int, Column] = {}
            for column in sorted(members, key=position.__getitem__):
                owner = owners[column]
                if chosen.setdefault(owner, column) != column:
                    equal = call("not_distinct" if nulls_equal else "eq", chosen[owner], column)
                    inputs[owner] = filtered(inputs[owner], [equal])
            classes.append(KeyClass(tuple(chosen.values()), nulls_equal))
        return JoinGraph(
            tuple(inputs), _names(inputs), tuple(classes), tuple(self.predicates), tuple(owners)
        )


def _original(column: Column, definitions: dict[Column, Expr]) -> Column:
    while isinstance(earlier := definitions.get(column), Column):
        column = earlier
    return column


def _lineage(columns: Iterable[Column], definitions: dict[Column, Expr]) -> set[Column]:
    """The columns, and all those that they are computed from."""
    found: set[Column] = set()
    pending = list(columns)
    while pending:
        if (column := pending.pop()) not in found:
            found.add(column)
            pending += columns_of(definitions.get(column))
    return found


def _equal_columns(keys: list[Key]) -> list[tuple[frozenset[Column], bool]]:
    """The sets of columns that the keys link. One strict key keeps nulls out of its whole set."""
    sets: dict[Column, frozenset[Column]] = {}
    for key in keys:
        ends = (sets.get(column, {column}) for column in (key.left, key.right))
        merged = frozenset[Column]().union(*ends)
        sets.update(dict.fromkeys(merged, merged))
    strict = {sets[key.left] for key in keys if not key.nulls_equal}
    in_order = dict.fromkeys(sets[key.left] for key in keys)
    return [(members, members not in strict) for members in in_order]


def _names(inputs: list[Node]) -> tuple[str, ...]:
    """The name of each input's first scan, numbered where it is taken."""
    wanted = [next((n.name for n in walk(node) if isinstance(n, Scan)), "input") for node in inputs]
    names: list[str] = []
    for stem in wanted:
        name, number = stem, 1
        while name in names or (number > 1 and name in wanted):
            number += 1
            name = f"{stem}_{number}"
        names.append(name)
    return tuple(names)
