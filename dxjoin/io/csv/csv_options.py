"""What a user may say about delimited files."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from dxjoin.errors import OptionError, suggest

_SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}


@dataclass(frozen=True)
class CsvOptions:
    """What the user says about the files. Whatever is None is worked out from them."""

    separator: str | None = None
    header: bool | None = None
    names: tuple[str, ...] | None = None
    null_values: tuple[str, ...] | None = None
    encoding: str = "utf-8"
    skip_rows: int | None = None
    decimal: str | None = None
    date_format: str | None = None
    quote: str | None = '"'
    """None if the files have no quoting."""
    escape: str | None = None

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> "CsvOptions":
        known = [field.name for field in fields(cls)]
        values = {x: value for x, value in given.items() if value is not None or x == "quote"}
        for option, value in values.items():
            if option not in known:
                hint = suggest(
                    option, [*known, "format", "name", "types", "version", "storage_options"]
                )
                raise OptionError(f"There is no scan option {option!r}. {hint}")
            try:
                values[option] = _checked(option, value)
            except OptionError:
                raise
            except (ValueError, LookupError, TypeError) as error:
                raise OptionError(f"{option}={value!r} is not valid: {error}.") from None
        options = cls(**values)
        if options.separator and options.separator in (options.quote, options.escape):
            raise OptionError("The separator cannot also be the quote or the escape.")
        # A quote that escapes itself is what CSV has anyway.
        return replace(options, escape=None) if options.escape == options.quote else options


def _checked(option: str, value: Any) -> Any:
    match option:
        case "separator":
            return checked_separator(value)
        case "names" | "null_values":
            texts = (value,) if isinstance(value, str) else tuple(map(str, value))
            if option == "names" and len(set(texts)) < len(texts):
                raise ValueError("a name is given twice")
            return texts
        case "quote" | "escape":
            if value in (None, "", False):
                return None
            if not isinstance(value, str) or len(value.encode()) != 1 or value in " \r\n":
                raise ValueError("give one character, or None")
        case "encoding":
            return codecs.lookup(value).name
        case "header" if not isinstance(value, bool):
            raise ValueError("give True or False")
        case "skip_rows" if not isinstance(value, int) or value < 0:
            raise ValueError("give the number of lines above the table")
        case "decimal" if value not in (".", ","):
            raise ValueError("give '.' or ','")
        case "date_format" if "%" not in value:
            raise ValueError("give a format such as '%d/%m/%Y'")
    return value


def checked_separator(value: Any) -> str:
    value = _SEPARATOR_NAMES.get(value, value)
    if not isinstance(value, str) or len(value.encode()) != 1 or value in '"\r\n':
        raise OptionError(f"separator={value!r} is not valid: give one character, such as ';'.")
    return value
