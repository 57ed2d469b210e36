import csv
import io
import re
import subprocess
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from duobayes.core.network.formats.bif import to_bif
from duobayes.core.network.formats.graph_files import to_arcs_csv, to_dot
from duobayes.core.network.formats.net import to_net
from duobayes.core.network.formats.read_network import parse_network
from duobayes.core.network.formats.safe_names import apply_renames, compute_safe_names
from duobayes.core.network.formats.xmlbif import parse_xmlbif, to_xmlbif
from duobayes.core.network.model import Network
from duobayes.core.text import escape_control_characters
from support import require_dependency
from support.exports import get_network_cells
from support.results import INJECTION_NAMES, make_random_network

texts = st.text(max_size=5) | st.text("aA_2 <", max_size=3) | st.sampled_from(INJECTION_NAMES)
state_lists = st.lists(texts, min_size=1, max_size=4, unique=True)
networks = st.dictionaries(texts, state_lists, min_size=1, max_size=5).map(make_random_network)

HOSTILE_NETWORK = make_random_network(
    {name: ["a", "b"] for name in [*INJECTION_NAMES, "\\N", "\n", "\\n"]}
)


@given(networks)
def test_safe_names_are_distinct_identifiers(network):
    safe_network = apply_renames(network, compute_safe_names(network))
    assert len({name.lower() for name in safe_network.parents}) == len(network.parents)
    for name, states in safe_network.states.items():
        assert all(
            re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", identifier) for identifier in (name, *states)
        )


def test_already_safe_name_is_unchanged():
    network = Network({"a b": [], "a_b": [], "a_b_2": [], "Größe": [], "table": []})
    new_names = {name: safe_name.name for name, safe_name in compute_safe_names(network).items()}
    assert new_names == {"a b": "a_b_3", "Größe": "Gro_e", "table": "table_"}


@given(networks)
def test_bif_and_net_round_trip_with_original_names(network):
    for write in (to_bif, to_net):
        assert get_network_cells(parse_network(write(network))) == get_network_cells(network)


@given(networks)
def test_xmlbif_is_valid_for_arbitrary_names(network):
    tables = parse_xmlbif(to_xmlbif(network)).tables.values()
    assert [t.tolist() for t in tables] == [t.tolist() for t in network.tables.values()]


@pytest.mark.parametrize("separator", ",;")
def test_no_cell_of_arcs_csv_is_a_formula(separator):
    names = ["=1+1", "+1", "-1", "@A1", " =1", "\t=1", "\r=1", "a\n=1", "a;=1", 'a;"=1', "a,=1"]
    text = to_arcs_csv(make_random_network({name: ["x"] for name in names}))
    rows = list(csv.reader(io.StringIO(text), delimiter=separator))
    assert len(rows) == 20
    assert not [cell for row in rows for cell in row if cell.strip().startswith(tuple("=+-@"))]


@require_dependency("dot")
def test_graphviz_renders_names_as_literal_text():
    source = to_dot(HOSTILE_NETWORK, {}, dashed_arcs=[]).encode()
    svg = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, check=True).stdout
    root = ElementTree.fromstring(svg)
    labels = [text.text for text in root.findall(".//{*}text")]
    assert sorted(labels) == sorted(map(escape_control_characters, HOSTILE_NETWORK.parents))
    assert len(root.findall(".//{*}g[@class='edge']")) == len(HOSTILE_NETWORK.arcs)
