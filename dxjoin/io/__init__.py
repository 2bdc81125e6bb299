"""Files and frames to partitions, and back.

`open_source` gives a `Source` (source.py): Parquet, CSV or JSON lines files, a lake table, a frame
or a Dask DataFrame. It divides itself into splits, which tasks read. Results leave through a
`Sink`, which stages what tasks write and then publishes it (output/), or through
`to_arrow` and `to_pandas`.
"""

from dxjoin.io.csv.csv_sink import CsvSink
from dxjoin.io.frames.convert import to_arrow, to_pandas
from dxjoin.io.opening import open_source
from dxjoin.io.parquet.parquet_sink import ParquetSink

__all__ = ["CsvSink", "ParquetSink", "open_source", "to_arrow", "to_pandas"]
