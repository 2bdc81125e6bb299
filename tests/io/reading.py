"""Drives sources and sinks as the engine does, with no engine."""

import pickle

import pyarrow as pa
import pyarrow.parquet as pq

from dxjoin import expr, io
from dxjoin.expr.tree import Column
from dxjoin.io.source import Selection, late_rows
from dxjoin.kernels.rows import Rows


def run(name, function, items):
    """Stands for a cluster: whatever travels must pickle."""
    return [_sent(_sent(function)(_sent(item))) for item in items]


def _sent(value):
    return pickle.loads(pickle.dumps(value))


def write_frames(writer, frames):
    return writer(map(Rows.of, frames), ["c"])


def scan(data, **options):
    return io.open_source(data, run=run, **options)


def select(source, names=None, where=None, ranges=()):
    """`where` is (function, column name, *values)."""
    names = source.schema.names if names is None else names
    ids = {name: f"id{position}" for position, name in enumerate(names)}
    predicate = None
    if where:
        function, name, *values = where
        column = Column(ids[name], source.schema.field(name).type, name)
        predicate = expr.call(function, column, *map(expr.literal, values))
    columns = {id: name for name, id in ids.items()}
    return Selection(columns, predicate, tuple((ids[name], found) for name, found in ranges))


def batches(splits, selection):
    return [frame for split in splits for frame in _sent(split).read(selection)]


def read(source, names=None, where=None, rows=100_000):
    selection = select(source, names, where)
    schema = pa.schema(map(source.schema.field, selection.columns.values()))
    return io.to_arrow(batches(source.splits(selection, rows), selection), schema)


def load(data, **options):
    return read(scan(data, **options)).to_pydict()


def write(sink_type, data, path, rows=100_000, **options):
    source = scan(data)
    sink = sink_type(path, source.schema, **{"inputs": source.paths, **options})
    selection = select(source)
    writer = _sent(sink.begin())
    splits = source.splits(selection, rows)
    sink.commit([writer(late_rows(split, selection), [*selection.columns]) for split in splits])


def same(left: pa.Table, right: pa.Table):
    """Equality in which NaN equals NaN."""
    assert left.column_names == right.column_names
    for name, ours, theirs in zip(left.column_names, left.columns, right.columns, strict=True):
        assert ours.equals(theirs) or repr(ours.to_pylist()) == repr(theirs.to_pylist()), name


def public_table(path):
    """A public file's rows, as pyarrow reads them where it is right."""
    table = pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read()
    if path.name == "int96_from_spark.parquet":  # Its last row is in the year 290,000.
        moments = [*table["a"].cast("int64").to_pylist()[:-1], 9089380393200000000]
        return pa.table({"a": pa.array(moments, pa.timestamp("us"))})
    return table
