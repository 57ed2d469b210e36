"""The error of noisy probability tables relative to the exact ones.

    python benchmarks/noisy_tables.py mushroom.csv alarm.bif ...

Each source supplies its first non-constant columns and a random sample of rows. The baselines add
Laplace noise at the same ε and clamp counts at 0: from both holders (as here), and from one.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas

import duobayes
from duobayes.core.network.estimation import Estimates
from duobayes.core.network.formats.read_network import read_network
from duobayes.core.network.sampling import sample_records


def sample_data_frame(source: Path, row_count: int, variable_count: int) -> pandas.DataFrame:
    if source.suffix == ".bif":
        frame = pandas.DataFrame(sample_records(read_network(source), row_count, seed=1))
    else:
        frame = pandas.read_csv(source, dtype=str, na_filter=False).sample(
            row_count, random_state=1
        )
    frame = frame.loc[:, frame.nunique() > 1].iloc[:, :variable_count]
    # As text, so that no version takes a value for a number or an empty cell.
    return "s" + frame.astype(str)


def compute_errors(tables, exact: duobayes.Result) -> np.ndarray:
    """Total variation distance between rows: by records, over rows with records, and over all."""
    means = []
    for name, counts in exact.counts.items():
        distance = abs(tables[name] - exact.network.tables[name]).sum(axis=-1).ravel() / 2
        row_totals = counts.sum(axis=-1).ravel()
        means.append([np.average(distance, weights=w) for w in (row_totals, row_totals > 0, None)])
    return np.mean(means, axis=0)


def add_laplace_noise(exact: duobayes.Result, epsilon: float, holder_count: int):
    scale, rng = 2 * len(exact.counts) / epsilon, np.random.default_rng()
    noisy = {
        name: counts + rng.laplace(0, scale, (holder_count, *counts.shape)).round().sum(axis=0)
        for name, counts in exact.counts.items()
    }
    return Estimates(exact.network, noisy).network.tables


def compare_mechanisms(source: Path, options: argparse.Namespace) -> str:
    data, epsilon = sample_data_frame(source, options.rows, options.variables), options.epsilon
    exact, runs, coverage = duobayes.local(data, prior=0), [], []
    for _ in range(options.repeat):
        noisy = duobayes.local(data, parameters="noisy", epsilon=epsilon)
        assert noisy.parents == exact.parents
        estimates = (
            noisy.network.tables,
            add_laplace_noise(exact, epsilon, 2),
            add_laplace_noise(exact, epsilon, 1),
        )
        runs.append([compute_errors(tables, exact) for tables in estimates])
        for name, (low, high) in noisy.intervals.items():
            table, is_observed = exact.network.tables[name], exact.counts[name].any(axis=-1)
            coverage.extend(((low <= table) & (table <= high))[is_observed].ravel())
    means = np.mean(runs, axis=0).T
    cells = " | ".join(
        f"{x:.3f} ({x / two_holder_error:.2f}, {x / one_holder_error:.2f})"
        for x, two_holder_error, one_holder_error in means
    )
    size = f"{len(exact.parents)} | {sum(table.size for table in exact.counts.values()):,}"
    return f"| {source.name.split('.')[0]} | {size} | {cells} | {np.mean(coverage):.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, nargs="+", help="CSV files or BIF networks")
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--variables", type=int, default=22)
    parser.add_argument("--epsilon", type=float, default=1)
    parser.add_argument("--repeat", type=int, default=100)
    options = parser.parse_args()
    print("Mean error, and in brackets its ratios to the two baselines.\n")
    print("| Data | Variables | Cells | By records | Rows with records | All rows | In interval |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for source in options.sources:
        print(compare_mechanisms(source, options), flush=True)


if __name__ == "__main__":
    main()
