"""The names that DuckDB gives to result columns that have no alias."""

from collections.abc import Iterable

from sqlglot import exp

from dxjoin.expr.parse import Syntax, bare, written

_SYMBOLS = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.IntDiv: "//",
    exp.Mod: "%",
    exp.Pow: "^",
    exp.DPipe: "||",
    exp.BitwiseAnd: "&",
    exp.BitwiseOr: "|",
    exp.BitwiseLeftShift: "<<",
    exp.BitwiseRightShift: ">>",
    exp.EQ: "=",
    exp.NEQ: "!=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.Is: "IS",
    exp.Like: "~~",
    exp.ILike: "~~*",
    exp.NullSafeEQ: "IS NOT DISTINCT FROM",
    exp.NullSafeNEQ: "IS DISTINCT FROM",
}
# DuckDB quotes every keyword. These are the ones that are likely to name a column or a function.
_KEYWORDS = {
    *("year", "quarter", "month", "week", "day", "hour", "minute", "second", "time"),
    *("if", "left", "right", "nullif", "replace", "days", "hours", "minutes", "seconds"),
    *("class", "comment", "cost", "data", "distance", "group", "index", "key", "label", "level"),
    *("name", "order", "position", "source", "start", "text", "timestamp", "type", "user", "value"),
}


def default_name(node: Syntax) -> str:
    match node := bare(node):
        case exp.Column():
            return ".".join(_quoted(part.name) for part in node.parts)
        case exp.Boolean():
            return str(node.this).lower()
        case exp.Neg() if not isinstance(node.this, exp.Literal):
            return f"(-({default_name(node.this)}))"
        case exp.Not(this=exp.Is(expression=exp.Null())):
            return f"({default_name(node.this.this)} IS NOT NULL)"
        case exp.Not():
            return f"(NOT {default_name(node.this)})"
        case exp.And() | exp.Or():
            return f"({_listed(node.flatten(unnest=False), f' {node.key.upper()} ')})"
        case exp.Between():
            limits = _listed((node.args["low"], node.args["high"]), " AND ")
            return f"({default_name(node.this)} BETWEEN {limits})"
        case exp.In() if node.expressions:
            return f"({default_name(node.this)} IN ({_listed(node.expressions)}))"
        case exp.Anonymous():
            return _call(node.name.lower(), node.expressions)
        case exp.Bracket(expressions=[key]) if not isinstance(key, exp.Slice):
            return f"{default_name(node.this)}[{default_name(key)}]"
        case exp.Dot(expression=exp.Identifier()):
            return f"({default_name(node.this)}).{_quoted(node.expression.name)}"
        case exp.Order():
            keys = (
                default_name(k.this) + " DESC" * bool(k.args.get("desc")) for k in node.expressions
            )
            return f"{default_name(node.this) if node.this else ''} ORDER BY {', '.join(keys)}"
        case exp.Distinct():
            return f"DISTINCT {_listed(node.expressions)}"
        case exp.Filter():
            return f"{default_name(node.this)} FILTER (WHERE {default_name(node.expression.this)})"
        case exp.Substring() | exp.Trim() | exp.If():
            return f'"{node.key}"({_listed(node.iter_expressions())})'
        case exp.Extract():
            return f"date_part('{node.this.name}', {default_name(node.expression)})"
        case exp.Cast():
            type_name = written(node.to).replace("TEXT", "VARCHAR")
            type_name = "INTEGER" if type_name == "INT" else type_name
            word = "TRY_CAST" if isinstance(node, exp.TryCast) else "CAST"
            return f"{word}({default_name(node.this)} AS {type_name})"
        case exp.Case() if not node.this:
            branches = "".join(
                f" WHEN ({default_name(branch.this)}) THEN ({default_name(branch.args['true'])})"
                for branch in node.args["ifs"]
            )
            return (
                f"CASE {branches} ELSE {default_name(node.args.get('default') or exp.Null())} END"
            )
    if symbol := _SYMBOLS.get(type(node)):
        symbol = f"!{symbol}" if node.args.get("negate") else symbol
        return f"({_listed((node.this, node.expression), f' {symbol} ')})"
    return written(node)


def _listed(nodes: Iterable[Syntax], separator: str = ", ") -> str:
    return separator.join(map(default_name, nodes))


def _call(name: str, args: list[Syntax]) -> str:
    if name == "count" and all(isinstance(arg, exp.Star) for arg in args):
        return "count_star()"
    if name in ("coalesce", "ifnull"):
        name = "COALESCE"
    return f"{_quoted(name)}({_listed(args)})"


def _quoted(name: str) -> str:
    plain = name.isidentifier() and name.lower() not in _KEYWORDS
    return name if plain else '"' + name.replace('"', '""') + '"'


def unique_names(names: Iterable[str]) -> list[str]:
    """A repeated name is numbered: k, k_1, k_2."""
    taken: dict[str, None] = {}
    for name in names:
        unique, number = name, 0
        while unique in taken:
            number += 1
            unique = f"{name}_{number}"
        taken[unique] = None
    return list(taken)
