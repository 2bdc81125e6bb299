"""Rules out pages by their index, before any is decoded."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from dxjoin import thresholds
from dxjoin.expr.tree import Expr, columns_of, conjuncts
from dxjoin.io import pruning
from dxjoin.io.parquet.decoder import Decoder
from dxjoin.io.parquet.locating import Group, extents_range, indexed_pages, locations_range
from dxjoin.io.parquet.statistics import Statistics
from dxjoin.io.pruning import Extent, Test
from dxjoin.io.ranges import Fetcher
from dxjoin.io.source import Selection

_TRIED_PAGES = 6
_Tester = Callable[[list[Extent]], Test | None]


def unwanted_spans(
    selection: Selection,
    decoders: Mapping[str, Decoder],
    groups_of: Callable[[str], Sequence[Group]],
    fetcher: Fetcher,
) -> Iterator[tuple[int, int]]:
    """Rows that the selection does not want, counted from the start of the first group."""
    for name, testers in _testers(selection).items():
        if name not in decoders or not decoders[name].comparable:
            continue
        groups = groups_of(name)
        starts = np.cumsum([0, *(group.rows for group in groups)]).tolist()
        indexed = [pair for pair in zip(groups, starts, strict=False) if _worth_a_look(pair[0])]
        ranges = (at(group) for group, _ in indexed for at in (locations_range, extents_range))
        fetcher.fetch(at for at in ranges if at and not at.file.local)
        statistics, fruitless = Statistics(decoders[name].stored), 0
        # Only clustered values let pages be skipped, and the groups at both ends will show that.
        for tried, (group, first) in enumerate(indexed[-1:] + indexed[:-1]):
            if fruitless == tried == 2:
                break
            spans = _ruled_out(group, statistics, testers, fetcher)
            fruitless += not spans
            yield from ((first + start, first + stop) for start, stop in spans)


def _testers(selection: Selection) -> dict[str, list[_Tester]]:
    """The conditions on one column that statistics can answer, by its name."""
    testers: dict[str, list[_Tester]] = {}
    for part in conjuncts(selection.predicate):
        if len(columns := columns_of(part)) == 1 and _by_predicate(part, []):
            name = selection.columns[next(iter(columns)).id]
            testers.setdefault(name, []).append(partial(_by_predicate, part))
    for id, ranges in selection.ranges:
        testers.setdefault(selection.columns[id], []).append(partial(pruning.by_ranges, ranges))
    return testers


def _by_predicate(predicate: Expr, extents: list[Extent]) -> Test | None:
    return pruning.by_predicate(predicate, lambda _: extents)


def _worth_a_look(group: Group) -> bool:
    if not (locations_range(group) and extents_range(group)):
        return False
    if group.file.local:
        return group.rows >= 4 * thresholds.KERNEL_ROWS
    return group.chunks[0].size >= thresholds.SEEKING_CHUNK_BYTES  # A look costs a round trip.


def _ruled_out(
    group: Group, statistics: Statistics, testers: Sequence[_Tester], fetcher: Fetcher
) -> list[tuple[int, int]]:
    at = extents_range(group)
    count, extent_of = statistics.of_pages(fetcher.read([at]).tobytes() if at else b"")

    def failing(numbers: range) -> list[int]:
        extents = list(map(extent_of, numbers))
        tests = [test for tester in testers if (test := tester(extents))]
        return [page for n, page in enumerate(numbers) if not all(test(n) for test in tests)]

    if count > 2 * _TRIED_PAGES and not failing(range(0, count, count // _TRIED_PAGES)):
        return []
    if not (failed := failing(range(count))):
        return []
    pages = indexed_pages(group, fetcher)
    rows = [] if pages is None else pages.rows.tolist()
    return [(rows[page], rows[page + 1]) for page in failed] if len(rows) == count + 1 else []
