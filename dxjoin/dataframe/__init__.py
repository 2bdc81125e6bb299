"""`dx.merge`: Dask's `merge`, run by dxjoin's engine.

`arguments` finds the keys, `layout` asks pandas what the result looks like, `encoding` carries any
pandas column through the engine, and `assembly` makes each result partition a pandas frame again.
"""

from dxjoin.dataframe.interface import merge

__all__ = ["merge"]
