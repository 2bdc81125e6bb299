"""Ordered categories. They are stored as their values, and sorted by their place in a list."""

from functools import cached_property, lru_cache

import polars as pl
import pyarrow as pa

from dxjoin.types.storing import from_series, to_series


class Ordered(pa.ExtensionType):
    """The type of a column whose values are among `categories`, which run from least to greatest.

    Arrow's ordered dictionary keeps that list with the data, where a plan cannot see it.
    """

    def __init__(self, categories: pa.Array) -> None:
        self.categories = categories
        values = to_series(categories, categories.type).alias("categories")
        self._serialized = values.to_frame().write_ipc(None).getvalue()
        self._values = values
        super().__init__(categories.type, "dxjoin.ordered")

    @classmethod
    def of(cls, values: pl.Series | pa.Array | pa.ChunkedArray) -> "Ordered | None":
        """The type of a Polars Enum or an ordered Arrow dictionary. None for any other column."""
        if isinstance(values, pl.Series):
            dtype = values.dtype
            return cls(dtype.categories.to_arrow()) if isinstance(dtype, pl.Enum) else None
        if not (pa.types.is_dictionary(values.type) and values.type.ordered):
            return None
        chunks = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
        lists = sorted((chunk.dictionary for chunk in chunks), key=len, reverse=True)
        listed = pa.concat_arrays(lists or [pa.array([], values.type.value_type)])
        return cls(listed if len(lists) == 1 else listed.unique())

    def __arrow_ext_serialize__(self) -> bytes:
        return self._serialized

    @classmethod
    def __arrow_ext_deserialize__(cls, storage: pa.DataType, serialized: bytes) -> "Ordered":
        return _deserialized(storage, serialized)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ordered) and self.categories.equals(other.categories)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(len(self.categories))

    @cached_property
    def dictionary(self) -> pa.DataType:
        """The type that other libraries know it by."""
        return pa.dictionary(pa.int32(), self.storage_type, ordered=True)

    def ranks(self, values: pl.Expr) -> pl.Expr:
        """Each stored value's place among the categories, or null if it is none of them."""
        places = pl.int_range(len(self._values), dtype=pl.Int32, eager=True)
        return values.replace_strict(self._values, places, default=None, return_dtype=pl.Int32)

    def at(self, ranks: pl.Expr) -> pl.Expr:
        return pl.lit(self._values).gather(ranks)

    def to_dictionary(self, series: pl.Series) -> pa.DictionaryArray:
        """The stored values as an array of `dictionary`, which lists every category."""
        ranks = series.to_frame().select(self.ranks(pl.first())).to_series()
        indices = from_series(ranks, pa.int32())
        return pa.DictionaryArray.from_arrays(indices, self.categories, ordered=True)


@lru_cache(256)
def _deserialized(storage: pa.DataType, serialized: bytes) -> Ordered:
    return Ordered(from_series(pl.read_ipc(serialized).to_series(), storage))


def exported(schema: pa.Schema) -> pa.Schema:
    """The schema as other libraries should see it."""
    return pa.schema(f.with_type(f.type.dictionary) if is_ordered(f.type) else f for f in schema)


def is_ordered(type: pa.DataType) -> bool:
    return isinstance(type, Ordered)
