"""Frames in memory and Dask DataFrames as sources, and results as Arrow or pandas."""
