"""Loading kernels, in fresh processes."""

import subprocess
import sys

import numpy as np

from dxjoin.kernels.gather import true_positions

CALL = """
import sys, numpy as np
from dxjoin.kernels.gather import true_positions
assert true_positions(np.arange(100_000) % 2 == 1)[-1] == 99_999
"""


def test_a_cached_kernel_loads_without_numbas_compiler():
    true_positions(np.ones(100_000, np.bool_))
    check = "assert 'numba.np.arraymath' not in sys.modules"
    subprocess.run([sys.executable, "-c", CALL + check], check=True)


def test_kernels_run_with_nowhere_to_cache_them():
    nowhere = "from numba.core import caching; caching.CacheImpl._locator_classes = []"
    subprocess.run([sys.executable, "-c", nowhere + CALL], check=True)
