"""Carries pandas columns through the engine and back, unchanged.

Most dtypes are Arrow's already, and cross without a copy. Categories travel as their codes, and
anything else, such as a column of Python objects, as one pickle for each value.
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
    return not isinstance(dtype, pd.SparseDtype) and dtype.kind in "biufmM" and dtype != np.float16


def known_categories(dtype: Any) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) and UNKNOWN_CATEGORIES not in dtype.categories


def engine_type(dtype: Any) -> pa.DataType:
    if isinstance(dtype, pd.CategoricalDtype):
        return pa.int32()
    if not is_native(dtype):
        return pa.large_binary()
    if isinstance(dtype, pd.ArrowDtype):
        return dtype.pyarrow_dtype
    if isinstance(dtype, pd.StringDtype):
        return pa.large_string()
    if isinstance(dtype, pd.DatetimeTZDtype):
        return pa.timestamp(dtype.unit, "UTC")
    return pa.from_numpy_dtype(getattr(dtype, "numpy_dtype", dtype))


def fields(frame: pd.DataFrame | pd.Series) -> list[Any]:
    """The columns, and then the levels of the index. A field is known by its place among them."""
    columns = [frame] if frame.ndim == 1 else [values for _, values in frame.items()]
    return columns + [frame.index.get_level_values(i) for i in range(frame.index.nlevels)]


def dtypes(frame: pd.DataFrame | pd.Series) -> list[Any]:
    """Those of the fields."""
    index = frame.index
    levels = index.dtypes if isinstance(index, pd.MultiIndex) else [index.dtype]
    return [*([frame.dtype] if frame.ndim == 1 else frame.dtypes), *levels]


def encode(values: pd.Series | pd.Index, dtype: Any) -> pa.Array | pa.ChunkedArray:
    """The values as `dtype`, whose categories are known if it has any, in its `engine_type`."""
    if isinstance(dtype, pd.CategoricalDtype):
        codes = pd.Categorical(values).set_categories(dtype.categories).codes
        return pa.array(codes.astype(np.int32), mask=codes < 0)
    if values.dtype != dtype:
        values = values.astype(dtype)
    if not is_native(dtype):
        return _expand(list(map(pickle.dumps, values)), np.arange(len(values)))
    plain = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
    array = pa.array(np.asarray(values)) if plain else pa.array(values, from_pandas=True)
    return array.cast(engine_type(dtype))


def decode(values: pa.ChunkedArray, dtype: Any) -> Any:
    """An array for pandas. NumPy's integers and booleans widen if a value is missing."""
    if isinstance(dtype, pd.CategoricalDtype):
        return pd.Categorical.from_codes(values.fill_null(-1).to_numpy(), dtype=dtype)
    if not is_native(dtype):
        return _unpickle(values.combine_chunks(), dtype)
    if pa.types.is_integer(values.type) and values.type != engine_type(dtype):
        try:
            values = values.cast(engine_type(dtype))
        except pa.ArrowInvalid:  # A sum that has outgrown its dtype.
            dtype = _widest(dtype, values.type)
    if hasattr(dtype, "__from_arrow__"):
        return dtype.__from_arrow__(values)
    array = values.to_numpy()
    if array.dtype == object:
        array[np.asarray(values.is_null())] = np.nan
    return array if array.flags.writeable else array.copy()


def _widest(dtype: Any, type: pa.DataType) -> Any:
    if isinstance(dtype, pd.ArrowDtype):
        return pd.ArrowDtype(type)
    plain = np.dtype(type.to_pandas_dtype())
    return plain if isinstance(dtype, np.dtype) else pd.array(np.empty(0, plain)).dtype


def encode_key(values: pd.Series | pd.Index) -> pa.Array:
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


def _expand(distinct: list[bytes], codes: np.ndarray) -> pa.Array:
    return pa.array(distinct, pa.large_binary()).take(pa.array(codes, mask=codes < 0))


def _unpickle(array: pa.Array, dtype: Any) -> Any:
    encoded = array.dictionary_encode()
    loaded = [*map(pickle.loads, encoded.dictionary.to_pylist()), np.nan]
    objects = np.fromiter(loaded, dtype=object, count=len(loaded))
    values = objects[encoded.indices.fill_null(-1).to_numpy()]
    return (
        values if dtype == np.dtype(object) else pd.Series(values, dtype=object).astype(dtype).array
    )
