import dataclasses
import json

import numpy as np
import pandas
import pytest

import duobayes
from duobayes import Result
from duobayes.core.batch import Batch
from duobayes.core.network.asia import ASIA
from duobayes.core.network.estimation import Estimates, RowSet
from duobayes.core.network.formats.read_network import read_network
from duobayes.core.network.model import Network
from duobayes.core.network.sampling import sample_records
from support import ROOT
from support.results import make_result

TWO_NODE_NETWORK = Network({"a": [], "b": ["a"]}, {"a": list("wxyz"), "b": list("pq")})


def make_estimates(a, b, **options):
    return Estimates(TWO_NODE_NETWORK, {"a": np.array(a), "b": np.array(b)}, **options)


def sample_asia(row_count, seed=0):
    columns = sample_records(ASIA, row_count, seed)
    return pandas.DataFrame({c: np.array(ASIA.states[c])[codes] for c, codes in columns.items()})


def test_without_a_prior_counts_are_clipped_and_unseen_rows_are_uniform():
    tables = make_estimates([1, 1, 2, 4], [[1, 3], [-2, 5], [0, 0], [-1, -7]]).network.tables
    assert tables["a"].tolist() == [0.125, 0.125, 0.25, 0.5]
    assert tables["b"].tolist() == [[0.25, 0.75], [0, 1], [0.5, 0.5], [0.5, 0.5]]


@pytest.mark.parametrize("prior", [1, 7.5])
def test_prior_matches_pgmpy_bdeu(prior):
    from pgmpy.estimators import BayesianEstimator

    data = sample_asia(500)
    result = duobayes.local(data, prior=prior, columns=["smoke", "bronc", "dysp", "either"])
    model = result.to_pgmpy()
    estimator = BayesianEstimator(model, data, state_names=result.states)
    for name in result.parents:
        assert estimator.estimate_cpd(name, "BDeu", equivalent_sample_size=prior) == model.get_cpds(
            name
        )


@pytest.mark.parametrize(
    ("settings", "expect_finite"),
    [({}, True), ({"parameters": "noisy", "prior": 0}, True), ({"prior": 0}, False)],
)
def test_interventional_query_is_finite_unless_counts_are_exact_without_prior(
    settings, expect_finite
):
    """To adjust for `pregnant` and `prostate`, pgmpy also conditions on an unseen pair."""
    from pgmpy.inference import CausalInference

    profiles = ["fyn", "fnn", "mny", "mnn"]
    rows = [(*profile, drug, outcome) for profile in profiles for drug in "yn" for outcome in "yn"]
    data = pandas.DataFrame(rows * 20, columns=["sex", "pregnant", "prostate", "drug", "well"])
    arcs = [("sex", "pregnant"), ("sex", "prostate"), ("pregnant", "drug"), ("prostate", "drug")]
    arcs += [("sex", "well"), ("drug", "well")]
    model = duobayes.local(data, require=arcs, **settings).to_pgmpy()
    distribution = CausalInference(model).query(["well"], do={"drug": "y"}, show_progress=False)
    assert np.isfinite(distribution.values).all() == expect_finite


def test_suppressed_count_is_imputed_and_not_recovered_from_marginals():
    b = [[40, 0], [30, 30], [20, 20], [9, 9]]
    tables = [
        make_estimates([a, 60, 40, 18], b, prior=1e-9, min_cell=5).network.tables["b"]
        for a in (40, 44)
    ]
    assert tables[0][0] == pytest.approx([40 / 42, 2 / 42])
    assert np.array_equal(*tables)


def test_suppressed_counts_are_imputed_near_zero_if_small_counts_are_rare():
    table = make_estimates([50] * 4, [[50, 0], [0, 50]] * 2, prior=1e-9, min_cell=5).network.tables[
        "b"
    ]
    assert table[0] == pytest.approx([50 / 50.5, 0.5 / 50.5])


def make_noisy_estimates(*row_sets):
    b = [[900, 100], [-30, 45], [-20, -40], [1300, 700]]
    return make_estimates(
        [1020, -20, 30, 1980], b, count_noise={"a": 40, "b": 40}, row_sets=row_sets
    )


def test_noisy_tables_are_reconciled_only_within_a_row_set():
    joint_estimates = make_noisy_estimates(RowSet(["a", "b"], 3000, False))
    assert joint_estimates.count_records("a") == pytest.approx(3000, abs=0.01)
    assert joint_estimates.count_records("b") / 3000 == pytest.approx(
        joint_estimates.network.tables["a"], abs=1e-4
    )
    separate_estimates = make_noisy_estimates(RowSet(["a"], 3010, False), RowSet(["b"], 9000, True))
    assert separate_estimates.count_records("a") == pytest.approx(3010, abs=0.01)
    assert separate_estimates.count_records("b").sum() == pytest.approx(2955, abs=0.01)
    assert (
        abs(
            separate_estimates.count_records("b")[0] / 2955
            - separate_estimates.network.tables["a"][0]
        )
        > 1e-3
    )


def test_only_noise_dominated_rows_shrink_to_the_marginal():
    estimates = make_noisy_estimates(RowSet(["a", "b"], 3000, False))
    table = estimates.network.tables["b"]
    assert estimates.is_noise_dominated("b").tolist() == [False, True, True, False]
    assert table[:, 0] == pytest.approx([0.9, 0.65, 0.73, 0.65], abs=0.08)
    assert table[0, 0] == pytest.approx(0.9, abs=0.02)
    assert all((table > 0).all() for table in estimates.network.tables.values())


def test_noisy_estimates_have_lower_error_than_clipped_counts():
    batch = Batch(3000, sample_records(ASIA, 3000, 0), dict.fromkeys(ASIA.parents, 2))
    counts = {name: batch.compute_count_table((*ASIA.parents[name], name)) for name in ASIA.parents}
    options = {
        "count_noise": dict.fromkeys(counts, 30),
        "row_sets": [RowSet(list(counts), 3000, False)],
    }
    exact_tables, rng, errors = Estimates(ASIA, counts).network.tables, np.random.default_rng(0), []
    for _ in range(30):
        noisy_counts = {name: rng.normal(table, 30).round() for name, table in counts.items()}
        estimated_tables = (
            Estimates(ASIA, noisy_counts, **variant).network.tables for variant in (options, {})
        )
        errors.append(
            [
                sum((counts[c] * abs(t[c] - exact_tables[c])).sum() for c in t)
                for t in estimated_tables
            ]
        )
    estimate_error, clipping_error = np.mean(errors, axis=0)
    assert estimate_error < 0.9 * clipping_error


def test_result_groups_tables_by_row_set():
    first, second = (
        sample_asia(900)[["smoke", "bronc", "dysp"]],
        sample_asia(600, 1)[["smoke", "bronc", "xray"]],
    )
    second.loc[:99, "xray"] = None
    result = duobayes.local([first, second], max_parents=0, parameters="noisy", epsilon=1000)
    assert result.row_sets == [
        RowSet(["bronc", "smoke"], 1500, False),
        RowSet(["dysp"], 900, False),
        RowSet(["xray"], 600, True),
    ]
    assert result.estimates.count_records("xray") == pytest.approx(500, abs=2)
    assert not result.warnings


def test_a_warning_names_the_tables_that_noise_dominates():
    arcs = [("asia", "tub")]
    result = duobayes.local(
        sample_asia(3000)[["asia", "tub", "smoke"]],
        require=arcs,
        max_parents=1,
        parameters="noisy",
        epsilon=0.3,
    )
    (warning,) = result.warnings
    assert warning.startswith(
        "Noise dominates 1 of the 4 rows of the probability tables, for 'tub'."
    )


@pytest.mark.parametrize("settings", [{"prior": 4}, {"parameters": "noisy"}, {"prior": 0}])
def test_result_and_network_readers_load_identical_tables(tmp_path, settings):
    result = duobayes.local(sample_asia(1000), **settings)
    if not result.count_noise:
        result = dataclasses.replace(result, min_cell=5)
    (tmp_path / "result.json").write_text(result.to_json())
    for network in (Result.load(tmp_path).network, read_network(tmp_path)):
        assert all(
            np.array_equal(network.tables[c], result.network.tables[c]) for c in ASIA.parents
        )


def test_noisy_tables_of_format_1_are_only_clipped(tmp_path):
    document = json.loads((ROOT / "tests/fixtures/format-1/result.json").read_text())
    document["settings"] |= {"parameters": "noisy", "epsilon": 1.0}
    cardinality = len(document["counts"]["a"])
    document["counts"]["a"] = [-7] * (cardinality - 1) + [500]
    (tmp_path / "result.json").write_text(json.dumps(document))
    result = Result.load(tmp_path)
    for network in (
        result.network,
        Result.from_json(result.to_json()).network,
        read_network(tmp_path),
    ):
        assert network.tables["a"].tolist() == [0] * (cardinality - 1) + [1]
    assert not result.intervals


def test_intervals_contain_the_estimates():
    result = make_result(ASIA)
    for name, (low, high) in result.intervals.items():
        assert ((low <= result.network.tables[name]) & (result.network.tables[name] <= high)).all()
    assert result.intervals.keys() == ASIA.parents.keys()


def test_sampling_merge_yields_no_intervals():
    first, second = sample_asia(300)[["smoke", "dysp"]], sample_asia(300, 1)[["smoke", "bronc"]]
    assert not duobayes.local([first, second], merge="sample").intervals
    assert duobayes.local([first, second]).intervals
