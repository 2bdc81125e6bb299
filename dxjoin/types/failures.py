"""The libraries' own errors, as dxjoin's."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl
import pyarrow as pa

from dxjoin.errors import DxjoinError, EvaluationError

LIBRARY_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, pa.ArrowException)
"""A panic is a BaseException, which `except Exception` misses."""


@contextmanager
def library_errors(doing: str, error: type[DxjoinError] = EvaluationError) -> Iterator[None]:
    """Turns an error or panic of Polars or Arrow into `error`: "Cannot <doing>: <its reason>"."""
    try:
        yield
    except MemoryError:
        raise
    except LIBRARY_ERRORS as cause:
        raise error(f"Cannot {doing}: {first_line(cause)}.") from cause


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__
