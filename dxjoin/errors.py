"""The errors that a user can cause. Each message names the file or column, and the fix."""

import difflib
from collections.abc import Iterable


class DxjoinError(Exception):
    """Base class of every error that a user can cause."""


class OptionError(DxjoinError, ValueError):
    """An option or argument has a value that dxjoin does not accept."""


class InputError(DxjoinError):
    """An input is missing, unreadable or ambiguous, or changed while it was being read."""


class OutputError(DxjoinError):
    """The output, or scratch data, cannot be written."""


class QueryError(DxjoinError):
    """A query names something that does not exist, mixes types, or is outside the SQL subset."""


class EvaluationError(DxjoinError):
    """A value overflowed, or could not be cast."""


class ValidationError(DxjoinError):
    """A join's keys are not as unique as `validate` says."""


class TooLargeError(DxjoinError):
    """A forced broadcast or Bloom filter does not fit `broadcast_limit`."""


class ClusterError(DxjoinError):
    """The cluster cannot run the query."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists the first few."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    if nearest := difflib.get_close_matches(name.lower(), by_lower, n=1):
        return f"Did you mean {by_lower[nearest[0]]!r}?"
    names = list(by_lower.values())
    return f"Choose from: {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}."
