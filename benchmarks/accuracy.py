"""Structure recovery accuracy: against other tools, under noise, and of bootstrap strengths.

Learning is in plaintext, which gives the same result as a private run. The comparison needs
pyAgrum, and Rscript with bnlearn.
"""

import argparse
import logging
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas

import duobayes
from duobayes.core.network.comparison import compare_networks
from duobayes.core.network.formats.read_network import read_network
from duobayes.core.network.model import Network
from duobayes.core.network.sampling import sample_records

MAX_PARENTS = 4
SEEDS = range(1001, 1006)

Parents = dict[str, list[str]]

_BNLEARN_SCRIPT = """
arguments <- commandArgs(TRUE)
data <- read.csv(arguments[1], colClasses = "factor", check.names = FALSE)
search <- getExportedValue("bnlearn", arguments[2])
learned <- search(data, score = "bic", maxp = as.integer(arguments[3]))
write.table(bnlearn::arcs(learned), sep = ",", quote = FALSE, row.names = FALSE, col.names = FALSE)
"""


def sample_data_frame(network: Network, row_count: int, seed: int) -> pandas.DataFrame:
    """Sample `row_count` rows. Columns are shuffled, since a search can exploit the true order.

    Constant columns are omitted, because bnlearn rejects them.
    """
    codes = sample_records(network, row_count, seed)
    non_constant_columns = [name for name in codes if np.ptp(codes[name])]
    labels = [f"s{index:02}" for index in range(64)]
    return pandas.DataFrame(
        {
            name: pandas.Categorical.from_codes(codes[name], labels).remove_unused_categories()
            for name in np.random.default_rng(seed).permutation(non_constant_columns).tolist()
        }
    )


def learn_with_duobayes(data: Path | pandas.DataFrame, **settings: object) -> duobayes.Result:
    source = duobayes.DataSource(data, odd_rows="keep")
    return duobayes.local(source, max_parents=MAX_PARENTS, parameters="none", **settings)


def learn_with_pyagrum(path: Path, tabu: bool) -> Parents:
    import pyagrum

    learner = pyagrum.BNLearner(str(path), [], False)
    learner.setMaxIndegree(MAX_PARENTS)
    if tabu:
        learner.useLocalSearchWithTabuList().useScoreBIC().useNoPrior()
    else:
        learner.useMIIC()
    graph, get_name = learner.learnDAG(), learner.nameFromId
    return {get_name(child): [get_name(p) for p in graph.parents(child)] for child in graph.nodes()}


def learn_with_bnlearn(path: Path, search: str) -> Parents:
    command = ["Rscript", "-e", _BNLEARN_SCRIPT, str(path), search, str(MAX_PARENTS)]
    parents: Parents = {name: [] for name in pandas.read_csv(path, nrows=0)}
    for line in subprocess.run(command, capture_output=True, text=True, check=True).stdout.split():
        parent, child = line.split(",")
        parents[child].append(parent)
    return parents


TOOLS: dict[str, Callable[[Path], Parents]] = {
    "duobayes": lambda path: learn_with_duobayes(path).parents,
    "pyAgrum tabu": lambda path: learn_with_pyagrum(path, tabu=True),
    "pyAgrum MIIC": lambda path: learn_with_pyagrum(path, tabu=False),
    "bnlearn `hc`": lambda path: learn_with_bnlearn(path, "hc"),
    "bnlearn `tabu`": lambda path: learn_with_bnlearn(path, "tabu"),
}


def to_skeleton(arcs: Iterable[tuple[str, str]]) -> set[frozenset[str]]:
    return set(map(frozenset, arcs))


def benchmark_tools(networks: dict[str, Network]) -> Iterator[list[object]]:
    """Tabulate each tool's mean distance from the true equivalence class, at 20,000 rows."""
    yield ["Network (arcs)", *TOOLS]
    total = np.zeros(len(TOOLS))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "sample.csv")
        for name, network in networks.items():
            mean = np.zeros(len(TOOLS))
            for seed in SEEDS:
                sample_data_frame(network, 20_000, seed).to_csv(path, index=False)
                learned_networks = (Network(tool(path)) for tool in TOOLS.values())
                mean += [
                    compare_networks(network, learned_network).distance / len(SEEDS)
                    for learned_network in learned_networks
                ]
            total += mean
            yield [f"{name} ({len(network.arcs)})", *(f"{x:.1f}" for x in mean)]
    yield ["Sum", *(f"{x:.1f}" for x in total)]


def benchmark_noise(networks: dict[str, Network]) -> Iterator[list[object]]:
    """Tabulate the mean numbers of true and false skeleton edges for each epsilon."""
    levels = {f"ε = {e}": {"structure": "noisy", "epsilon": e} for e in (1, 2, 6)} | {"Exact": {}}
    yield ["Network (arcs)", "Order", "Rows", *levels]
    for name, network in networks.items():
        true_edges = to_skeleton(network.arcs)
        for is_ordered in (True, False):
            for row_count in (2000, 5000, 10_000, 20_000, 100_000):
                means = np.zeros((len(levels), 2))
                for seed in SEEDS:
                    data = sample_data_frame(network, row_count, seed)
                    order = [v for v in network.sort_topologically() if v in data] * is_ordered
                    for mean, settings in zip(means, levels.values(), strict=True):
                        learned_edges = to_skeleton(
                            learn_with_duobayes(data, order=order, **settings).arcs
                        )
                        mean += np.array(
                            [len(learned_edges & true_edges), len(learned_edges - true_edges)]
                        ) / len(SEEDS)
                row = f"{name} ({len(true_edges)})", "yes" if is_ordered else "no", f"{row_count:,}"
                yield [
                    *row,
                    *(
                        f"{true_positives:.1f}, {false_positives:.1f}"
                        for true_positives, false_positives in means
                    ),
                ]


def benchmark_bootstrap(networks: dict[str, Network]) -> Iterator[list[object]]:
    """Compare the edge strengths of 50 replicates with those of 200 standard ones, at 2,000 rows.

    The error is the root mean square over edges whose strength is 5% to 95% in either.
    """
    yield ["Network", "Doubtful links", "`--bootstrap 50`", "50 other plain replicates"]
    for name, network in networks.items():
        errors: list[list[float]] = [[], []]
        for seed in SEEDS:
            data = sample_data_frame(network, 2000, seed)
            resamples = (data.sample(frac=1, replace=True, random_state=n) for n in range(250))
            skeletons = [to_skeleton(learn_with_duobayes(resample).arcs) for resample in resamples]
            reference, baseline = (
                _compute_edge_frequencies(skeletons[:200]),
                _compute_edge_frequencies(skeletons[200:]),
            )
            strengths = {
                frozenset(edge): s
                for *edge, s, _ in learn_with_duobayes(data, bootstrap=50).strength
            }
            for frequencies, method_errors in zip((strengths, baseline), errors, strict=True):
                pairs = (
                    (frequencies.get(x, 0), reference.get(x, 0)) for x in {*frequencies, *reference}
                )
                method_errors += [a - b for a, b in pairs if 0.05 < a < 0.95 or 0.05 < b < 0.95]
        yield [name, len(errors[0]), *(f"{np.sqrt(np.mean(np.square(e))):.3f}" for e in errors)]


def _compute_edge_frequencies(replicates: list[set[frozenset[str]]]) -> dict[frozenset[str], float]:
    all_edges = set().union(*replicates)
    return {
        edge: sum(edge in skeleton for skeleton in replicates) / len(replicates)
        for edge in all_edges
    }


def main() -> None:
    tables = {
        "comparison": benchmark_tools,
        "noise": benchmark_noise,
        "bootstrap": benchmark_bootstrap,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("networks", type=Path, nargs="+", help="true networks, such as alarm.bif")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    networks = {path.name.split(".")[0]: read_network(path) for path in options.networks}
    for index, row in enumerate(tables[options.table](networks)):
        print("|", " | ".join(map(str, row)), "|", flush=True)
        if not index:
            print("|---" + "|--:" * (len(row) - 1) + "|")


if __name__ == "__main__":
    main()
