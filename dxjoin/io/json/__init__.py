"""JSON lines: a record on each line, parsed by Arrow."""
