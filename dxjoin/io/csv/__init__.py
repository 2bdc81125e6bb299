"""Delimited text as a source and as a sink."""
