"""The 22 TPC-H queries give DuckDB's answers, with a cluster and without."""

import shutil
import subprocess
import sysconfig
from functools import cache
from importlib.resources import files

import pyarrow.parquet as pq
import pytest
from oracle import assert_same_rows, duck

import dxjoin as dx

SCALE = 0.02  # The smallest round scale at which every query has rows.


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tpch")
    program = shutil.which("tpchgen-cli", path=sysconfig.get_path("scripts")) or "tpchgen-cli"
    command = [program, "parquet", "-s", str(SCALE), "--parts", "2", "-o", folder]
    subprocess.run(command, check=True, capture_output=True)
    return {path.stem: path for path in folder.iterdir()}


@pytest.fixture(scope="module")
def expected(tables):
    loaded = {name: pq.read_table(path) for name, path in tables.items()}
    return cache(lambda text: duck(text, **loaded))


@pytest.fixture(params=["alone", "cluster"])
def where(request):
    if request.param == "cluster":
        request.getfixturevalue("client")


@pytest.mark.parametrize("number", range(1, 23))
def test_query(number, where, tables, expected):
    text = files("experiments").joinpath(f"tpch/q{number:02}.sql").read_text()
    actual = dx.sql(text, tables=tables).to_arrow()
    assert expected(text).num_rows
    assert actual.column_names == expected(text).column_names
    assert_same_rows(actual, expected(text), ordered=True)
