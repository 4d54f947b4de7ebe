"""Comparisons, on made-up runs whose answers are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import emu
from emu.results.comparison import Condition, SeedRun

SETUP = {"has_labels": True, "energy": "total", "accuracy_budget": None}


def run_of(accuracies, times_s=(0, 100), power_w=1.0, status="ok"):
    """It has these accuracies at these times, and a budget of 100 s."""
    times_s = np.array(times_s, float)
    curve = {"accuracy": np.array(accuracies), "time_s": times_s, "energy_j": power_w * times_s, "bytes_sent": times_s}
    summary = {"status": status, "accuracy": accuracies[-1], "time_s": 100, "energy_j": 100 * power_w}
    return SeedRun({"budget_s": 100, "point": {}, "setup": 0}, summary | {"bytes_sent": 100}, curve)


def condition(target=0.5, setup=SETUP, **runs):
    by_seed = {label: dict(enumerate(own)) for label, own in runs.items()}
    return Condition("", by_seed, {"setups": [setup], "timing_only": False}, None, target)


def ending_at(accuracies):
    return [run_of([0, accuracy]) for accuracy in accuracies]


def reaching_at(times_s, power_w=1.0):
    return [run_of([0, 0.9 if time_s <= 100 else 0.1], [0, min(time_s, 100)], power_w) for time_s in times_s]


@given(st.integers(2, 30), st.integers(0, 10**6))
def test_an_interval_is_that_of_the_paired_t_test(seeds, seed):
    a, b = np.random.default_rng(seed).uniform(size=(2, seeds))
    gap, test = condition(a=ending_at(a), b=ending_at(b)).difference("b", "a", "accuracy"), stats.ttest_rel(b, a)
    assert (gap.low, gap.high) == pytest.approx(tuple(test.confidence_interval()))
    assert (gap.winner is not None) == (test.pvalue < 0.05 and seeds >= 3)


def coverage(measure, seeds, studies=2000):
    """Seeds differ far more than runs do. Accuracies are counts, and times are skewed and sometimes never come."""
    random, covered = np.random.default_rng(seeds), 0
    for _ in range(studies):
        if measure == "accuracy":
            a, b = map(ending_at, random.binomial(1000, random.uniform(0.5, 0.9, seeds), (2, seeds)) / 1000)
        else:
            a, b = map(reaching_at, 50 * random.lognormal(random.normal(0, 0.3, seeds), 0.3, (2, seeds)))
        gap = condition(a=a, b=b).difference("b", "a", measure)
        covered += gap.low <= 0 <= gap.high
    return 100 * covered / studies


@pytest.mark.parametrize("seeds", [3, 5, 20])
@pytest.mark.parametrize("measure", ["accuracy", "time_to_target_s"])
def test_with_no_true_difference_intervals_cover_zero_95_times_in_100(measure, seeds):
    assert 93 <= coverage(measure, seeds) <= 97


def test_a_run_that_misses_the_target_counts_and_never_looks_cheap():
    found = condition(a=reaching_at([40, 50, 60]), frugal=reaching_at([10, 999, 999], power_w=0.01))
    gap = found.difference("frugal", "a", "time_to_target_s")
    assert (gap.mean, gap.baseline_mean, gap.seeds, gap.reached, gap.baseline_reached) == (70, 50, 3, 1, 3)
    assert found.difference("frugal", "a", "energy_to_target_j").mean == pytest.approx((0.1 + 100 + 100) / 3)


def test_a_scheduler_that_misses_the_target_is_not_called_better():
    found = condition(a=reaching_at([90] * 20), b=reaching_at([10] * 19 + [999]))
    gap = found.difference("b", "a", "time_to_target_s")
    assert (gap.high < 0, gap.winner) == (True, None)


@pytest.mark.parametrize(
    ("others", "winner", "words"),
    [
        ({"b": [0.8, 0.91, 0.7]}, "b", "b is best in accuracy at the budget: it leads the next, a, by 20.3 points"),
        ({"b": [0.8, 0.91]}, None, "takes 3 seeds or more"),
        ({"b": [0.7, 0.65, 0.6]}, None, "may be noise"),
        ({"b": [0.6, 0.7, 0.5]}, None, "may be noise"),
        ({"b": [0.8, 0.91, 0.7], "c": [0.1, 0.9, 0.1]}, None, "b leads c by"),
    ],
)
def test_a_winner_must_beat_every_other_beyond_noise(others, winner, words):
    found = condition(a=ending_at([0.6, 0.7, 0.5]), **{label: ending_at(own) for label, own in others.items()})
    assert found.winner == winner
    assert words in found.verdict


def test_a_failed_run_is_counted_and_leaves_no_winner():
    found = condition(a=ending_at([0.5] * 4), b=[*ending_at([0.9, 0.91, 0.9]), run_of([np.nan], [0], status="failed")])
    gap = found.difference("b", "a", "accuracy")
    assert (gap.seeds, gap.failed, gap.winner, found.winner) == (3, 1, None, None)


def test_under_an_accuracy_budget_the_sooner_wins():
    runs = {"slow": reaching_at([80, 90, 85]), "quick": reaching_at([20, 31, 25])}
    assert condition(setup=SETUP | {"accuracy_budget": 0.5}, **runs).verdict.startswith("quick is best in time to 50%")


def test_compare_agrees_with_the_tables(scenario):
    schedulers = {name: {"kind": "vanilla-fl", "local_epochs": epochs} for name, epochs in (("a", 1), ("b", 2))}
    results = emu.run(scenario(schedulers=schedulers, seeds=4, budget={"time": ["2 s", "20 s"]}))
    table = results.compare(baseline="b", target=0.7).set_index(["budget_s", "measure"])
    final = results.summary.query("budget_s == 2").pivot(index="seed", columns="scheduler", values="accuracy")
    assert table.low[2, "accuracy"] == pytest.approx(stats.ttest_rel(final.a, final.b).confidence_interval().low)
    first = results.metrics.query("budget_s == 20 and accuracy >= 0.7").groupby(["scheduler", "seed"]).first()
    assert len(first) == 8
    for measure, column in (("time_to_target_s", "time_s"), ("bytes_to_target", "bytes_sent")):
        assert table.difference[20, measure] == pytest.approx((first[column]["a"] - first[column]["b"]).mean())
    with pytest.raises(emu.EmuError, match="no scheduler c"):
        results.compare(baseline="c")
    with pytest.raises(emu.EmuError, match=r"as in 0\.8"):
        results.compare(target=80)
