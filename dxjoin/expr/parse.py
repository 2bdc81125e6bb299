"""SQL text to sqlglot's syntax tree, and the refusal of whatever in it is not understood."""

import re
from typing import Any, ClassVar, NoReturn

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.parsers.duckdb import DuckDBParser
from sqlglot.tokens import Token, TokenType

from dxjoin.errors import QueryError

Syntax = Any
"""A node of sqlglot's tree."""

_DIALECT = DuckDB()
_QUERY_STARTS = (
    TokenType.SELECT,
    TokenType.WITH,
    TokenType.FROM,
    TokenType.VALUES,
    TokenType.L_PAREN,
)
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


class _Parser(DuckDBParser):
    """Leaves calls as they were written, where sqlglot would translate them to its own terms."""

    FUNCTIONS: ClassVar[dict[str, Any]] = {}
    EXTRACT_FUNCTIONS: ClassVar[dict[str, Any]] = {}
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        name: DuckDBParser.FUNCTION_PARSERS[name]
        for name in ("CAST", "TRY_CAST", "EXTRACT", "SUBSTRING", "TRIM", "POSITION")
    }

    def _parse_join(self, *args: Any, **kwargs: Any) -> Any:
        first = self._curr.token_type if self._curr else None
        join = super()._parse_join(*args, **kwargs)
        if join is not None:
            join.meta["comma"] = first == TokenType.COMMA
            # sqlglot would make a cross join of a JOIN whose ON was forgotten.
            if first == TokenType.JOIN and join.kind == "CROSS":
                join.set("kind", None)
        return join


def parse_statement(text: str) -> Syntax:
    tokens = _tokens(text)
    if tokens[0].token_type not in _QUERY_STARTS:
        raise QueryError(f"{tokens[0].text[:40].upper()} is not supported. Write a SELECT query.")
    return _parse(tokens, text)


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


def _parse(tokens: list[Token], text: str) -> Syntax:
    try:
        return _Parser(dialect=_DIALECT).parse(tokens, text)[0]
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
    return node.sql(dialect=_DIALECT, comments=False, unsupported_level=None)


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
