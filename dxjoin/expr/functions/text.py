"""String functions. Positions count characters, from 1."""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import QueryError
from dxjoin.expr.functions.base import (
    BIGINT,
    BOOLEAN,
    TEXT,
    BadValueError,
    Function,
    Rule,
    Signature,
    a_text,
    an_integer,
    constant,
    on_values,
    simple,
    takes,
    takes_many,
    unless_null,
)
from dxjoin.expr.functions.nested import span
from dxjoin.expr.tree import Call, Expr, Literal

_LONGEST = 2**20


def _printed(arg: Expr) -> pa.DataType:
    return arg.type if types.is_text(arg.type) else TEXT


def _like_tokens(pattern: str, escape: str) -> list[tuple[str, bool]]:
    """The pattern's characters, each with whether it is a wildcard."""
    tokens = []
    characters = iter(pattern)
    for character in characters:
        if character != escape:
            tokens.append((character, character in "%_"))
        elif escaped := next(characters, ""):
            tokens.append((escaped, False))
        else:
            raise QueryError(f"The LIKE pattern {pattern!r} ends with its escape character.")
    return tokens


def _like_rule(args: Sequence[Expr]) -> Signature | None:
    signature = takes(a_text, a_text, a_text, gives=BOOLEAN, optional=1)(args)
    if signature is not None and len(args) == 3:
        escape = constant(args[2], "ESCAPE") or ""
        if len(escape) > 1:
            raise QueryError(f"ESCAPE takes one character, not {escape!r}.")
        _like_tokens(constant(args[1], "A LIKE pattern with ESCAPE") or "", escape)
    return signature


def _like(call: Call, text: pl.Expr, pattern: pl.Expr, *_: pl.Expr) -> pl.Expr:
    if not isinstance(call.args[1], Literal):
        regex = pattern.str.escape_regex().str.replace_many(["%", "_"], [".*", "."])
        return text.str.contains("(?s)^" + regex + "$")
    written, escape = [*(constant(arg, "A pattern") for arg in call.args[1:]), ""][:2]
    if written is None:
        return pl.lit(None, pl.Boolean)
    tokens = _like_tokens(written, escape)
    open_start, open_end = tokens[:1] == [("%", True)], tokens[-1:] == [("%", True)]
    tokens = tokens[open_start : len(tokens) - open_end]
    if any(wild for _, wild in tokens):
        wildcards = {"%": ".*", "_": "."}
        body = "".join(wildcards[c] if wild else pl.escape_regex(c) for c, wild in tokens)
        return text.str.contains(f"(?s){'' if open_start else '^'}{body}{'' if open_end else '$'}")
    fixed = "".join(character for character, _ in tokens)
    if open_start:
        return text.str.contains(fixed, literal=True) if open_end else text.str.ends_with(fixed)
    return text.str.starts_with(fixed) if open_end else text == fixed


def _length(text: pl.Expr) -> pl.Expr:
    return text.str.len_chars().cast(pl.Int64)


def _substring(call: Call, text: pl.Expr, start: pl.Expr, count: pl.Expr | None = None) -> pl.Expr:
    match call.args[1:]:
        case (Literal(int(first)),) if first > 0:
            return text.str.slice(first - 1)
        case (Literal(int(first)), Literal(int(length))) if first > 0 and length >= 0:
            return text.str.slice(first - 1, length)
    begin = pl.when(start < 0).then(_length(text) + start).otherwise(start - 1)
    if count is None:
        return text.str.slice(begin.clip(0))
    low = (begin + count.clip(upper_bound=0)).clip(0)
    high = (begin + count.clip(0, 2**32)).clip(0)
    return text.str.slice(low, high - low)


def _slice(text: pl.Expr, first: pl.Expr, last: pl.Expr) -> pl.Expr:
    return unless_null(text.str.slice(*span(_length(text), first, last)), first, last)


def _position(text: pl.Expr, part: pl.Expr) -> pl.Expr:
    # `find` counts bytes, so measure the text before the match instead.
    before = _length(text.str.split(part).list.first())
    found = pl.when(part == "").then(1).otherwise(before + 1).fill_null(1)
    return text.str.contains(part, literal=True).cast(pl.Int64) * found


def _split_part(text: pl.Expr, separator: pl.Expr, number: pl.Expr) -> pl.Expr:
    part = text.str.split(separator).list.get(number - (number > 0), null_on_oob=True)
    found = pl.when(number != 0).then(part).fill_null("")
    return unless_null(found, text, separator, number)


def _replace(call: Call, text: pl.Expr, old: pl.Expr, new: pl.Expr) -> pl.Expr:
    match call.args[1:]:
        case (Literal(str(before)), Literal(str(after))) if before:
            return text.str.replace_all(before, after, literal=True)
    replaced = pl.when(old == "").then(text).otherwise(text.str.split(old).list.join(new))
    return unless_null(replaced, new)


def _trimmer(method: str) -> Function:
    def trim(text: pl.Expr, characters: pl.Expr | None = None) -> pl.Expr:
        strip = getattr(text.str, method)
        return strip(" ") if characters is None else unless_null(strip(characters), characters)

    return simple(takes(a_text, a_text, gives=TEXT, optional=1), trim)


def _with_constants(rule: Rule, what: str) -> Rule:
    """The rule, for a function whose arguments after the first must be constants."""

    def checked(args: Sequence[Expr]) -> Signature | None:
        for arg in args[1:]:
            constant(arg, what)
        return rule(args)

    return checked


def _pad_rule(args: Sequence[Expr]) -> Signature | None:
    signature = _with_constants(takes(a_text, an_integer, a_text, gives=TEXT), "Padding")(args)
    width = signature and constant(args[1], "Padding")
    if isinstance(width, str) or (width or 0) > _LONGEST:
        raise QueryError(f"The width of a padding is a number up to {_LONGEST:,}.")
    return signature


def _repeat(call: Call, text: pl.Series, times: pl.Series) -> pl.Series:
    times = times.clip(0, _LONGEST + 1)
    if (text.str.len_chars() * times > _LONGEST).any():
        raise BadValueError(f"the result is longer than {_LONGEST:,} characters")
    pairs = zip(text.to_list(), times.to_list(), strict=True)
    return pl.Series([None if s is None or n is None else s * n for s, n in pairs], dtype=pl.String)


def _translate(call: Call, text: pl.Expr, *_: pl.Expr) -> pl.Expr:
    old, new = (constant(arg, "The characters") for arg in call.args[1:])
    table = {letter: new[old.index(letter) :][:1] for letter in old}
    return text.str.replace_many(table) if table else text


def _strip_accents(text: pl.Expr) -> pl.Expr:
    return text.str.normalize("NFD").str.replace_all(r"\p{M}", "").str.normalize("NFC")


def _pad(call: Call, text: pl.Expr, *_: pl.Expr) -> pl.Expr:
    width, fill = (constant(arg, "Padding") for arg in call.args[1:])
    width = max(width, 0)
    padding = pl.lit((fill * width)[:width]).str.head((width - _length(text)).clip(0))
    kept = text.str.head(width)
    return padding + kept if call.function == "lpad" else kept + padding


def _regexp_replace(call: Call, text: pl.Expr, *_: pl.Expr) -> pl.Expr:
    pattern, new, flags = [*(constant(arg, "A pattern") for arg in call.args[1:]), ""][:3]
    new = new.replace("$", "$$")
    for group in range(10):
        new = new.replace(f"\\{group}", f"${{{group}}}")
    replace = text.str.replace_all if "g" in flags else text.str.replace
    return replace(f"(?{'i' if 'i' in flags else ''}:{pattern})", new)


def _regexp_extract(call: Call, text: pl.Expr, pattern: pl.Expr, *_: pl.Expr) -> pl.Expr:
    group = constant(call.args[2], "A group") if len(call.args) > 2 else 0
    return unless_null(text.str.extract(pattern, group).fill_null(""), text)


def _regex_rule(rule: Rule) -> Rule:
    def checked(args: Sequence[Expr]) -> Signature | None:
        signature = _with_constants(rule, "A regular expression and its options")(args)
        match args[2:] if signature else ():
            case (Literal(int(group)),) if not 0 <= group <= 9:
                raise QueryError(f"The group of a regular expression is 0 to 9, not {group}.")
            case (_, Literal(str(flags))) if set(flags) - set("gi"):
                raise QueryError(f"regexp_replace takes the options g and i, not {flags!r}.")
        if signature is not None and (pattern := constant(args[1], "A pattern")) is not None:
            try:
                pl.Series([""]).str.contains(pattern)
            except pl.exceptions.PolarsError:
                raise QueryError(f"{pattern!r} is not a valid regular expression.") from None
        return signature

    return checked


_CHANGE = takes(a_text, gives=TEXT)
_TEST = takes(a_text, a_text, gives=BOOLEAN)
_END = takes(a_text, an_integer, gives=TEXT)

FUNCTIONS = {
    "like": Function(_like_rule, _like),
    "lower": simple(_CHANGE, lambda text: text.str.to_lowercase()),
    "upper": simple(_CHANGE, lambda text: text.str.replace_all("ß", "ẞ").str.to_uppercase()),
    "reverse": simple(_CHANGE, lambda text: text.str.reverse()),
    "length": simple(takes(a_text, gives=BIGINT), _length),
    "strlen": simple(takes(a_text, gives=BIGINT), lambda text: text.str.len_bytes()),
    "substring": Function(
        takes(a_text, an_integer, an_integer, gives=TEXT, optional=1), _substring
    ),
    "text_slice": simple(takes(a_text, an_integer, an_integer, gives=TEXT), _slice),
    "left": simple(_END, lambda text, count: text.str.head(count)),
    "right": simple(_END, lambda text, count: text.str.tail(count)),
    "trim": _trimmer("strip_chars"),
    "ltrim": _trimmer("strip_chars_start"),
    "rtrim": _trimmer("strip_chars_end"),
    "lpad": Function(_pad_rule, _pad),
    "rpad": Function(_pad_rule, _pad),
    "repeat": on_values(_END, _repeat, fails=True),
    "translate": Function(
        _with_constants(takes(a_text, a_text, a_text, gives=TEXT), "The characters"), _translate
    ),
    "strip_accents": simple(_CHANGE, _strip_accents),
    "nfc_normalize": simple(_CHANGE, lambda text: text.str.normalize("NFC")),
    "regexp_split_to_array": simple(
        _regex_rule(takes(a_text, a_text, gives=pa.large_list(TEXT))),
        lambda text, regex: text.str.split(regex, literal=False),
    ),
    "regexp_extract_all": simple(
        _regex_rule(takes(a_text, a_text, gives=pa.large_list(TEXT))),
        lambda text, regex: text.str.extract_all(regex),
    ),
    "starts_with": simple(_TEST, lambda text, part: text.str.starts_with(part)),
    "ends_with": simple(_TEST, lambda text, part: text.str.ends_with(part)),
    "contains": simple(_TEST, lambda text, part: text.str.contains(part, literal=True)),
    "strpos": simple(takes(a_text, a_text, gives=BIGINT), _position),
    "split_part": simple(takes(a_text, a_text, an_integer, gives=TEXT), _split_part),
    "replace": Function(takes(a_text, a_text, a_text, gives=TEXT), _replace),
    "append": simple(takes(_printed, _printed, gives=TEXT), lambda a, b: a + b),
    "concat": simple(
        takes_many(_printed, TEXT),
        lambda *parts: pl.concat_str(parts, ignore_nulls=True),
        strict=False,
    ),
    "regexp_matches": simple(_regex_rule(_TEST), lambda text, regex: text.str.contains(regex)),
    "regexp_extract": Function(
        _regex_rule(takes(a_text, a_text, an_integer, gives=TEXT, optional=1)), _regexp_extract
    ),
    "regexp_replace": Function(
        _regex_rule(takes(a_text, a_text, a_text, a_text, gives=TEXT, optional=1)), _regexp_replace
    ),
}
