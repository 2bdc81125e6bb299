"""The grids and figures of the 2013 Hadoop study that dxjoin follows."""

from typing import Any

BASE = {"core_kb": 1000, "coincide": 50, "duplicate": 2}
MIXED = {
    "coincide": [55, 80, 10, 27, 36, 72, 64, 72, 34, 72],
    "duplicate": [2, 1, 3, 3, 1, 1, 2, 2, 3, 1],
}

# Each case, its output in KB of text, and its seconds; None is a run that did not finish. The study
# ran the base case three times, and these are the times of the two runs that agree.
Published = list[tuple[dict[str, Any], float, dict[str, int | None]]]
EXPERIMENT_1: Published = [
    (BASE | {"coincide": 10}, 6200, {"shuffle": 6, "broadcast": 5, "bloom": 9}),
    (BASE, 6200, {"shuffle": 4, "broadcast": 2, "bloom": 5}),
    (BASE | {"coincide": 100}, 6200, {"shuffle": 3, "broadcast": 3, "bloom": 4}),
    (BASE | {"core_kb": 1}, 6.3, {"shuffle": 2, "broadcast": 2, "bloom": 4}),
    (BASE | {"core_kb": 100_000}, 623_900, {"shuffle": 76, "broadcast": None, "bloom": 97}),
    (BASE | {"duplicate": 1}, 1600, {"shuffle": 2, "broadcast": 2, "bloom": 3}),
    (BASE | {"duplicate": 3}, 14_000, {"shuffle": 4, "broadcast": 2, "bloom": 6}),
]
EXPERIMENT_2: Published = [
    ({"tables": 5} | BASE, 100_700, {"naive": 17, "greedy": 17, "dp": 14}),
    ({"tables": 10} | BASE, 5_800_000, {"naive": 406, "greedy": 166, "dp": None}),
    ({"tables": 10} | BASE | MIXED, 1_200_000, {"naive": 118, "greedy": 55, "dp": 67}),
]

PARTS = ("exp1", "exp1-sweeps", "exp2", "network", "ordering")
"""The result folders that together repeat the study and answer its open questions."""

FORMULAS = {"shuffle": "2R + 2S", "broadcast": "R + nS + T", "bloom": "R + 2S + T"}


def sent(method: str, larger: float, smaller: float, result: float, workers: int) -> float:
    """What the study's cost model has a method send, in the unit of the sizes given."""
    return {
        "shuffle": 2 * larger + 2 * smaller,
        "broadcast": larger + workers * smaller + result,
        "bloom": larger + 2 * smaller + result,
    }[method]


def output_bytes(kb: float) -> int:
    """The study wrote a size in MiB as a thousand times as many KB."""
    return round(kb * 1024 if kb < 1000 else kb / 1000 * 2**20)
