"""The text of `DataFrame.query`, as the Dask series that it stands for."""

import ast
import io
import operator
import tokenize
from collections.abc import Mapping
from functools import reduce
from typing import Any

from dxjoin.dataframe.columns.value import Refused, require

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Not: operator.invert,
    ast.Invert: operator.invert,
    ast.USub: operator.neg,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_VARIABLE = "dxjoin_variable_"
_SPELLINGS = {"&": " and ", "|": " or ", "@": f" {_VARIABLE}"}
_UNUSUAL = "its text is not plain comparisons and arithmetic"


def parsed(text: str, frame: Any, variables: Mapping[str, Any]) -> Any:
    names = {f"{_VARIABLE}{name}": value for name, value in variables.items()}
    try:
        tokens = [x.string for x in tokenize.generate_tokens(io.StringIO(text.strip()).readline)]
        # As in pandas, & and | bind as loosely as `and` and `or`.
        spelled = "".join(_SPELLINGS.get(token, f"{token} ") for token in tokens)
        result = _value(ast.parse(spelled.strip(), mode="eval").body, frame, names)
    except (SyntaxError, tokenize.TokenError, TypeError, ValueError):
        raise Refused(_UNUSUAL) from None
    require(hasattr(result, "expr"), _UNUSUAL)
    return result


def _value(node: ast.expr, frame: Any, names: Mapping[str, Any]) -> Any:
    def value(node: ast.expr) -> Any:
        return _value(node, frame, names)

    match node:
        case ast.Constant(constant):
            return constant
        case ast.Name(name) if name in names:
            return names[name]
        case ast.Name(name) if name in frame.columns:
            return frame[name]
        case ast.List(items) | ast.Tuple(items):
            return list(map(value, items))
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](value(operand))
        case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
            return _OPERATORS[type(operation)](value(left), value(right))
        case ast.BoolOp(word, operands):
            return reduce(_OPERATORS[type(word)], map(value, operands))
        case ast.Compare(first, signs, rest):
            values = list(map(value, [first, *rest]))
            return reduce(operator.and_, map(_compared, signs, values, values[1:]))
    raise Refused(_UNUSUAL)


def _compared(sign: ast.cmpop, left: Any, right: Any) -> Any:
    # pandas reads `==` with text or a list as `in`.
    equality = isinstance(sign, ast.Eq | ast.NotEq)
    if equality and isinstance(left, str | list):
        left, right = right, left
    if isinstance(sign, ast.In | ast.NotIn) or (equality and isinstance(right, str | list)):
        require(hasattr(left, "expr") and isinstance(right, str | list | tuple | set), _UNUSUAL)
        found = left.isin([right] if isinstance(right, str) else list(right))
        return ~found if isinstance(sign, ast.NotIn | ast.NotEq) else found
    require(type(sign) in _OPERATORS, _UNUSUAL)
    return _OPERATORS[type(sign)](left, right)
