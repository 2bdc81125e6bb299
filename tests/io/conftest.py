"""Fixtures of the tests of inputs and outputs."""

from lake_tables import lake_bucket  # noqa: F401
