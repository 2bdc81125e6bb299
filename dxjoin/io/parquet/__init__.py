"""Parquet as a source and as a sink. `pages/` decodes and encodes large flat columns."""
