import hashlib
import math

import numpy as np
import pytest
from scipy import special

from duobayes.cli.tools.score_file import compute_family_scores
from duobayes.core.data.files.data_source import DataSource
from duobayes.core.learn.scores import portable_math
from duobayes.core.learn.scores.fixed_point import FRACTION_BITS, Domain, ScoreTable
from duobayes.core.learn.scores.score import CountFunction, Score
from duobayes.core.network.asia import ASIA
from duobayes.core.network.model import Network
from support import SHARED_DIRECTORY, requires_shared_data
from support.marks import mark_slow
from support.samples import write_network_sample
from support.sites import write_table

CURVES = [
    CountFunction("ln_gamma", 1),
    CountFunction("ln_gamma", 64),
    CountFunction("ln_gamma", 1e-6 / 2**17),
    CountFunction("stirling", 0),
    CountFunction("stirling", 3),
    CountFunction("x_ln_x", 0),
]


def test_logarithms_agree_with_scipy():
    x = np.concatenate([np.geomspace(1e-12, 1e8, 5000), np.arange(1.0, 100)])
    assert portable_math.compute_ln(x) == pytest.approx(np.log(x), rel=1e-15, abs=1e-15)
    assert portable_math.compute_ln_gamma(x) == pytest.approx(
        special.gammaln(x), rel=1e-14, abs=1e-13
    )


@pytest.mark.parametrize("row_count", [100, 2**14 - 1, 2**14, 100_000, 2**19, 2**21 - 1, 2**24])
def test_tables_stay_within_six_millionths_of_their_curves(row_count):
    domain = Domain.from_row_count(row_count)
    first_segments = np.arange(4096) + 2**domain.index_bits - 100
    random_counts = np.random.default_rng(0).integers(0, row_count + 1, 50_000)
    counts = np.concatenate([np.arange(100), first_segments, random_counts, [row_count]]).clip(
        0, row_count
    )
    for curve in CURVES:
        values = ScoreTable(curve, domain)(counts)
        assert values[0] == 0
        assert np.abs(values / 2**FRACTION_BITS - curve(counts.astype(float))).max() < 6e-6


def test_tables_have_the_same_bits_on_every_machine():
    tables = (
        ScoreTable(curve, Domain.from_row_count(10**6)).get_entries().astype("<i8")
        for curve in CURVES
    )
    digest = hashlib.sha256(b"".join(table.tobytes() for table in tables)).hexdigest()
    assert digest == "af55c7272e7885eed2663a9aa84a420a30c920ae1d17808ada7c81754a1878ac"


@pytest.mark.parametrize(
    ("name", "expected"), [("k2", -3.295837), ("bdeu", -3.295837), ("bic", -4.394449)]
)
def test_scores_with_unobserved_parent_configurations_match_known_values(tmp_path, name, expected):
    data = write_table(tmp_path / "x.csv", {"p": "aab", "q": "aba", "c": "xyz"})
    score = compute_family_scores(
        DataSource(data), Network({"p": [], "q": [], "c": ["p", "q"]}), Score(name)
    )["c"]
    assert score == pytest.approx(expected, abs=1e-6)


def test_stirling_score_matches_the_published_formula(tmp_path):
    def approximate_ln_factorial(x):
        return math.log(2 * math.pi * x) / 2 + x * math.log(x) - x

    data = write_table(tmp_path / "x.csv", {"p": "aaaaabb", "c": "xxxyzxx"})
    expected = (
        approximate_ln_factorial(3)
        + approximate_ln_factorial(1)
        + approximate_ln_factorial(1)
        - approximate_ln_factorial(5 + 2)
        + approximate_ln_factorial(2)
    ) + (
        approximate_ln_factorial(2) - approximate_ln_factorial(2 + 2) + approximate_ln_factorial(2)
    )
    network = Network({"p": [], "c": ["p"]})
    scores = compute_family_scores(DataSource(data), network, Score("stirling"))
    assert scores["c"] == pytest.approx(expected)


def make_pyagrum_learner(data, score):
    import pyagrum

    learner = pyagrum.BNLearner(str(data), [], False)
    learner.useScoreK2() if score == "k2" else learner.useScoreBIC()
    learner.useNoPrior()
    return learner


@pytest.mark.parametrize("score", ["k2", "bic"])
@pytest.mark.parametrize("network", [None, pytest.param("alarm", marks=requires_shared_data)])
def test_scores_agree_with_pyagrum(tmp_path, network, score):
    from duobayes.core.network.formats.read_network import read_network

    data, _ = write_network_sample(tmp_path, network, 5000)
    parents = (read_network(SHARED_DIRECTORY / "networks/alarm.bif") if network else ASIA).parents
    learner = make_pyagrum_learner(data, score)
    expected = {c: learner.score(c, list(names)) * math.log(2) for c, names in parents.items()}
    assert compute_family_scores(DataSource(data), Network(parents), Score(score)) == pytest.approx(
        expected, rel=1e-7
    )


@requires_shared_data
@pytest.mark.parametrize(
    ("network", "row_count"), [mark_slow("alarm", 40_000), ("insurance", 5000)]
)
def test_k2_search_matches_greedy_selection_on_pyagrum_scores(tmp_path, network, row_count):
    import duobayes

    data, order = write_network_sample(tmp_path, network, row_count)
    learner, expected = make_pyagrum_learner(data, "k2"), {}
    for index, child in enumerate(order):
        parents = expected[child] = []
        while len(parents) < 4:
            parent_sets = [parents, *([*parents, z] for z in order[:index] if z not in parents)]
            best_parents = max(
                parent_sets, key=lambda names, child=child: learner.score(child, names)
            )
            if best_parents is parents:
                break
            parents.append(best_parents[-1])
    assert duobayes.local(data, order=order, max_parents=4).parents == expected
