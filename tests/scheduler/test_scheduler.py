"""The schedulers, against searches that share no code with them."""

import itertools
import math
import random
from functools import cache

import numpy as np
import pytest

from dxjoin.errors import OptionError
from dxjoin.scheduler import Graph, dp, greedy, members, naive, resolve, tables_of
from dxjoin.scheduler.connectivity import connected_pairs
from experiments.estimates.job import job_queries

SHAPES = {
    "chain": lambda n: itertools.pairwise(range(n)),
    "star": lambda n: ((0, i) for i in range(1, n)),
    "clique": lambda n: itertools.combinations(range(n), 2),
}


def graph_of(n, edges):
    neighbours = [0] * n
    for a, b in edges:
        neighbours[a] |= 1 << b
        neighbours[b] |= 1 << a
    return Graph(tuple(f"t{i}" for i in range(n)), tuple(neighbours))


def random_graph(rng, n):
    order = rng.sample(range(n), n)
    edges = [(order[i], rng.choice(order[:i])) for i in range(1, n)]
    return graph_of(n, edges + [rng.sample(range(n), 2) for _ in range(rng.randrange(n))])


class RandomCosts:
    def __init__(self, seed):
        self.seed, self.calls = seed, 0

    def rows(self, tables):
        return 1 + hash((self.seed, tables % 1_000_003, tables % 999_983)) % 1000

    def join(self, left, right):
        self.calls += 1
        return self.rows(left | right) + min(self.rows(left), self.rows(right))


def touching(graph, left, right):
    return any(graph.neighbours[table] & right for table in members(left))


def total(tree, graph, costs):
    """The tree's cost; infinite if it has a cross product."""
    if isinstance(tree, int):
        return 0
    left, right = map(tables_of, tree)
    assert not left & right
    own = costs.join(left, right) if touching(graph, left, right) else math.inf
    return own + sum(total(part, graph, costs) for part in tree)


@cache
def every_tree(tables):
    if tables.bit_count() == 1:
        return list(members(tables))
    return [
        tree
        for left in range(1, tables)
        if left & tables == left and left < tables ^ left
        for tree in itertools.product(every_tree(left), every_tree(tables ^ left))
    ]


@pytest.mark.parametrize("seed", range(40))
def test_dp_equals_brute_force(seed):
    n = 2 + seed % 5
    graph, costs = random_graph(random.Random(seed), n), RandomCosts(seed)
    best = min(total(tree, graph, costs) for tree in every_tree(2**n - 1))
    assert total(dp(graph, costs), graph, costs) == best


@pytest.mark.parametrize("n", [1, 2, 5, 8])
def test_each_pair_is_enumerated_once(n):
    closed_forms = {
        "chain": (n**3 - n) // 6,
        "star": (n - 1) * 2**n // 4,
        "clique": (3**n - 2 ** (n + 1) + 1) // 2,
    }
    for shape, expected in closed_forms.items():
        pairs = list(connected_pairs(graph_of(n, SHAPES[shape](n)).neighbours))
        assert len(pairs) == len(set(map(frozenset, pairs))) == expected


def test_past_its_budget_dp_stays_within_it_and_improves_on_greedy():
    improved = 0
    for seed in range(30):
        graph, costs = random_graph(random.Random(seed), 14), RandomCosts(seed)
        tree = dp(graph, costs, budget=200)
        assert costs.calls <= 200
        assert tables_of(tree) == 2**14 - 1
        ours, greedys = total(tree, graph, costs), total(greedy(graph, costs), graph, costs)
        assert ours <= greedys < math.inf
        improved += ours < greedys
    assert improved >= 10


@pytest.mark.parametrize("shape", SHAPES)
def test_64_tables_cost_no_more_pairs_than_the_budget_or_greedy(shape):
    graph, ours, greedys = graph_of(64, SHAPES[shape](64)), RandomCosts(0), RandomCosts(0)
    tree, baseline = dp(graph, ours, budget=2000), greedy(graph, greedys)
    assert ours.calls <= max(2000, greedys.calls)
    assert tables_of(tree) == 2**64 - 1
    assert total(tree, graph, ours) <= total(baseline, graph, ours) < math.inf


class TableCosts:
    def __init__(self, *sizes):
        self.sizes = sizes

    def rows(self, tables):
        return sum(self.sizes[table] for table in members(tables))

    def join(self, left, right):
        return self.rows(left | right)


def test_naive_postpones_a_table_with_no_key_yet():
    assert naive(graph_of(4, [(0, 2), (2, 1), (0, 3)]), TableCosts()) == (((0, 2), 1), 3)


def test_greedy_takes_the_cheapest_pair_and_is_bushy():
    assert greedy(graph_of(4, SHAPES["chain"](4)), TableCosts(1, 5, 6, 2)) == ((0, 1), (2, 3))


@pytest.mark.parametrize("scheduler", [naive, greedy, dp, lambda g, c: dp(g, c, budget=1)])
def test_cross_products_come_last_and_smallest_first(scheduler):
    graph = graph_of(5, [(0, 3), (1, 4)])
    assert scheduler(graph, TableCosts(50, 5, 20, 50, 5)) == (((1, 4), 2), (0, 3))
    assert scheduler(graph_of(1, []), TableCosts(1)) == 0


def exhaustive_search(query):
    """Tries every known subset as one side of every larger one."""
    sets = np.array(sorted(query.counts))
    best = np.full(sets[-1] + 1, np.inf)
    for i, tables in enumerate(sets.tolist()):
        parts = sets[:i][sets[:i] & ~tables == 0]
        splits = best[parts] + best[tables ^ parts]
        best[tables] = query.counts[tables] + splits.min() if len(parts) else 0
    return best[-1]


def test_dp_is_optimal_on_the_join_order_benchmark(public_data):
    queries = job_queries(public_data / "job-cardinalities")
    assert len(queries) == 113
    for query in queries:
        assert query.intermediate_rows(dp(query.graph, query)) == exhaustive_search(query)


GRAPH = Graph(("Orders", "items", "parts"), (2, 5, 2))


def test_an_explicit_order_takes_names_in_any_case_and_numbers():
    assert resolve(["ORDERS", ("parts", 1)], GRAPH) == (0, (2, 1))
    assert resolve(("parts", "items", np.int64(0)), GRAPH) == ((2, 1), 0)


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        (("orders", "items"), "leaves out 'parts'"),
        (("orders", "items", 1), "'items' twice"),
        (("orders", "itmes", "parts"), "Did you mean 'items'"),
        ((0, 1, 3), "from 0 to 2"),
        ((0, True, 2), "not a table"),
        ((0, (), 1, 2), "not a table"),
        (None, "not a table"),
    ],
)
def test_a_bad_explicit_order_is_refused(tree, message):
    with pytest.raises(OptionError, match=message):
        resolve(tree, GRAPH)
