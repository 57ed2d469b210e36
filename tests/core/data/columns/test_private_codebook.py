"""The sensitivity of each query that selects a private codebook, and the sum of their budgets."""

import itertools
import math
from collections import defaultdict

import numpy as np
import pytest
from privacy.checks import assert_no_leak, expect_leak

from duobayes.core.data.columns import private_codebook
from duobayes.core.data.columns.cell_reader import CellReader
from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.core.data.text_table import TextColumn
from duobayes.core.learn.privacy.budget import convert_rho_to_epsilon
from duobayes.core.learn.privacy.partition_selection import SelectedPartitions
from support.commands import get_status, run_in_process
from support.marks import mark_slow
from support.sites import write_table

RHO, DELTA = 0.005, 1e-12
CELLS = ["", "NA", "text", "<5", "1", "1.0", "1,0", "01", "01,5", "1,5", "1.234", "77"]
DATE_CELLS = ["", "soon", "01/02/2020", "13/02/2020", "02/13/2020", "01.02.2020", "2020-02-01"]
# With 12 numbers or more, one record can change the count of those outside the 12 most frequent.
BASE_COLUMNS = {
    "empty": [],
    "11 numbers": [*map(str, range(1, 12))],
    "12 numbers": [*map(str, range(1, 13))] * 2,
    "13 numbers": [*map(str, range(1, 14))],
}
SETTINGS = {
    "none": {},
    "number": {"type": "number"},
    "comma": {"decimal": ","},
    "prefix": {"prefix": 1},
    "mapping": {"mapping": {"<5": "2,5"}, "missing": ["1"], "case": "ignore"},
}


class QueryRecorder:
    """Records the mechanisms' arguments. Their outputs are fixed, and `votes` is the vote's."""

    def __init__(self, monkeypatch, votes):
        self.calls = defaultdict(list)
        mechanisms = {
            "perturb_counts": lambda counts, _: np.array(votes if len(counts) > 1 else [0]),
            "report_noisy_max": lambda *_: 0,
            "select_partitions": lambda *_: SelectedPartitions({"1": 500, "text": 500}, 100),
            "select_quartile_edges": lambda *_: (1.0, 2.0),
        }
        for name, mechanism in mechanisms.items():
            monkeypatch.setattr(private_codebook, name, self._wrap_mechanism(name, mechanism))

    def _wrap_mechanism(self, name, mechanism):
        def record_call(*arguments):
            self.calls[name].append(arguments)
            return mechanism(*arguments)

        return record_call

    def select_encoding(self, cells, settings):
        self.calls = defaultdict(list)
        reader = CellReader(TextColumn.from_cells(cells), settings)
        return private_codebook.select_encoding("x", reader, len(cells), RHO, DELTA), self.calls


def compute_max_distance(vectors, order):
    vectors = np.array(vectors, float)
    return np.linalg.norm(vectors[:, None] - vectors, order, axis=2).max()


def to_vectors(histograms):
    keys = sorted({key for histogram in histograms for key in histogram})
    return [[0, *(histogram.get(key, 0) for key in keys)] for histogram in histograms]


def compute_spent_rho(recorder, other_cells, cells, settings):
    """Return the largest ρ of all queries between columns that add one of `cells`."""
    results, calls = zip(
        *(recorder.select_encoding([*other_cells, cell], settings) for cell in cells), strict=True
    )
    assert_no_leak(
        all(result == results[0] for result in results),
        "the codebook depends on more than the mechanisms' outputs",
    )

    def iter_queries(name):
        for query in zip(*(call[name] for call in calls), strict=True):
            yield zip(*query, strict=True)

    spent_rho = 0
    for counts, sigmas in iter_queries("perturb_counts"):
        spent_rho += compute_max_distance(counts, 2) ** 2 / (2 * min(sigmas) ** 2)
    for utilities, rhos in iter_queries("report_noisy_max"):
        spent_rho += compute_max_distance(utilities, math.inf) ** 2 * max(rhos)
    for histograms, _, rhos, deltas in iter_queries("select_partitions"):
        assert compute_max_distance(to_vectors(histograms), math.inf) <= 1 and max(deltas) <= DELTA
        spent_rho += compute_max_distance(to_vectors(histograms), 2) ** 2 / 2 * max(rhos)
    for values, counts, rhos in iter_queries("select_quartile_edges"):
        histograms = [
            {value: weights[numbers == value].sum() for value in numbers}
            for numbers, weights in zip(values, counts, strict=True)
        ]
        assert compute_max_distance(to_vectors(histograms), 2) <= math.sqrt(2)
        spent_rho += max(rhos)
    return spent_rho


def check_vote_sensitivity(monkeypatch, settings, extra_cell_count):
    recorder, max_distance = QueryRecorder(monkeypatch, [0] * 6), 0
    for base_column, extra_cells in itertools.product(
        BASE_COLUMNS.values(), itertools.combinations_with_replacement(CELLS, extra_cell_count)
    ):
        calls = (
            recorder.select_encoding([*base_column, *extra_cells, cell], settings)[1]
            for cell in CELLS
        )
        votes, sigmas = zip(*(call["perturb_counts"][0] for call in calls), strict=True)
        max_distance = max(max_distance, compute_max_distance(votes, 2))
    vote_rho = max_distance**2 / (2 * min(sigmas) ** 2)
    assert_no_leak(vote_rho <= 0.2 * RHO * (1 + 1e-9), "the vote has too little noise")
    return max_distance


@pytest.mark.parametrize("extra_cell_count", [1, mark_slow(3)])
@pytest.mark.parametrize("settings_name", SETTINGS)
def test_vote_has_l2_sensitivity_of_at_most_root_5(monkeypatch, settings_name, extra_cell_count):
    settings = ColumnSettings.from_dict("x", SETTINGS[settings_name])
    max_distance = check_vote_sensitivity(monkeypatch, settings, extra_cell_count)
    assert math.sqrt(3) <= max_distance <= math.sqrt(5)


def test_understated_vote_sensitivity_is_detected(monkeypatch):
    monkeypatch.setattr(private_codebook, "_VOTE_L2_SENSITIVITY", 2)
    with expect_leak("too little noise"):
        check_vote_sensitivity(monkeypatch, ColumnSettings(), 1)


@pytest.mark.parametrize(
    ("votes", "settings", "expected_kind"),
    [
        ([0, 0, 999, 0, 0, 2], {}, "text"),
        ([999, 0, 0, 0, 0, 2], {}, "number"),
        ([999, 0, 0, 999, 0, 2], {}, "number"),
        ([999, 0, 0, 0, 999, 999], {}, "bins"),
        ([999, 0, 0, 999, 999, 999], {}, "bins"),
        ([0, 0, 999, 0, 0, 2], {"pool_below": 10}, "text"),
        (None, {"date_unit": "month"}, "date"),
        (None, {"date_unit": "month", "states": ["2020-01"]}, "date"),
    ],
)
def test_all_queries_of_a_column_cost_at_most_its_rho(monkeypatch, votes, settings, expected_kind):
    recorder, settings = QueryRecorder(monkeypatch, votes), ColumnSettings.from_dict("x", settings)
    cells = CELLS if votes else DATE_CELLS
    assert recorder.select_encoding(cells, settings)[0][0].kind == expected_kind
    for base_column in (*BASE_COLUMNS.values(), cells):
        assert compute_spent_rho(recorder, base_column, cells, settings) <= RHO * (1 + 1e-9)


def test_init_divides_charged_budget_among_undeclared_columns(tmp_path, monkeypatch):
    budgets, original = [], private_codebook.select_encoding

    def record_budget(name, cells, row_count, rho, delta):
        budgets.append((rho, delta))
        return original(name, cells, row_count, rho, delta)

    monkeypatch.setattr(private_codebook, "select_encoding", record_budget)
    data = write_table(tmp_path / "data.csv", dict.fromkeys("abcd", ("x", "y") * 50), range(100))
    (tmp_path / "settings.toml").write_text('[columns.d]\nstates = ["x", "y"]\n')
    run_in_process(
        *("init", tmp_path / "alice", "--name", "alice", "--data", data, "--id", "id"),
        *(
            "--listen",
            "127.0.0.1:0",
            "--offer-all",
            "--column-settings",
            tmp_path / "settings.toml",
        ),
    )
    assert len(budgets) == 3
    assert np.sum(budgets, axis=0) == pytest.approx([0.03, 1e-11], rel=1e-9, abs=0)
    (batch,) = get_status(tmp_path / "alice")["batches"]
    assert batch["epsilon_used"] == round(convert_rho_to_epsilon(0.03), 2)
