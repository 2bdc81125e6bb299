"""Pure functions of one partition. Nothing here knows of Dask, files or plans."""
