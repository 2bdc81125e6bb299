"""Sweeps that write records: `python -m experiments.exp1`, `exp2`, and so on.

An experiment is a list of cases (`design`), each a set of generated tables with the variants to
run on it (`variants`). `command` reads the common flags, and `sweep` runs the cases on a
`cluster`: it times each run, checks its answer and appends its record to the result `folder`.
"""
