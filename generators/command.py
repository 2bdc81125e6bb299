"""What the generators', reports' and experiments' commands share: one-line errors, and numbers."""

import argparse
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from dxjoin.errors import DxjoinError, OptionError


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message}. See {self.prog} --help.")


def number(text: str) -> Any:
    """An int where the text is whole, as `1e6` is, and else a float."""
    value = float(text)
    return int(value) if value.is_integer() else value


def per_table(text: str) -> Any:
    """One number for all tables, or one for each, separated by commas."""
    return [number(part) for part in text.split(",")] if "," in text else number(text)


def exit_with(main: Callable[[], int]) -> NoReturn:
    """Runs a command. Being terminated unwinds it as Ctrl-C does, so that it cleans up."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except (DxjoinError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
