"""Run Dask's own merge and join tests under dx.accelerate(), and count those really taken over.

    python -m experiments.programs.dasks_tests [--off | --eager] [pytest's arguments]

Their frames are tiny, so most are left to Dask. `--eager` takes those over too, wherever the answer
is the same. `--off` runs them with plain Dask, to compare.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import dask
import pytest

from dxjoin import thresholds
from dxjoin.dataframe import accelerate
from dxjoin.dataframe.running import Runner

FILES = (
    "tests/test_multi.py",
    "tests/test_merge_column_and_index.py",
    "dask_expr/tests/test_merge.py",
    "dask_expr/tests/test_merge_asof.py",
)


class Plugin:
    """Also stands in for the fixture of Dask's that its package does not ship."""

    def __init__(self, mode: str | None) -> None:
        self.mode = mode
        self.taken_over: set[str] = set()

    @pytest.fixture(params=["disk", "tasks"])
    def shuffle_method(self, request: Any) -> Iterator[str]:
        with dask.config.set({"dataframe.shuffle.method": request.param}):
            yield request.param

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = [x for x in items if "concat" not in x.originalname and not _starts_cluster(x)]

    @pytest.fixture(autouse=True)
    def accelerated(self, request: Any) -> Iterator[None]:
        with ExitStack() as stack:
            if self.mode != "--off":
                stack.enter_context(accelerate())
            if self.mode == "--eager":
                stack.enter_context(mock.patch.object(thresholds, "TAKEN_OVER_ROWS", 0))
            spy = mock.patch.object(Runner, "result", autospec=True, side_effect=Runner.result)
            runs = stack.enter_context(spy)
            yield
        if runs.called:
            self.taken_over.add(request.node.nodeid)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_line(f"dxjoin ran a merge in {len(self.taken_over)} of these tests.")


def _starts_cluster(item: Any) -> bool:
    return "gpu" in item.keywords or "distributed" in item.function.__code__.co_consts


def main(arguments: list[str]) -> int:
    mode = arguments.pop(0) if arguments[:1] in (["--off"], ["--eager"]) else None
    files = [str(Path(dask.__file__).with_name("dataframe") / file) for file in FILES]
    with TemporaryDirectory() as empty:
        settings = ["-c", str(Path(empty, "pytest.ini")), "--rootdir", empty, "-W", "ignore"]
        Path(settings[1]).touch()
        return int(pytest.main([*settings, "-q", *files, *arguments], plugins=[Plugin(mode)]))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
