"""The parameters `$name`, `$1` and `?`. Each one's value is put beside it in the syntax tree."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from sqlglot.tokens import Token, TokenType

from dxjoin.errors import OptionError, QueryError, suggest

Parameters = Mapping[str, Any] | Sequence[Any] | None
"""Values by name, or in the order of their numbers."""


def numbered(tokens: list[Token]) -> list[Token]:
    """The tokens with `$1`, `$2` and so on for each `?`, as the tree forgets the text's order."""
    result, numbers = [], itertools.count(1)
    for token in tokens:
        if token.token_type == TokenType.PLACEHOLDER:
            place = token.line, token.col, token.start, token.end
            result.append(Token(TokenType.PARAMETER, "$", *place))
            token = Token(TokenType.NUMBER, str(next(numbers)), *place)
        result.append(token)
    return result


def supply(placeholders: Sequence[Any], parameters: Parameters) -> None:
    """Every placeholder must have a value, and every value a placeholder."""
    if isinstance(parameters, Mapping):
        values = {str(name).lower(): value for name, value in parameters.items()}
    elif parameters is None or isinstance(parameters, list | tuple):
        values = {str(number): value for number, value in enumerate(parameters or (), 1)}
    else:
        raise OptionError("parameters is a dict for $name, or a list for ? and $1.")
    for node in placeholders:
        if (name := node.name.lower()) not in values:
            hint = suggest(name, values) if values else "Pass it to dx.sql in parameters=."
            raise QueryError(f"The parameter ${node.name} has no value. {hint}")
        node.meta["value"] = values[name]
    if unused := values.keys() - {node.name.lower() for node in placeholders}:
        raise QueryError(f"The query has no parameter ${min(unused)}, but a value is given for it.")
