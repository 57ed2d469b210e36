import random
import subprocess

import pytest

from duobayes import InputError
from duobayes.core.network.asia import ASIA
from duobayes.core.network.averaging import average_networks
from support import require_dependency
from support.exports import has_bnlearn
from support.results import make_random_graph, make_result

BNLEARN_AVERAGE_SCRIPT = """
library(bnlearn)
links <- read.csv(commandArgs(TRUE)[1])
links <- structure(links, nodes = unique(links$from), method = "bootstrap", threshold = 0.5,
                   class = c("bn.strength", "data.frame"))
for (threshold in c(0.5, 0.8, 1))
  cat(apply(arcs(averaged.network(links, threshold)), 1, paste, collapse = ">"), "\\n")
"""


@require_dependency("bnlearn", has_bnlearn())
def test_averaged_network_matches_bnlearn_without_cycles(tmp_path):
    network, choose_randomly = make_random_graph(40, 0, max_parents=1), random.Random(0).choice
    edge_strengths = [
        (
            a,
            b,
            strength := choose_randomly([0.2, 0.5, 0.6, 0.8, 0.9, 1]),
            strength * choose_randomly([0, 0.4, 0.5, 0.7, 1]),
        )
        for a, b in network.arcs
    ]
    lines = [f"{a},{b},{s},{d / s}\n{b},{a},{s},{1 - d / s}\n" for a, b, s, d in edge_strengths]
    (tmp_path / "links.csv").write_text("".join(["from,to,strength,direction\n", *lines]))
    command = ["Rscript", "-", tmp_path / "links.csv"]
    process = subprocess.run(
        command, input=BNLEARN_AVERAGE_SCRIPT, text=True, capture_output=True, check=True
    )
    for threshold, line in zip((0.5, 0.8, 1), process.stdout.splitlines(), strict=True):
        actual = average_networks(network.parents, edge_strengths, threshold)
        directed_arcs = [*actual.arcs, *actual.edges, *(edge[::-1] for edge in actual.edges)]
        assert sorted(map(">".join, directed_arcs)) == sorted(line.split())
        assert actual.arcs


def test_edges_need_a_majority_and_take_the_majority_direction():
    edge_strengths = [
        ("a", "b", 0.5, 0.5),
        ("b", "c", 0.6, 0.1),
        ("d", "c", 0.9, 0.45),
        ("a", "d", 1, 0.6),
    ]
    result = make_result(
        make_random_graph(0, 0), parents={c: [] for c in "abcd"}, strength=edge_strengths
    )
    averaged_graph = result.averaged_network()
    assert (averaged_graph.arcs, averaged_graph.edges) == ([("a", "d"), ("c", "b")], [("c", "d")])
    assert result.averaged_network(1).arcs == [("a", "d")]


def test_weakest_arc_of_a_cycle_is_omitted():
    edge_strengths = [("c", "a", 0.7, 0.7), ("a", "b", 0.9, 0.9), ("b", "c", 0.8, 0.8)]
    averaged_graph = average_networks(
        "abcd", [*edge_strengths, ("c", "d", 1, 0.5), ("d", "a", 1, 0.5)], 0.5
    )
    assert (averaged_graph.arcs, averaged_graph.left_out) == (
        [("a", "b"), ("b", "c")],
        [("c", "a")],
    )
    assert len(averaged_graph.to_network().arcs) == 4


def test_averaging_requires_a_bootstrap_and_a_threshold_from_0_to_1():
    with pytest.raises(InputError, match="--bootstrap"):
        make_result(ASIA).averaged_network()
    with pytest.raises(InputError, match="from 0 to 1, not 85"):
        make_result(ASIA, strength=[("asia", "tub", 1, 1)]).averaged_network(85)
