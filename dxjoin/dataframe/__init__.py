"""Dask DataFrame programs, run by dxjoin's engine with Dask's answer.

`acceleration` (`dx.accelerate`) and `requested` (`dx.merge`) both hand a whole Dask expression to
`takeover`, just before Dask would optimise it. From there:

1. `translation` turns each step that it can into a logical plan. `steps/` has Dask's classes,
   `columns/` pandas' rules for one column, and `inputs` the frames that a plan starts from.
2. `placement` picks the regions to take over. `demands` says what the steps that stay rely on.
3. `running` runs each region, once `finishing` has pruned it. `assembly` makes its rows pandas
   frames again, which Dask gets in the region's place.
"""

from dxjoin.dataframe.acceleration import accelerate, run_script
from dxjoin.dataframe.explanation import explain
from dxjoin.dataframe.interface import merge, merge_asof

__all__ = ["accelerate", "explain", "merge", "merge_asof", "run_script"]
