"""Results built from known networks, for tests of reports and exports."""

import dataclasses

import numpy as np

from duobayes.coordinator.result.result import Result
from duobayes.coordinator.result_data import BatchSummary, RunCost
from duobayes.core.batch import Batch
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.search.queries import Move
from duobayes.core.network.comparison import Changes
from duobayes.core.network.estimation import RowSet
from duobayes.core.network.model import Network
from duobayes.core.network.sampling import sample_records

ROW_COUNT = 2000

# Names from real data sets, names that collide once made safe, and the formats' keywords.
EDGE_CASE_STATES = {
    "M. Work": ["no", "yes"],
    "M_Work": ["<=50K", ">50K", "?"],
    "age": ["(28, 37]", "[28, 37)", "18-25", "-1", "1", "1.5"],
    "Age": ["<5", ">=7.5", "Asy/Patch", "12+"],
    "table": ["default", "table", "é", "e", "a b", "a_b"],
    "lymph_node": ["node", "data", "states"],
    "defaulted": ["table1", "probability", "variable"],
    "年齢": ["高", "低"],
    "2nd": ["Yes", "yes", "_", "None", "NA"],
}

INJECTION_NAMES = [
    "<script>alert(1)</script>",
    '"><img src=missing.png onerror=alert(1)>',
    "</style></title></svg>&lt;",
    "=1+1",
    'a;=2+2;"@b',
    'x" -> "y\\',
    "\x1b[2Jred\nline\x00",
    "\u202egnp.exe",
    "*/ // } probability ( x ) {",
]


def make_random_network(states, seed=0):
    """Each variable has the two before it as parents, the nearer one first."""
    names = list(states)
    parents = {name: names[max(0, i - 2) : i][::-1] for i, name in enumerate(names)}
    graph, generator = Network(parents, states), np.random.default_rng(seed)
    tables = {
        name: generator.dirichlet(np.ones(len(states[name])), graph.get_table_shape(name)[:-1])
        for name in names
    }
    return Network(parents, states, tables)


def make_random_graph(variable_count, seed, max_parents=3):
    generator = np.random.default_rng(seed)
    parents = {}
    for i in range(variable_count):
        parent_count = min(i, generator.integers(max_parents + 1))
        parents[f"v{i}"] = [f"v{j}" for j in generator.choice(i, parent_count, replace=False)]
    return Network({f"v{i}": parents[f"v{i}"] for i in generator.permutation(variable_count)})


def make_result(network, parameters=True, **changes):
    """Return the result of an exact run that learned `network`; `changes` override its fields."""
    names = list(network.parents)
    states, counts = {}, {}
    if parameters and network.tables:
        states = {name: list(network.states[name]) for name in names}
        batch = Batch(
            ROW_COUNT, sample_records(network, ROW_COUNT, 0), {n: len(states[n]) for n in names}
        )
        counts = {name: batch.compute_count_table((*network.parents[name], name)) for name in names}
    result = Result(
        parents={name: list(network.parents[name]) for name in names},
        settings=Plan(columns=names, parameters="exact" if counts else "none"),
        runs=[RunCost(ROW_COUNT, 0, 1.25, 1_400_000, 150, "run-1")],
        batches=[
            BatchSummary("initial", ROW_COUNT, names, {"alice": ROW_COUNT, "bob": ROW_COUNT}, False)
        ],
        moves=[Move("add", *arc) for arc in network.arcs],
        owners={name: ("alice", "bob")[i % 2] for i, name in enumerate(names)},
        states=states,
        counts=counts,
    )
    return dataclasses.replace(result, **changes)


def make_injection_result():
    """Return a result with injection strings in every field that holds user-supplied text."""
    names = INJECTION_NAMES
    network = make_random_network({name: [name, names[i - 1]] for i, name in enumerate(names)})
    return make_result(
        network,
        settings=Plan(
            order=names,
            require=network.arcs[:1],
            forbid=[(names[0], names[5])],
            tiers=[names[:2], names[2:]],
            parameters="noisy",
            epsilon=0.5,
        ),
        runs=[RunCost(ROW_COUNT, 3, 0.5, 10, 1, names[1])],
        batches=[
            BatchSummary(
                names[0], ROW_COUNT, names[2:], {names[1]: ROW_COUNT, names[6]: 2500}, True
            )
        ],
        owners={name: (names[1], names[6])[i % 2] for i, name in enumerate(names)},
        warnings=list(names),
        count_noise=dict.fromkeys(names, 40.0),
        row_sets=[RowSet(list(names), ROW_COUNT, False)],
        evidence=[(*arc, "positive") for arc in network.arcs],
        strength=[(*arc, 0.75, 0.5) for arc in network.arcs],
        disclosed=list(Disclosure),
        never_together=[(names[0], names[6])],
        changes=Changes(network.arcs[:2], [(names[6], names[0])], names[:2], names[6:]),
    )
