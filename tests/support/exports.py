"""Assertions, using third-party readers, that exported files match a result."""

import csv
import itertools
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from duobayes.core.network.formats.read_network import read_network

MODEL_FILES = {"network.bif", "network.xmlbif", "network.net"}
GRAPH_FILES = {
    "result.json",
    "report.html",
    "arcs.csv",
    "evidence.csv",
    "network.dot",
    "network.svg",
}

# pyAgrum's BIF and NET readers keep single precision.
_TOLERANCE = 1e-7

_PRINT_CELLS_SCRIPT = """
path <- commandArgs(TRUE)[1]
fitted <- if (endsWith(path, ".bif")) bnlearn::read.bif(path) else bnlearn::read.net(path)
for (name in bnlearn::nodes(fitted)) {
  node <- fitted[[name]]
  cells <- as.data.frame(as.table(node$prob), stringsAsFactors = FALSE)
  for (i in seq_len(nrow(cells)))
    cat(sprintf("%.17g", cells[i, ncol(cells)]), name, node$parents,
        unlist(cells[i, -ncol(cells)]), "\\n")
}
"""


def assert_exports_match(directory, result):
    """Every file in `directory` has the arcs of `result`, and every model file its cells."""
    import pyagrum
    from pgmpy import readwrite

    directory = Path(directory)
    file_names = {path.name for path in directory.iterdir()} & (MODEL_FILES | GRAPH_FILES)
    assert file_names == GRAPH_FILES | (MODEL_FILES if result.counts else set())
    assert json.loads((directory / "result.json").read_text())["parents"] == result.parents
    _assert_graph_files_match(directory, result)
    if not result.counts:
        return
    original_cells, sanitized_cells = (
        compute_expected_cells(result),
        compute_expected_cells(result, _load_safe_names(directory)),
    )
    for name in ("result.json", "network.bif", "network.xmlbif"):
        assert get_network_cells(read_network(directory / name)) == pytest.approx(
            original_cells, abs=1e-15
        ), name
    for name, pgmpy_reader, pyagrum_reader, expected in [
        ("network.bif", readwrite.BIFReader, pyagrum.BayesNet.loadBIF, sanitized_cells),
        ("network.net", readwrite.NETReader, pyagrum.BayesNet.loadNET, sanitized_cells),
        ("network.xmlbif", readwrite.XMLBIFReader, pyagrum.BayesNet.loadBIFXML, original_cells),
    ]:
        path, model = str(directory / name), pyagrum.BayesNet()
        cells = get_pgmpy_cells(pgmpy_reader(path).get_model())
        assert cells == pytest.approx(expected, abs=1e-15), name
        pyagrum_reader(model, path)
        assert get_pyagrum_cells(model) == pytest.approx(expected, abs=_TOLERANCE), name


def has_bnlearn():
    probe = ["Rscript", "-e", "library(bnlearn)"]
    return shutil.which("Rscript") and not subprocess.run(probe, capture_output=True).returncode


def assert_bnlearn_reads_exports(directory, result):
    expected = compute_expected_cells(result, _load_safe_names(directory))
    for name in ("network.bif", "network.net"):
        command = ["Rscript", "-", Path(directory, name)]
        process = subprocess.run(command, input=_PRINT_CELLS_SCRIPT, capture_output=True, text=True)
        assert (process.returncode, process.stderr) == (0, "")
        cells = {}
        for probability, *tokens in map(str.split, process.stdout.splitlines()):
            family, states = tokens[: len(tokens) // 2], tokens[len(tokens) // 2 :]
            cells[_make_cell_key(family[0], family, states)] = float(probability)
        assert cells == pytest.approx(expected, abs=1e-12), name


def compute_expected_cells(result, safe_names=None):
    """Compute the probabilities from `result.counts`, independently of `Result.network`."""
    variables = {name: {"name": name, "states": states} for name, states in result.states.items()}
    variables |= safe_names or {}
    cells = {}
    for child, counts in result.counts.items():
        family = [variables[name] for name in (*result.parents[child], child)]
        names = [member["name"] for member in family]
        # In BIF and NET, a single-state variable gets a dummy state with probability 0.
        padding = [
            (0, len(member["states"]) - n) for member, n in zip(family, counts.shape, strict=True)
        ]
        counts = np.pad(
            counts + result.settings.prior / counts.size, [*padding[:-1], (0, 0)], mode="edge"
        )
        for index in np.ndindex(*(len(member["states"]) for member in family)):
            row = [max(0, count) for count in counts[index[:-1]].tolist()]
            states = [member["states"][i] for member, i in zip(family, index, strict=True)]
            row = (row if any(row) else [1] * len(row)) + [0]
            assert _make_cell_key(names[-1], names, states) not in cells, "names collide"
            cells[_make_cell_key(names[-1], names, states)] = row[index[-1]] / sum(row)
    return cells


def get_network_cells(network):
    cells = {}
    for child, table in network.tables.items():
        family = [*network.parents[child], child]
        cells |= _get_table_cells(child, family, [network.states[name] for name in family], table)
    return cells


def get_pgmpy_cells(model):
    assert model.check_model()
    cells = {}
    for cpd in model.get_cpds():
        states = [cpd.state_names[name] for name in cpd.variables]
        cells |= _get_table_cells(cpd.variable, cpd.variables, states, cpd.values)
    return cells


def get_pyagrum_cells(model):
    cells = {}
    for child in model.names():
        family = model.cpt(child).names[::-1]
        states = [model.variable(name).labels() for name in family]
        cells |= _get_table_cells(child, family, states, model.cpt(child).toarray())
    return cells


def _get_table_cells(child, family, states, table):
    rows = zip(itertools.product(*states), table.ravel().tolist(), strict=True)
    return {_make_cell_key(child, family, labels): probability for labels, probability in rows}


def _make_cell_key(child, family, states):
    """Return a key for a table cell that is independent of the axis order."""
    return child, frozenset(zip(family, states, strict=True))


def _load_safe_names(directory):
    return json.loads(Path(directory, "result.json").read_text())["safe_names"]


def _assert_graph_files_match(directory, result):
    import pydot

    with (directory / "arcs.csv").open(encoding="utf-8", newline="") as file:
        rows = [(row["from"], row["to"]) for row in csv.DictReader(file)]
    assert [tuple(cell.removeprefix("'") for cell in row) for row in rows] == result.arcs
    [graph] = pydot.graph_from_dot_file(directory / "network.dot", encoding="utf-8")
    nodes = [json.loads(node.get_name()) for node in graph.get_nodes() if node.get_label()]
    edges = [(edge.get_source(), edge.get_destination()) for edge in graph.get_edges()]
    assert nodes == list(result.parents)
    assert sorted(tuple(map(json.loads, edge)) for edge in edges) == sorted(result.arcs)
