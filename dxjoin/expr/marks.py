"""Keeping what sqlglot's parser would lose: calls as they were written, and how a join was.

A compiled parser cannot be subclassed, so tokens are marked on the way in, and the marks are read
from the tree.
"""

from itertools import pairwise
from typing import Any

from sqlglot import exp
from sqlglot.parsers.duckdb import DuckDBParser
from sqlglot.tokens import Token, TokenType

_MARK = "\0"
_OWN_SYNTAX = {"CAST", "TRY_CAST", "EXTRACT", "SUBSTRING", "TRIM", "POSITION", "CASE", "IF", "MAP"}
_TRANSLATED = {*DuckDBParser.FUNCTIONS, *DuckDBParser.FUNCTION_PARSERS} - _OWN_SYNTAX
_WEEKDAYS = ("DAYOFWEEK", "DOW", "WEEKDAY")
"""The parts whose EXTRACT it translates too."""
_NAMES = {*DuckDBParser.FUNC_TOKENS, TokenType.IDENTIFIER}
_BEFORE_STAR_CLAUSE = (TokenType.STAR, TokenType.R_PAREN, TokenType.VAR, TokenType.IDENTIFIER)
_JOIN_WORDS = (TokenType.JOIN, TokenType.CROSS)


def marked(tokens: list[Token]) -> list[Token]:
    """A function whose name is marked is unknown to sqlglot, which then leaves the call alone."""
    for number, (token, following) in enumerate(pairwise(tokens)):
        kind, word = token.token_type, token.text.upper()
        token.comments = [word] if kind in _JOIN_WORDS else []
        before = tokens[number - 1]
        if following.token_type == TokenType.L_PAREN:
            # The REPLACE of a star is no call. It follows the star, or its EXCLUDE.
            in_star = kind == TokenType.REPLACE and before.token_type in _BEFORE_STAR_CLAUSE
            if word in _TRANSLATED and kind in _NAMES and not in_star:
                token.text += _MARK
        elif word in _WEEKDAYS and tokens[number - 2].text.upper() == "EXTRACT":
            token.text += _MARK
    return tokens


def unmarked(tree: Any) -> list[Any]:
    """Takes the marks off, and gives the tree's placeholders."""
    placeholders = []
    for node in tree.walk():
        name = node.args.get("this")
        is_text = isinstance(node, exp.Literal) and not isinstance(node.parent, exp.Extract)
        if isinstance(name, str) and not is_text:
            node.args["this"] = name.removesuffix(_MARK)
        if isinstance(node, exp.Join):
            words = node.comments or ()
            node.meta["comma"] = not words
            # sqlglot would make a cross join of a JOIN whose ON was forgotten.
            if node.kind == "CROSS" and "CROSS" not in words:
                node.set("kind", None)
        elif isinstance(node, exp.Placeholder):
            placeholders.append(node)
    return placeholders
