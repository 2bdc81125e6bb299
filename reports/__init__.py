"""Records -> one HTML file that opens offline, and its figures.

A report reads records and nothing else. `records` is their format, and `cells` gathers the
repeats of each measurement. Experiment `x` has a module `reports.x` whose `build(results)` makes a
`page.Page` out of `plots`, `tables`, `trees` and `findings`; `render` writes it.
"""
