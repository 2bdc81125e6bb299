"""UUIDs, which are stored as their 16 bytes, to text and back."""

import polars as pl

_GROUPS = ((0, 8), (8, 4), (12, 4), (16, 4), (20, 12))


def uuid_text(values: pl.Expr) -> pl.Expr:
    digits = values.bin.encode("hex")
    return pl.concat_str([digits.str.slice(*group) for group in _GROUPS], separator="-")


def parse_uuid(text: pl.Expr) -> pl.Expr:
    """Null unless it is 32 hexadecimal digits, with any hyphens, and perhaps in braces."""
    digits = text.str.replace(r"^\{(.*)\}$", "${1}").str.replace_all("-", "", literal=True)
    return pl.when(digits.str.len_bytes() == 32).then(digits).str.decode("hex", strict=False)
