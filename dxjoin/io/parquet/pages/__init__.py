"""Parquet pages, for large flat columns, in the form that a join wants.

A library decodes every row of a column, and encodes from finished values. A join drops most rows
before it needs their payload, and its output is row numbers into columns that it already has. So
`pool` decodes only the rows that are asked for, and leaves dictionaries as they are, and `writer`
turns row numbers straight into dictionary indices. Every other column, type and encoding goes
through a library.
"""
