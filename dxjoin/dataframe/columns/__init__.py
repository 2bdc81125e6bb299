"""pandas' operations on one column, as the engine's expressions. None of this knows Dask."""
