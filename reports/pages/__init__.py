"""A page for each experiment, by its name. Each has a `build(results)` function."""
