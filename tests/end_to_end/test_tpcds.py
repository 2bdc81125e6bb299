"""The public TPC-DS queries give DuckDB's answers. DXJOIN_TPCDS names a larger set of tables."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from oracle import assert_same_rows, duck

import dxjoin as dx

SCALE = 0.01


@pytest.fixture(scope="module")
def tables(public_data, tmp_path_factory):
    if not (folder := os.environ.get("DXJOIN_TPCDS")):
        folder = tmp_path_factory.mktemp("tpcds")
        program = shutil.which("tpcgen-cli", path=sysconfig.get_path("scripts")) or "tpcgen-cli"
        command = [program, "tpcds", "parquet", "-s", str(SCALE), "-o", folder]
        subprocess.run(command, check=True, capture_output=True)
    return {path.stem: path for path in Path(folder).iterdir()}


@pytest.fixture(scope="module")
def loaded(tables):
    return {name: pq.read_table(path) for name, path in tables.items()}


@pytest.mark.parametrize("number", range(1, 100, 2))
def test_query(number, public_data, tables, loaded):
    text = (public_data / "tpcds-queries" / f"{number:02}.sql").read_text()
    used = {name: table for name, table in loaded.items() if name in text.lower()}
    actual, expected = dx.sql(text, tables=tables).to_arrow(), duck(text, **used)
    assert actual.column_names == expected.column_names
    assert_same_rows(actual, expected, ordered=True)
