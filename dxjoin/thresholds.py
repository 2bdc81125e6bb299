"""The sizes at which one way of doing the work gives way to another.

No result may depend on them. They are kept together, and read each time that they are used, so
that a test can send a few rows down the path that millions take.
"""

KERNEL_ROWS = 8192
"""A batch of fewer rows is left to Polars, whose calls cost less than a kernel's."""

PAGED_TABLE_ROWS = 8192
"""A smaller Parquet table is decoded by pyarrow, and not by the page reader."""

INTERPRETED_THRIFT_BYTES = 2**15
"""A process parses this much of Parquet's metadata in Python before it loads the kernel."""

SEEKING_CHUNK_BYTES = 2**20
"""A smaller column chunk is read whole, without a look at where its pages are."""

PAGE_SKIPPING_ROWS = 2**17
"""A smaller batch takes less time to decode than its pages' statistics take to look through."""

PAGED_WRITE_ROWS = 2**14
"""A smaller batch is encoded by a library, and not by the page writer."""

BRIEF_STAGE_BYTES = 24 * 2**20
"""A smaller stage of one task runs at once, with no other beside it to fight for the GIL."""

HELD_CSV_BYTES = 32 * 2**20
"""A CSV table up to this size stays in memory once it has been scanned."""

TAKEN_OVER_ROWS = 50_000
"""Merges of fewer rows in all, with one partition for each input, are left to Dask."""
