import numpy as np
import pandas
import pytest

import duobayes
from duobayes.core.learn.privacy.budget import convert_epsilon_to_rho


def learn_fixed_structure(rows, **settings):
    arcs = [("a", "c"), ("b", "c"), ("c", "d")]
    forbidden_arcs = [(p, c) for p in "abcd" for c in "abcd" if p != c and (p, c) not in arcs]
    state_settings = {
        name: {"states": list("uvwxyz"[:r])} for name, r in zip("abcd", (2, 6, 5, 3), strict=True)
    }
    frame = pandas.DataFrame(map(list, rows), columns=list("abcd"))
    return duobayes.local(
        frame, require=arcs, forbid=forbidden_arcs, column_settings=state_settings, **settings
    )


ROWS = ["uuuu", "vvvv"] * 10


def test_total_privacy_cost_equals_the_budget_for_the_worst_case_neighbor():
    sigmas = learn_fixed_structure(ROWS, parameters="noisy", epsilon=1).count_noise
    assert sigmas["a"] > sigmas["b"] > sigmas["d"] > sigmas["c"]
    base_counts, costs = learn_fixed_structure(ROWS).counts, []
    for replacement_row in ("uuuv", "uvuu", "uuww", "vzyw"):
        neighbor_counts = learn_fixed_structure([replacement_row, *ROWS[1:]]).counts
        # A Gaussian costs Δ² / 2σ², and one holder's noise has half of the variance.
        costs.append(
            sum(((neighbor_counts[c] - base_counts[c]) ** 2).sum() / sigmas[c] ** 2 for c in sigmas)
        )
    assert max(costs) == costs[-1] == pytest.approx(convert_epsilon_to_rho(1))


def test_empirical_noise_matches_the_reported_sigma():
    exact_counts = learn_fixed_structure(ROWS).counts
    runs = [learn_fixed_structure(ROWS, parameters="noisy", epsilon=1) for _ in range(12)]
    for name in "bcd":
        noise = np.array([run.counts[name] - exact_counts[name] for run in runs])
        # Six standard errors of the sample standard deviation.
        assert noise.std() == pytest.approx(
            runs[0].count_noise[name], rel=6 / (2 * noise.size) ** 0.5
        )
