"""SQL text to sqlglot's syntax tree, and the refusal of whatever in it is not understood."""

import re
from typing import Any, NoReturn

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ErrorLevel, ParseError, SqlglotError
from sqlglot.tokens import Token, TokenType

from dxjoin.errors import QueryError
from dxjoin.expr.depth import MOST_LEVELS, too_deep
from dxjoin.expr.marks import marked, unmarked
from dxjoin.expr.parameters import Parameters, numbered, supply

Syntax = Any
"""A node of sqlglot's tree."""

_DIALECT: Any = DuckDB()
_DIALECT.INDEX_OFFSET = 0  # Or some versions of sqlglot make `l[1]` into `l[0]`.
_QUERY_STARTS = (
    TokenType.SELECT,
    TokenType.WITH,
    TokenType.FROM,
    TokenType.VALUES,
    TokenType.L_PAREN,
)
_NESTING = {
    **dict.fromkeys((TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE, TokenType.CASE), 1),
    **dict.fromkeys((TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE, TokenType.END), -1),
}
_PREFIXES = {TokenType.NOT, TokenType.DASH, TokenType.PLUS, TokenType.TILDE}
_CLAUSES = {
    "sample": "TABLESAMPLE",
    "pivots": "PIVOT",
    "windows": "WINDOW",
    "laterals": "LATERAL",
    "locks": "FOR UPDATE",
    "recursive": "WITH RECURSIVE",
    "db": "A name with a schema",
    "limit_options": "LIMIT with PERCENT or WITH TIES",
}


def parse_statement(text: str, parameters: Parameters = None) -> Syntax:
    tokens = _tokens(text)
    if tokens[0].token_type not in _QUERY_STARTS:
        raise QueryError(f"{tokens[0].text[:40].upper()} is not supported. Write a SELECT query.")
    return _parse(tokens, text, parameters)


def parse_expression(text: str) -> Syntax:
    """One item of a select list: an expression, perhaps with an alias, or a star."""
    select = _parse([Token(TokenType.SELECT, "SELECT"), *_tokens(text)], text)
    clauses = [name for name, value in select.args.items() if value]
    if clauses != ["expressions"] or len(select.expressions) != 1:
        raise QueryError(f"{text!r} is not one SQL expression.")
    return select.expressions[0]


def _tokens(text: str) -> list[Token]:
    if not isinstance(text, str):
        raise QueryError(f"Expected SQL text, not {type(text).__name__}.")
    try:
        tokens = _DIALECT.tokenize(text)
    except SqlglotError:
        raise QueryError(f"Cannot read {_brief(text)!r}: a quote or comment is open.") from None
    while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
        tokens.pop()
    if not tokens:
        raise QueryError("The SQL text is empty.")
    if any(token.token_type == TokenType.SEMICOLON for token in tokens):
        raise QueryError("Several statements are not supported. Give one at a time.")
    return tokens


def _parse(tokens: list[Token], text: str, parameters: Parameters = None) -> Syntax:
    _check_nesting(tokens)
    tree = _tree(marked(numbered(tokens)), text)
    supply(unmarked(tree), parameters)
    return tree


def _check_nesting(tokens: list[Token]) -> None:
    depth = prefixes = 0
    for token in tokens:
        depth += _NESTING.get(token.token_type, 0)
        prefixes = prefixes + 1 if token.token_type in _PREFIXES else 0
        if depth + prefixes > MOST_LEVELS:
            raise too_deep()


def _tree(tokens: list[Token], text: str) -> Syntax:
    try:
        return _DIALECT.parser().parse(tokens, text)[0]
    except ParseError as error:
        place = error.errors[0] if error.errors else {}
        near = f"{place.get('start_context') or ''}{place.get('highlight') or ''}"
        reason = re.sub(r"Required keyword.*", "Something is missing", place.get("description", ""))
        reason = re.sub(r" but got <.*", "", reason, flags=re.DOTALL) or "Invalid SQL"
        raise QueryError(
            f"Syntax error on line {place.get('line', 1)}, "
            f"at the end of {' '.join(near.split())[-50:]!r}: {reason}."
        ) from None


def _brief(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 70 else f"{text[:67]}..."


def written(node: Syntax) -> str:
    """The node as SQL text."""
    return node.sql(dialect=_DIALECT, comments=False, unsupported_level=ErrorLevel.IGNORE)


def refuse(what: str, node: Syntax = None) -> NoReturn:
    where = "" if node is None else f": {_brief(written(node))}"
    raise QueryError(f"{what} is not supported{where}. See docs/sql.md for what is.")


def refuse_node(node: Syntax) -> NoReturn:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(node).__name__).upper()
    refuse("A window function (OVER)" if isinstance(node, exp.Window) else words, node)


def allow(node: Syntax, *handled: str) -> None:
    """Refuse the node if it has any part but these, so that none is silently ignored."""
    for name, value in node.args.items():
        if value and name not in handled:
            refuse(_CLAUSES.get(name) or name.strip("_").replace("_", " ").upper(), node)


def bare(node: Syntax) -> Syntax:
    """The node without the parentheses around it."""
    while isinstance(node, exp.Paren):
        node = node.this
    return node
