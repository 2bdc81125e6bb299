"""Window functions inside a task.

A task computes one sheet: rows in the window's order. Usually a sheet holds whole partitions. One
that is too large for that is sorted across tasks, and its sheets are numbered as one long table.
`positions` finds each row's partition, peers and frame in that numbering, `sheets` fetches or folds
the rows there, wherever they are, and `functions` says what each function makes of them. `steps`
has the parts and steps that a stage is built from.
"""
