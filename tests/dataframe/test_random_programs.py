"""Seeded random Dask programs give the same answer with dxjoin as without.

DXJOIN_PROGRAMS=500 tries more of them.
"""

import os

import dask
import pandas as pd
import pytest
from dask_programs import Program, assert_same, tables

import dxjoin as dx

pytestmark = pytest.mark.filterwarnings("ignore")
COUNT = int(os.environ.get("DXJOIN_PROGRAMS", 12))


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return tables(tmp_path_factory.mktemp("tables"))


def alike_but_for_gaps(actual, expected):
    """In Dask, whether integers and booleans widen depends on the partitions that have gaps."""
    if not isinstance(expected, pd.DataFrame | pd.Series):
        return actual, expected
    pair = [x.to_frame(str(x.name)) if x.ndim == 1 else x for x in (actual, expected)]
    for label, dtype in pair[1].dtypes.items():
        kinds = {pair[0][label].dtype.kind, dtype.kind}
        if kinds in ({"i", "f"}, {"b", "O"}):
            pair = [x.astype({label: "float64"}) for x in pair]
    return pair


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_program(seed, inputs, request):
    if seed % 4 == 0:
        request.getfixturevalue("large_paths")
    with dask.config.set({"scheduler": "sync", "dataframe.shuffle.method": "tasks"}):
        try:
            program = Program(seed, inputs)
            expected = program.frame.compute()
        except Exception as error:
            pytest.skip(f"Dask itself refuses this program: {error!r}")
        with dask.config.set({"dxjoin": {"partition-rows": 16} if seed % 2 else {}}):
            if seed % 3:
                with dx.accelerate():
                    actual = program.frame.compute()
            else:
                actual = Program(seed, inputs, dx.merge).frame.compute()
    if {"'left'", "'right'", "'outer'"} & set(program.lines):
        actual, expected = alike_but_for_gaps(actual, expected)
    assert_same(actual, expected, program.indexed)
