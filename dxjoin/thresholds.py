"""The sizes at which one way of doing the work gives way to another.

No result may depend on them. They are kept together, and read each time that they are used, so
that a test can send a few rows down the path that millions take.
"""

KERNEL_ROWS = 8192
"""A batch of fewer rows is left to Polars, whose calls cost less than a kernel's."""

PAGED_TABLE_ROWS = 100_000
"""A smaller Parquet table is decoded whole by a library, and not page by page."""

PAGED_GROUP_ROWS = 4096
"""The same, for a table whose row groups are smaller than this on average."""

PAGED_WRITE_ROWS = 2**14
"""A smaller batch is encoded by a library, and not by the page writer."""

HELD_CSV_BYTES = 32 * 2**20
"""A CSV table up to this size stays in memory once it has been scanned."""
