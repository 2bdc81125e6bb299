"""Rows between tasks: buckets, spilling, transport and recovery. Only it knows `distributed`.

A task that keeps its rows returns them as a `Piece`, so Dask holds, counts, moves and remakes them
like any result. Readers have no edge to each piece, since Dask would then send every reader every
bucket. Their graph is instead

    piece -> receipt -> [summary] -> open stage -> reader

and a reader fetches its own buckets from the pieces' workers (`reading`, `transport`). A scheduler
plug-in makes the missing edges good (`dask_internals`), which leaves all recovery to Dask.
"""
