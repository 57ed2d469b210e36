"""A peer that knows all other ages reads one person's from the arcs, if it can move a bin edge."""

import itertools
import math

import numpy as np
import pytest
from privacy.checks import assert_no_leak, expect_leak

from duobayes.core.data.columns import private_codebook
from duobayes.core.data.columns.bins import compute_quantile_edges
from duobayes.party.config.policy import Policy
from support.marks import mark_slow
from support.noise import seed_noise
from support.sites import Sites, write_table

ROWS_PER_TRIAL = 400
# The codebook's ρ of 0.03 and the run's together give this ε.
EPSILON = 2.4
MAX_GUESS_ACCURACY = 1 / (1 + math.exp(-EPSILON))


def generate_known_ages(row_count):
    """The ages of all but the target. One record is missing for half of them to be 40 or less."""
    percentages = {(20, 30): 25, (30, 41): 25, (41, 42): 20, (42, 60): 5, (60, 80): 25}
    groups = [np.resize(range(*ages), row_count * p // 100) for ages, p in percentages.items()]
    return np.delete(np.concatenate(groups), row_count // 4)


def run_bin_edge_attack(root, trial_count):
    """The target's age is 35 or 45 in each of Alice's columns, so the median is 40 or 41.

    Bob has a column for each median. The one that matches Alice's bins is the better parent.
    """
    row_count = ROWS_PER_TRIAL * trial_count
    known_ages, is_older = generate_known_ages(row_count), np.arange(trial_count) % 2
    secret_columns = {
        f"age{index}": np.append(35 + 10 * bit, known_ages) for index, bit in enumerate(is_older)
    }
    probes = {f"median{bit}": np.append(0, known_ages > 40 + bit) for bit in (0, 1)}
    files = (
        write_table(root / "a.csv", secret_columns, range(row_count)),
        write_table(root / "b.csv", probes, range(row_count)),
    )
    with Sites(root, *files, policy=Policy()) as sites:
        result = sites.default_driver.learn(
            "study",
            order=[*probes, *secret_columns],
            max_parents=1,
            forbid=list(itertools.combinations(secret_columns, 2)),
            parameters="none",
        )
    parents = [result.parents[name] for name in secret_columns]
    # Precondition: arcs are selected, so the no-change option's margin is no protection here.
    assert np.mean([bool(parent) for parent in parents]) > 0.5
    accuracy = np.mean([p == [f"median{bit}"] for p, bit in zip(parents, is_older, strict=True)])
    assert_no_leak(accuracy <= MAX_GUESS_ACCURACY, "guesses better than epsilon allows")


@pytest.fixture(params=[12, mark_slow(40)])
def run_attack(request, tmp_path, monkeypatch):
    """With 12 trials only, real noise could pass the bound by chance."""
    if request.param < 40:
        seed_noise(monkeypatch)
    return lambda: run_bin_edge_attack(tmp_path, request.param)


def test_age_cannot_be_read_from_noisy_arcs(run_attack):
    run_attack()


def test_attack_succeeds_with_exact_quartiles(run_attack, monkeypatch):
    def compute_exact_edges(values, counts, rho):
        order = values.argsort()
        return compute_quantile_edges(values[order], counts[order])

    monkeypatch.setattr(private_codebook, "select_quartile_edges", compute_exact_edges)
    with expect_leak("better than epsilon"):
        run_attack()
