"""Carries pandas columns through the engine and back, unchanged.

Most dtypes are Arrow's already. Known categories travel as their codes, and anything else, such as
a column of Python objects, as one pickle for each value.
"""

import datetime
import pickle
from decimal import Decimal
from fractions import Fraction
from numbers import Real
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.utils import UNKNOWN_CATEGORIES

from dxjoin.errors import QueryError


def is_native(dtype: Any) -> bool:
    """Whether the engine holds this dtype's own values."""
    if isinstance(dtype, pd.ArrowDtype | pd.StringDtype):
        return True
    return not isinstance(dtype, pd.SparseDtype) and dtype.kind in "biufmM"


def encode(values: pd.Series, dtype: Any) -> pd.Series:
    """The values, which the frame's meta declares as `dtype`, in a form that the engine holds."""
    if is_native(dtype):
        return values
    if _has_known_categories(dtype):
        return values.astype(dtype).cat.set_categories(dtype.categories).cat.codes
    if isinstance(values.dtype, pd.CategoricalDtype):
        return _expand(list(map(pickle.dumps, values.cat.categories)), values.cat.codes.to_numpy())
    return _expand(list(map(pickle.dumps, values)), np.arange(len(values)))


def decode(array: pa.Array, dtype: Any) -> pd.Series:
    if _has_known_categories(dtype):
        return pd.Series(pd.Categorical.from_codes(array.to_numpy(), dtype=dtype))
    if not is_native(dtype):
        return _unpickle(array, dtype)
    if hasattr(dtype, "__from_arrow__"):
        return pd.Series(dtype.__from_arrow__(array), copy=False)
    return pd.Series(array.to_numpy(zero_copy_only=False, writable=True), copy=False)


def comparable(left: Any, right: Any) -> bool:
    """Whether the engine compares keys of these dtypes as pandas does, with no `encode_key`."""
    return is_native(left) and is_native(right) and (left.kind == "b") == (right.kind == "b")


def encode_key(values: pd.Series) -> pd.Series:
    """Bytes that are equal just when the values are equal in Python. Missing values are null."""
    try:
        codes, distinct = pd.factorize(values)
    except TypeError as error:
        raise QueryError(f"A key cannot be compared ({error}). Convert it to text.") from None
    return _expand([_canonical(value).encode() for value in distinct], codes)


def _canonical(value: Any) -> str:
    match value:
        case str():
            return repr(str(value))
        case np.datetime64() | datetime.datetime():
            moment = pd.Timestamp(value)
            return (moment.tz_convert("UTC") if moment.tz else moment).isoformat()
        case np.timedelta64() | datetime.timedelta():
            return pd.Timedelta(value).isoformat()
        case np.generic() if not isinstance(value.item(), np.generic):
            return _canonical(value.item())
        case float() | Decimal() if not Decimal(value).is_finite():
            return str(float(value))
        case Real() | Decimal():
            return str(Fraction(value))  # type: ignore[arg-type]
        case tuple():
            return f"({','.join(map(_canonical, value))})"
        case pd.Interval():
            return f"{value.closed}{_canonical((value.left, value.right))}"
        case None | bytes() | datetime.date() | datetime.time() | pd.Period() | UUID():
            return repr(value)
    raise QueryError(
        f"Keys of type {type(value).__name__} cannot be compared. Convert them to text."
    )


def _has_known_categories(dtype: Any) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) and UNKNOWN_CATEGORIES not in dtype.categories


def _expand(distinct: list[bytes], codes: np.ndarray) -> pd.Series:
    array = pa.array(distinct, pa.large_binary()).take(pa.array(codes, mask=codes < 0))
    return pd.Series(pd.arrays.ArrowExtensionArray(array))


def _unpickle(array: pa.Array, dtype: Any) -> pd.Series:
    encoded = array.dictionary_encode()
    loaded = [*map(pickle.loads, encoded.dictionary.to_pylist()), np.nan]
    objects = np.fromiter(loaded, dtype=object, count=len(loaded))
    values = pd.Series(objects[encoded.indices.fill_null(-1).to_numpy()], dtype=object)
    if isinstance(dtype, pd.CategoricalDtype):
        return pd.Series(pd.Categorical(values, ordered=dtype.ordered))
    return values.astype(dtype)
