"""dxjoin beside Dask DataFrame, DuckDB, Polars and PySpark, on the same files and cores.

`workloads` lists what is run, as `queries` over `inputs`. `arena` has the `engines` take turns,
each in a `process` of its own, and compares their `answers`.
"""
