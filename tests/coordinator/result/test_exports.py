import re

import pytest

from duobayes.coordinator.result_data import Privacy
from duobayes.core.learn.plan import Plan
from duobayes.core.network.asia import ASIA
from duobayes.core.network.formats.read_network import read_network
from support import SHARED_DIRECTORY, require_dependency, requires_shared_data
from support.exports import (
    MODEL_FILES,
    assert_bnlearn_reads_exports,
    assert_exports_match,
    has_bnlearn,
)
from support.marks import mark_slow
from support.results import EDGE_CASE_STATES, make_random_network, make_result

KEYWORDS = ["network", "property", "type", "discrete", "net", "potential", "experience", "data"]
NETWORKS = {
    "unequal parents": lambda: make_random_network(
        {"a": list("xy"), "b": list("uvw"), "c": list("pq")}
    ),
    "awkward": lambda: make_random_network(EDGE_CASE_STATES),
    "keywords": lambda: make_random_network({word: [word, "x"] for word in KEYWORDS}),
    "one state": lambda: make_random_network(
        {"a": ["x"], "b": list("uvw"), "c": ["?"], "d": ["0", "1"]}
    ),
    "child": lambda: read_network(SHARED_DIRECTORY / "networks/child.bif"),
}


def make_noisy_result(network, structure):
    plan = Plan(columns=list(network.parents), structure=structure, parameters="noisy", epsilon=0.5)
    return make_result(network, settings=plan, privacy=Privacy(structure, 0.5, 1e-7))


@pytest.fixture(
    params=[
        *("unequal parents", "awkward", mark_slow("keywords"), mark_slow("one state")),
        pytest.param("child", marks=[requires_shared_data, pytest.mark.slow]),
    ]
)
def saved_result(request, tmp_path):
    network = NETWORKS[request.param]()
    result = (
        make_noisy_result(network, "noisy") if request.param == "keywords" else make_result(network)
    )
    result.save(tmp_path)
    return result


def test_every_export_loads_with_every_cell_equal(tmp_path, saved_result):
    assert_exports_match(tmp_path, saved_result)


@require_dependency("bnlearn", bool(has_bnlearn()))
def test_bnlearn_reads_bif_and_net(tmp_path, saved_result):
    assert_bnlearn_reads_exports(tmp_path, saved_result)


@pytest.mark.parametrize(
    ("structure", "expected_in_models", "expected_in_graph"),
    [
        ("noisy", ["arcs and probabilities"], ["arcs"]),
        ("exact", ["probabilities"], []),
        (None, [], []),
    ],
)
def test_export_states_which_parts_are_noisy(
    tmp_path, structure, expected_in_models, expected_in_graph
):
    (make_noisy_result(ASIA, structure) if structure else make_result(ASIA)).save(tmp_path)
    for name in (*MODEL_FILES, "network.dot"):
        noise_notices = re.findall(
            r"The (.*) are noisy.*epsilon 0.5", (tmp_path / name).read_text()
        )
        assert noise_notices == (expected_in_models if name in MODEL_FILES else expected_in_graph)
        assert name not in MODEL_FILES or read_network(tmp_path / name).arcs == ASIA.arcs


def test_without_parameters_only_the_graph_is_exported(tmp_path):
    result = make_result(ASIA, parameters=False)
    result.save(tmp_path)
    assert_exports_match(tmp_path, result)


@pytest.mark.parametrize("name", ["network.bif", "network.xmlbif", "network.net"])
def test_export_check_detects_one_wrong_count(tmp_path, name):
    network = NETWORKS["unequal parents"]()
    result, altered_result = make_result(network), make_result(network)
    altered_result.counts["c"][2, 1, 0] += 1
    result.save(tmp_path)
    altered_result.save(tmp_path / "other")
    (tmp_path / "other" / name).replace(tmp_path / name)
    with pytest.raises(AssertionError, match=name):
        assert_exports_match(tmp_path, result)
