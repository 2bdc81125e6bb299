"""The joins of a plan in the order in which they were written, each with its keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from dxjoin.expr.tree import Call, Expr, columns_of, conjunction, conjuncts
from dxjoin.plan.building import reads_only, where
from dxjoin.plan.logical import AsOfJoin, Checked, Filter, Join, Node, Scan, Shared
from dxjoin.plan.traverse import children, transform, walk


@dataclass(frozen=True)
class KeyPair:
    left: Expr
    right: Expr
    nulls_equal: bool


@dataclass(frozen=True)
class WrittenJoin:
    node: Join | AsOfJoin
    keys: Sequence[KeyPair]
    others: Sequence[Expr]
    """The rest of the condition."""


def written_joins(plan: Node) -> Iterator[WrittenJoin]:
    """Those below a join come before it."""
    pending, tokens = [(_plain(plan), False)], set()
    while pending:
        node, entered = pending.pop()
        if entered and isinstance(node, Join | AsOfJoin):
            yield _divided(node)
        elif isinstance(node, Shared) and node.token not in tokens:
            tokens.add(node.token)
            pending.append((node.plan, False))
        elif not entered:
            pending.append((node, True))
            pending += [(child, False) for child in reversed(children(node))]


def tables_of(plan: Node) -> str:
    names = list(dict.fromkeys(node.name for node in walk(plan) if isinstance(node, Scan)))
    return " + ".join(names if len(names) <= 3 else [names[0], f"{len(names) - 1} more"]) or "rows"


def _plain(plan: Node) -> Node:
    """Without `validate`, whose failure is a reason to ask, and with WHERE's joins as joins."""
    copies: dict[str, Node] = {}

    def rule(node: Node) -> Node:
        match node:
            case Checked():
                return node.child
            case Shared():
                if node.token not in copies:
                    copies[node.token] = transform(node.plan, rule)
                return replace(node, plan=copies[node.token])
            case Filter(child=Join(how="inner", condition=None)):
                return _linked(_listed(node.child), conjuncts(node.predicate))
        return node

    return transform(plan, rule)


def _listed(node: Node) -> list[Node]:
    """The tables of `FROM a, b, c`."""
    tables = []
    while isinstance(node, Join) and node.how == "inner" and node.condition is None:
        tables.append(node.right)
        node = node.left
    return [node, *reversed(tables)]


def _linked(tables: list[Node], terms: list[Expr]) -> Node:
    """Each step takes the first table that a term links to those before it."""

    def linking(table: Node) -> list[Expr]:
        before, own = set(plan.columns), set(table.columns)
        return [
            term
            for term in terms
            if reads_only(term, before | own)
            and not (reads_only(term, before) or reads_only(term, own))
        ]

    plan = tables.pop(0)
    while tables:
        table = next((table for table in tables if linking(table)), tables[0])
        used = linking(table)
        tables.remove(table)
        terms = [term for term in terms if term not in used]
        plan = Join(plan, table, "inner", conjunction(used))
    return where(plan, terms)


def _divided(join: Join | AsOfJoin) -> WrittenJoin:
    if isinstance(join, AsOfJoin):
        pairs = [KeyPair(key.left, key.right, key.nulls_equal) for key in join.keys]
        near = join.nearest
        sign = {"backward": "g", "forward": "l"}.get(near.direction)
        function = sign + ("t" if near.strict else "e") if sign else "nearest"
        rule = Call(function, (near.left, near.right), pa.bool_())
        return WrittenJoin(join, pairs, [rule, *conjuncts(join.condition)])
    left, right, keys, others = set(join.left.columns), set(join.right.columns), [], []
    for term in conjuncts(join.condition):
        match term:
            case Call("eq" | "not_distinct", (a, b)) if columns_of(a) and columns_of(b):
                a, b = (b, a) if reads_only(a, right) else (a, b)
                if reads_only(a, left) and reads_only(b, right):
                    keys.append(KeyPair(a, b, term.function == "not_distinct"))
                    continue
        others.append(term)
    return WrittenJoin(join, keys, others)
