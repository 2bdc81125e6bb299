"""Logical plan -> physical plan: estimates, filter transfers, join order and methods."""
