"""Fixtures for the tests of Dask programs."""

from unittest import mock

import pytest

from dxjoin import thresholds
from dxjoin.dataframe.running import Runner


@pytest.fixture(autouse=True)
def runs(monkeypatch):
    """The regions that have run here. Even tiny merges are taken over."""
    monkeypatch.setattr(thresholds, "TAKEN_OVER_ROWS", 0)
    with mock.patch.object(Runner, "result", autospec=True, side_effect=Runner.result) as spy:
        yield spy
