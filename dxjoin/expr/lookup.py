"""A long CASE that only translates constants, as one search in a table."""

import itertools

from dxjoin import types
from dxjoin.expr.tree import Call, Expr, Literal

_FEW_BRANCHES = 7


def as_lookup(case: Call) -> Expr | None:
    if len(case.args) <= 2 * _FEW_BRANCHES:
        return None
    *branches, default = case.args
    table: dict[Expr, Expr] = {}
    subjects = set()
    for test, result in zip(branches[::2], branches[1::2], strict=True):
        if not (isinstance(test, Call) and test.function in ("eq", "in")):
            return None
        subject, *keys = test.args
        subjects.add(subject)
        if not all(isinstance(k, Literal) and k.type == types.decoded(subject.type) for k in keys):
            return None
        for key in keys:
            table.setdefault(key, result)
    constant = all(isinstance(result, Literal) for result in (*table.values(), default))
    if len(subjects) > 1 or not constant or types.is_float(subject.type):
        return None
    return Call("lookup", (subject, *itertools.chain(*table.items()), default), case.type)
