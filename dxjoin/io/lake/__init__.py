"""Delta and Iceberg tables, and pyarrow Datasets.

Each format's library says which files, columns and rows are live: a `Snapshot`. `LakeSource` rules
files out by the snapshot's statistics, and has the Parquet reader read the rest.
"""

from dxjoin.io.lake.lake_opening import kind_of, open_lake
from dxjoin.io.lake.storage import for_fsspec

__all__ = ["for_fsspec", "kind_of", "open_lake"]
