"""Findings on made-up records whose truth is known, and rounds on a made-up clock."""

import math
import random
from dataclasses import replace

import pytest
from scipy import stats

from experiments.design import Case, Variant
from experiments.harness.ledger import Ledger
from experiments.harness.schedule import MOST_ROUNDS, Rounds
from reports import claims, comparisons, findings, index, phases, published, questions
from reports.cells import Results
from reports.comparisons import FASTER, OPEN, SAME, Ratio
from reports.pages import network
from reports.records import Record

X = "\N{MULTIPLICATION SIGN}"


def made_up(parameters=None, rounds=8, noise=0.02, drift=lambda _: 1, seed=0, **seconds):
    """A variant is its time, or its phases."""
    rng, runs = random.Random(seed), []
    for number in range(rounds):
        for variant, usual in seconds.items():
            parts = usual if isinstance(usual, dict) else {}
            time = (sum(parts.values()) or usual) * drift(number) * rng.lognormvariate(0, noise)
            run = Record("toy", "study", parameters or {"rows": 10}, variant, seconds=time)
            runs.append(replace(run, round=number, phases=parts))
    return Results.of(runs)


def compared(results):
    return comparisons.compare(*results.cells)


@pytest.mark.parametrize("drift", [lambda _: 1, lambda n: 1.3**n, lambda n: 4 if n < 3 else 1])
def test_an_effect_and_a_tie_are_found_through_a_drift(drift):
    effect = compared(made_up(drift=drift, a=1, b=1.3))
    low, high = effect.ratio.interval()
    assert (effect.verdict, effect.winner.variant) == (FASTER, "a")
    assert 1.2 < low < 1.3 < high < 1.4
    assert compared(made_up(drift=drift, a=1, b=1.02)).verdict == SAME


@pytest.mark.parametrize(
    ("settings", "headline"),
    [
        ({"b": 8.1, "rounds": 2, "noise": 0}, f"a is 8.1{X} as fast as b"),
        ({"b": 0.5, "noise": 0}, f"b is 2.0{X} as fast as a"),
        ({"b": 1, "noise": 0}, "a and b are the same within 10%"),
        ({"b": 8.1, "rounds": 1}, "a against b is not settled"),
        ({"b": 1.01, "rounds": 2, "noise": 0}, "a against b is not settled"),
        ({"b": 1.2, "rounds": 4, "noise": 0.3, "seed": 2}, "a against b is not settled"),
    ],
)
def test_there_are_three_kinds_of_finding(settings, headline):
    assert findings.speed_up(made_up(a=1, **settings), "a", "b").headline == headline


def test_an_interval_is_students_with_one_assumed_round():
    low, high = Ratio.of([0.1, 0.2, 0.6]).interval()
    margin = stats.t.ppf(0.975, 3) * math.sqrt((0.14 + 0.08**2) / 3 / 3)
    assert (math.log(low), math.log(high)) == pytest.approx((0.3 - margin, 0.3 + margin))


@pytest.mark.parametrize("rounds", [2, 4, 10, 30])
def test_intervals_hold_the_truth(rounds):
    rng = random.Random(rounds)
    found = [Ratio.of([rng.gauss(0.2, 0.12) for _ in range(rounds)]) for _ in range(300)]
    held = sum(low < math.exp(0.2) < high for low, high in (ratio.interval() for ratio in found))
    assert held >= 0.92 * len(found)


def test_rounds_that_another_program_disturbed_are_set_aside():
    runs = [
        replace(run, seconds=run.seconds * 3, contended_seconds=2)
        if run.variant == "a" and run.round < 5
        else run
        for run in made_up(a=1, b=1.5).records
    ]
    found = compared(Results.of(runs))
    assert (found.winner.variant, found.rounds) == ("a", 3)
    assert found.first.median() == pytest.approx(1, rel=0.05)


def test_disturbed_rounds_alone_settle_only_a_wide_lead():
    def verdict(b):
        runs = made_up(rounds=2, noise=0, a=1, b=b).records
        return compared(Results.of(replace(run, contended_seconds=9) for run in runs)).verdict

    assert compared(made_up(rounds=2, noise=0, a=1, b=1.4)).verdict == FASTER
    assert (verdict(1.4), verdict(8)) == (OPEN, FASTER)


def test_the_leader_is_not_the_one_that_ran_while_the_machine_was_fast():
    runs = made_up(rounds=12, drift=lambda n: 1 if n < 4 else 3, a=1, b=1.02, c=2).records
    contest = comparisons.contest(Results.of(r for r in runs if r.variant != "c" or r.round < 4))
    assert (contest.verdict, sorted(contest.front)) == (SAME, ["a", "b"])


def test_a_mean_names_its_cases_and_its_losses():
    results = made_up({"rows": 1}, noise=0, a=1, b=8) + made_up({"rows": 2}, noise=0, a=2, b=1)
    finding = findings.speed_up(results, "a", "b")
    assert finding.headline == (
        f"a is 2.0{X} as fast as b, on average over these 2 cases, but slower in 1"
    )
    assert [point[:19] for point in finding.points] == [
        f"1 rows: a is 8.0{X} (",
        f"2 rows: b is 2.0{X} (",
    ]


def test_a_finding_gives_the_cause():
    shuffle = {"reading": 0.2, "exchanging": 0.6, "joining": 0.2}
    bloom = {"reading": 0.2, "filtering": 0.15, "exchanging": 0.1, "joining": 0.15}
    sent, predicted = {"shuffle": 200e6, "bloom": 25e6}, {"shuffle": 0.5, "bloom": 0.9}
    results = Results.of(
        replace(run, bytes_sent=sent[run.variant], predicted_seconds=predicted[run.variant])
        for run in made_up(noise=0, shuffle=shuffle, bloom=bloom).records
    )
    (point,) = findings.winners(results, "The fastest").points
    assert point.startswith("10 rows: bloom is fastest.")
    assert point.endswith(
        "shuffle spent 500 ms more on exchanging (200 MB sent between workers, against 25 MB), "
        "and saved only 150 ms on filtering."
    )
    model = phases.prediction(results, "method")
    assert "in 0 of 1 settled case" in model.headline
    assert "prefers shuffle (predicted 500 ms, in all 1 s)" in model.points[0]


def test_regret_counts_only_settled_losses():
    results = made_up({"rows": 1}, noise=0, auto=1, a=1, b=3)
    results += made_up({"rows": 2}, noise=0, auto=12, a=10, b=8)
    results += made_up({"rows": 3}, rounds=1, auto=30, a=10, b=8)
    finding = findings.regret(results, "auto", questions.forced(results))
    assert finding.headline == "auto matches or beats the best forced choice in 1 of 3 cases"
    assert finding.detail == (
        f"It is slower in 1, by up to 1.50{X}, and the comparison is not settled in 1."
    )


@pytest.mark.parametrize(
    ("bloom", "rounds", "verdict"),
    [(2, 8, "reproduced"), (0.5, 8, "reversed"), (1, 8, OPEN), (2, 1, OPEN)],
)
def test_a_claim_of_the_study(bloom, rounds, verdict):
    case = published.BASE | {"key_type": "string", "skew": 0}
    results = made_up(case, rounds, shuffle=1, broadcast=1, bloom=bloom)
    judged = {claim.headline: claim.verdict for claim in claims.of_methods(results)}
    assert judged["The semi join (bloom) is the slowest method"] == verdict


def test_the_networks_crossover_and_the_index():
    results = Results(())
    for coincide, bloom in (1, 1), (10, 2), (50, 4), (100, 6):
        results += made_up({"mbit": 100, "coincide": coincide}, bloom=bloom, shuffle=4)
    (finding,) = network.crossovers(results)
    assert finding.headline == "On 100 Mbit/s, bloom is faster at coincide 1 and 10"
    assert finding.detail == (
        "By contrast, shuffle is faster at coincide 100; the two are the same within 10% at "
        "coincide 50."
    )
    semi, dp, *_ = index.build({"network": results}).findings
    assert semi.headline.endswith("real network? Yes, in 2 of 4 cases")
    assert dp.verdict == OPEN


def simulate(times, budget, seed=0, noise=0.08, slowdown=lambda now: 1):
    """Runs the schedule, where `times` has each case's seconds for each variant."""
    rng, ledger, now = random.Random(seed), Ledger(), 0.0
    cases = [
        Case("toy", {"rows": number}, None, [Variant(name, dict) for name in usual])
        for number, usual in enumerate(times)
    ]
    order = []
    rounds = Rounds(ledger, 2, budget, questions.leaders, seed, lambda: now)
    for visit in rounds.visits(cases):
        for variant in visit.variants:
            usual = times[visit.case.parameters["rows"]][variant.name]
            seconds = usual * slowdown(now) * rng.lognormvariate(0, noise)
            now += seconds
            run = Record("toy", "toy", dict(visit.case.parameters), variant.name, seconds=seconds)
            ledger.add(replace(run, round=visit.round), seconds)
            order.append(run.cell)
    return ledger.results(cases), now, order


def test_time_goes_to_the_comparisons_that_are_open():
    times = [{"a": 1, "b": 8}, {"a": 0.1, "b": 0.1, "c": 0.9}, {"a": 0.1, "b": 0.125}]
    results, spent, order = simulate(times, 60)
    assert spent <= 60
    verdicts = [comparisons.contest(case).verdict for case in results.cases()]
    assert verdicts == [FASTER, SAME, FASTER]
    runs = [len(cell.records) for cell in results]
    assert max(runs[:2]) <= 4 < 8 <= min(runs[2:4]) <= MOST_ROUNDS
    assert runs[4] <= 4
    assert order == simulate(times, 60)[2]
    assert order[:7] != order[7:14]
    assert order[:14] != simulate(times, 60, seed=1)[2][:14]


def test_every_variant_runs_twice_whatever_the_budget():
    results, _, _ = simulate([{"a": 100, "b": 800}], 1)
    assert [len(cell.records) for cell in results] == [2, 2]


def test_a_short_budget_goes_to_the_cheap_cases():
    results, spent, _ = simulate([{"a": 5, "b": 5}, *[{"a": 0.1, "b": 0.1}] * 3], 34)
    assert spent <= 34
    assert [contest.verdict for contest in comparisons.contests(results)] == [OPEN, *[SAME] * 3]


def test_looking_after_every_round_invents_no_winner():
    def busy_minute(now):
        return 2 if 10 < now < 70 else 1

    for seed in range(3):
        results, _, _ = simulate([{"a": 0.3, "b": 0.3}] * 8, 120, seed, 0.1, busy_minute)
        verdicts = [contest.verdict for contest in comparisons.contests(results)]
        assert FASTER not in verdicts
        assert verdicts.count(SAME) >= 3
