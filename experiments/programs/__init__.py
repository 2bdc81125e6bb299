"""Ordinary Dask DataFrame programs, timed with `dx.accelerate()` on and off."""
