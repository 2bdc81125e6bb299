"""A user's scheduler, method or estimates: loading one, and showing where it went wrong."""

import importlib
import sys
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dxjoin
from dxjoin.errors import OptionError, suggest
from dxjoin.options import check
from dxjoin.scheduler import Costs, Graph, Tree, members, resolve, tables_of
from reports import words

_MOST_PAIRS = 10**8
"""A cross product of more rows than this would fill the disk before its author saw the mistake."""
_OURS = [Path(dxjoin.__file__).parent, Path(__file__).parents[1]]
_LIBRARIES = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")]


def load(option: str, value: Any) -> Any:
    """The option's checked value, imported first if it is "module:name"."""
    if option not in ("method", "order", "estimates") or ":" not in str(value):
        return check(option, value)
    module_name, _, name = value.partition(":")
    try:
        module = importlib.import_module(module_name)
        found = getattr(module, name, None)
        found = found() if isinstance(found, type) else found
    except Exception as error:
        if isinstance(error, SyntaxError) or _own_frames(error):
            print(where(error), file=sys.stderr)
        raise OptionError(
            f"Cannot import {module_name!r} for {value}: {error}. Put a working module of that "
            "name in the current folder or on PYTHONPATH."
        ) from None
    if found is None:
        public = [each for each in dir(module) if not each.startswith("_")]
        raise OptionError(f"Module {module_name} has no {name!r}. {suggest(name, public)}")
    found = check(option, found)
    return _guarded(value, found) if option == "order" and callable(found) else found


def where(error: BaseException) -> str:
    """The error's traceback, from the user's own code on if it passed through any."""
    summary = traceback.TracebackException.from_exception(error)
    if (own := _own_frames(error)) or isinstance(error, SyntaxError):
        summary.stack = traceback.StackSummary.from_list(own)
    return "".join(summary.format()).rstrip()


def _own_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    for number, frame in enumerate(frames):
        path = Path(frame.filename)
        if path.is_file() and not any(map(path.resolve().is_relative_to, _OURS + _LIBRARIES)):
            return frames[number:]
    return []


def _guarded(name: str, scheduler: Callable[[Graph, Costs], Any]) -> Callable[..., Tree]:
    def schedule(graph: Graph, costs: Costs) -> Tree:
        given = scheduler(graph, costs)
        try:
            tree = resolve(given, graph)
        except OptionError as error:
            raise OptionError(f"{name} returned {given!r}. {error}") from None
        _check_products(name, tree, graph, costs)
        return tree

    return schedule


def _check_products(name: str, tree: Tree, graph: Graph, costs: Costs) -> None:
    if isinstance(tree, int):
        return
    for part in tree:
        _check_products(name, part, graph, costs)
    left, right = map(tables_of, tree)
    if any(graph.neighbours[table] & right for table in members(left)):
        return
    if (pairs := costs.rows(left) * costs.rows(right)) > _MOST_PAIRS:
        sides = [" ".join(graph.names[table] for table in members(side)) for side in (left, right)]
        raise OptionError(
            f"{name} joins ({sides[0]}) to ({sides[1]}), which share no key, so it would make "
            f"every pair: {words.count(pairs)} rows. Join only neighbours."
        )
