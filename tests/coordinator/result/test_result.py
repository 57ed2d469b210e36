import json
import subprocess
import sys

import networkx
import pytest

from duobayes.core.errors import DuobayesError
from duobayes.core.network.asia import ASIA
from support.exports import compute_expected_cells, get_pgmpy_cells, get_pyagrum_cells
from support.results import EDGE_CASE_STATES, make_random_network, make_result


def test_conversions_keep_names_and_cells():
    result = make_result(
        make_random_network(EDGE_CASE_STATES | {"lone": ["x"], "last": ["a", "b"]})
    )
    assert get_pgmpy_cells(result.to_pgmpy()) == compute_expected_cells(result)
    assert get_pyagrum_cells(result.to_pyagrum()) == compute_expected_cells(result)
    graph = result.to_networkx()
    assert set(graph.edges) == set(result.arcs)
    assert graph.nodes["M_Work"] == {"owner": "bob", "states": '["<=50K", ">50K", "?"]'}


@pytest.mark.parametrize("graph_format", ["graphml", "gexf", "gml"])
def test_networkx_can_save_the_graph(tmp_path, graph_format):
    result = make_result(make_random_network(EDGE_CASE_STATES))
    getattr(networkx, f"write_{graph_format}")(result.to_networkx(), tmp_path / "graph")
    graph = getattr(networkx, f"read_{graph_format}")(tmp_path / "graph")
    assert set(graph.edges) == set(result.arcs)
    assert {name: json.loads(text) for name, text in graph.nodes("states")} == EDGE_CASE_STATES


def test_conversions_without_parameters_keep_the_graph():
    result = make_result(ASIA, parameters=False, owners={})
    result.parents["alone"] = []
    for graph in (result.to_networkx(), result.to_pgmpy()):
        assert (set(graph.nodes), set(graph.edges)) == (set(result.parents), set(ASIA.arcs))
    dag = result.to_pyagrum()
    assert {dag.nameFromId(node) for node in dag.nodes()} == set(result.parents)
    assert {tuple(map(dag.nameFromId, arc)) for arc in dag.arcs()} == set(ASIA.arcs)


def test_pgmpy_query_matches_true_network():
    from pgmpy.inference import VariableElimination

    posterior = VariableElimination(make_result(ASIA).to_pgmpy()).query(["dysp"], {"smoke": "yes"})
    assert posterior.get_value(dysp="yes") == pytest.approx(0.5528, abs=0.05)


@pytest.mark.parametrize("extra", ["networkx", "pgmpy", "pyagrum"])
def test_missing_library_error_names_package_extra(monkeypatch, extra):
    for module in (extra, f"{extra}.models"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(DuobayesError, match=rf"duobayes\[{extra}\]"):
        getattr(make_result(ASIA), f"to_{extra}")()


def test_saving_imports_no_optional_library(tmp_path):
    make_result(ASIA).save(tmp_path)
    script = """import sys
from duobayes.coordinator.result.result import Result
Result.load(sys.argv[1]).save(sys.argv[1], force=True)
print(*{"networkx", "pgmpy", "pyagrum", "pandas"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]).strip() == b""


def test_importing_cli_and_result_does_not_import_jinja2():
    script = """import sys, duobayes.cli.main, duobayes.cli.formatting.summary
duobayes.Result
print("jinja2" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"False"


def test_repr_is_one_line_summary():
    assert repr(make_result(ASIA)) == "<Result: 8 variables, 8 arcs, 2,000 rows, exact parameters>"
