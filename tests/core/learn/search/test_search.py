"""The searches and their constraints, through the plaintext learner."""

import math

import numpy as np
import pytest

import duobayes
from duobayes import InputError, Plan
from duobayes.cli.tools.score_file import compute_family_scores
from duobayes.core.data.files.data_source import DataSource
from duobayes.core.learn.catalog import BatchMetadata, Catalog
from duobayes.core.learn.scores.score import Score
from duobayes.core.learn.search.queries import Selection
from duobayes.core.learn.search.structure_search import StructureSearch
from duobayes.core.network.comparison import compare_networks
from duobayes.core.network.formats.read_network import read_network
from duobayes.core.network.model import Network
from support import SHARED_DIRECTORY, requires_shared_data
from support.marks import mark_slow
from support.samples import write_network_sample
from support.sites import write_table


@pytest.fixture
def chain_csv(tmp_path):
    """a → b → c, with `twin` a copy of a, and a constant."""
    rng = np.random.default_rng(0)
    a = rng.integers(0, 2, 2000)
    b = a ^ (rng.random(2000) < 0.2)
    c = b ^ (rng.random(2000) < 0.2)
    return write_table(tmp_path / "x.csv", {"a": a, "twin": a, "same": a * 0, "b": b, "c": c})


@pytest.mark.parametrize("score", ["k2", "stirling", "bdeu", "bic", "brier"])
def test_ties_select_the_earlier_duplicate_and_add_no_arc(chain_csv, score):
    parents = duobayes.local(chain_csv, order=["same", "twin", "a", "b", "c"], score=score).parents
    assert parents == {"same": [], "twin": [], "a": ["twin"], "b": ["twin"], "c": ["b"]}


@pytest.mark.parametrize("search_settings", [{"order": ["a", "twin", "b", "c"]}, {}])
def test_constraints_hold_in_both_searches(chain_csv, search_settings):
    arcs = duobayes.local(
        chain_csv, forbid=[("a", "twin")], require=[("a", "c")], **search_settings
    ).arcs
    assert ("a", "twin") not in arcs and ("a", "c") in arcs
    tiered_result = duobayes.local(
        chain_csv, tiers=[["c"], ["b"], ["a", "twin"]], **search_settings
    )
    assert tiered_result.parents["c"] == [] and set(tiered_result.parents["b"]) <= {"c"}


def test_column_names_match_case_insensitively(chain_csv):
    assert duobayes.local(chain_csv, order=["A", " B "]).parents == {"a": [], "b": ["a"]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"require": [("a", "b")], "forbid": [("A", "b")]}, "also forbidden"),
        ({"require": [("b", "a")], "order": ["a", "b"]}, "against the order"),
        ({"require": [("b", "a")], "tiers": [["a"], ["b"]]}, "earlier tier"),
        ({"require": [("a", "b"), ("b", "c"), ("c", "a")]}, "cycle"),
        ({"require": [("a", "c"), ("b", "c")], "max_parents": 1}, "2 required parents"),
        ({"require": [("a", "c")], "order": ["a", "b"]}, "no column 'c' among"),
        ({"require": [("a", "a")]}, "twice"),
        ({"tiers": [["a"], ["a"]]}, "two tiers"),
        ({"order": ["a", "A"]}, "twice"),
        ({"order": ["a", "twim"]}, "no column 'twim'"),
        ({"order": "a,b"}, "must be a list"),
        ({"max_parents": -1}, "whole number"),
        ({"ess": math.nan}, "ess must be"),
        ({"epsilon": 1}, "only to noise"),
        ({"structure": "noisy", "parameters": "exact"}, "--parameters exact is exact"),
        ({"structure": "noisy", "merge": "sample"}, "--merge sample is exact"),
        ({"structure": "noisy", "matching": "open"}, "--matching open is exact"),
        ({"structure": "noisy", "score": "bdeu"}, "bdeu too far"),
        ({"structure": "noisy", "score": "stirling"}, "stirling too far"),
        ({"merge": "sample", "matching": "hidden"}, "use --matching open"),
        ({"structure": "noisy", "bootstrap": 9}, "--bootstrap is exact"),
        ({"merge": "sample", "bootstrap": 9}, "--merge statistics or --bootstrap 0"),
        ({"bootstrap": 1001}, "from 0 to 1000"),
        ({"scores": "k2"}, "unknown setting"),
    ],
)
def test_invalid_settings_error_states_the_cause(chain_csv, settings, message):
    with pytest.raises(InputError, match=message):
        duobayes.local(chain_csv, **settings)


def select_first_candidates(step):
    return [[Selection(0, 0)] for _ in step]


def test_parent_over_the_cell_limit_is_skipped_and_reported():
    order = list("abcdef")
    search = StructureSearch(
        Plan(order=order, max_parents=5),
        Catalog([BatchMetadata("x", 99, dict.fromkeys(order, 20))]),
    )
    structure = search.run_search(select_first_candidates)
    assert structure.parents["f"] == ("a", "b")
    assert (
        "'c', 'd', 'e' could not be tried as a further parent of 'f'" in search.list_warnings()[-1]
    )


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("structure", ["exact", "noisy"])
def test_search_satisfies_constraints_under_arbitrary_selections(seed, structure):
    rng, names = np.random.default_rng(seed), list("abcdef")
    constraints = {"require": [("b", "c")], "forbid": [("a", "d")], "tiers": [["a", "b"], ["f"]]}
    plan = Plan(max_parents=2, structure=structure, score="bic", **constraints).resolve_columns(
        names, ""
    )
    batches = [
        BatchMetadata(columns, 99, dict.fromkeys(columns, 2)) for columns in ("abcdf", "abcef")
    ]
    budget_fractions = []

    def select_randomly(step):
        budget_fractions.extend(query.budget_fraction for query in step)
        return [
            [
                Selection(group_index, rng.integers(query.entries[group_index].size))
                for group_index in rng.permutation(len(query.entries))[: rng.integers(4)]
            ][: query.top_k]
            for query in step
        ]

    parents, moves, _ = StructureSearch(plan, Catalog(batches)).run_search(select_randomly)
    arcs = {("b", "c")}
    for kind, *arc in moves:
        arcs ^= {tuple(arc), tuple(arc[::-1])} if kind == "reverse" else {tuple(arc)}
    assert arcs == set(Network(parents).arcs) and ("b", "c") in arcs
    assert not arcs & {("a", "d"), ("f", "a"), ("f", "b")}
    assert all(len(p) <= 2 and not {"d", "e"} <= {child, *p} for child, p in parents.items())
    assert sum(budget_fractions) == pytest.approx(1 if structure == "noisy" else 0)


def test_arc_is_reversed_to_satisfy_max_parents(chain_csv):
    """With `max_parents=1`, c → b is possible only if the edge a – b is oriented b → a."""
    forbid = [("b", "c"), ("a", "c"), ("c", "a")]
    result = duobayes.local(chain_csv, columns=["a", "b", "c"], max_parents=1, forbid=forbid)
    assert result.parents == {"a": ["b"], "b": ["c"], "c": []}


def test_star_network_is_learned_in_few_steps(tmp_path):
    rng, steps = np.random.default_rng(0), []
    hub = rng.integers(0, 2, 5000)
    columns = {f"v{n}": hub ^ (rng.random(5000) < 0.2) for n in range(40)}
    data = write_table(tmp_path / "x.csv", {"hub": hub, **columns})
    result = duobayes.local(data, progress=steps.append)
    assert {frozenset(arc) for arc in result.arcs} == {frozenset(("hub", v)) for v in columns}
    assert len(steps) < 15


@requires_shared_data
@pytest.mark.parametrize(
    ("network", "max_distance"), [mark_slow("alarm", 5), mark_slow("insurance", 12), ("child", 0)]
)
def test_perturbation_search_nearly_recovers_the_true_network(tmp_path, network, max_distance):
    result = duobayes.local(write_network_sample(tmp_path, network, 20_000)[0], max_parents=4)
    true_network = read_network(SHARED_DIRECTORY / "networks" / f"{network}.bif")
    assert compare_networks(true_network, result.network).distance <= max_distance


def test_the_search_ignores_the_order_of_columns(tmp_path):
    import pandas

    frame = pandas.read_csv(write_network_sample(tmp_path, None, 3000)[0])
    assert duobayes.local(frame).moves == duobayes.local(frame.iloc[::-1, ::-1]).moves


@requires_shared_data
@pytest.mark.parametrize("network", ["child", mark_slow("insurance"), mark_slow("alarm")])
def test_search_scores_no_worse_than_pyagrum_hill_climbing(tmp_path, network):
    import pyagrum

    data, order = write_network_sample(tmp_path, network, 10_000)
    learner = pyagrum.BNLearner(str(data), [], False)
    dag = learner.useGreedyHillClimbing().useScoreBIC().useNoPrior().learnDAG()
    pyagrum_parents = {
        c: [learner.nameFromId(p) for p in dag.parents(learner.idFromName(c))] for c in order
    }
    actual_score, reference_score = (
        sum(compute_family_scores(DataSource(data), Network(parents), Score("bic")).values())
        for parents in (duobayes.local(data).parents, pyagrum_parents)
    )
    assert actual_score > reference_score - 1e-6
