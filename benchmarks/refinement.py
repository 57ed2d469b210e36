"""Both merges on the experiments of Zeng, Xiang and Pacekajus, as Markdown tables.

Usage: python benchmarks/refinement.py NETWORKS [--only PART]

NETWORKS is a directory with asia.bif, studfarm.bif, boblo.bif, child.bif and alarm.bif. Sampling is
seeded. Networks are learned in plaintext, which gives the same result as learning them privately.
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from statistics import mean, median
from typing import Any

import measurement
import numpy as np

import duobayes
from duobayes.cli.tools.merge_files import merge_files
from duobayes.cli.tools.score_file import compute_family_scores
from duobayes.core.data.batch_reader import BatchReader
from duobayes.core.data.files.data_source import DataSource
from duobayes.core.data.files.write_csv import write_csv
from duobayes.core.data.text_table import TextColumn
from duobayes.core.learn.merge.plaintext_merge import run_sampling_merge
from duobayes.core.learn.scores.score import Score
from duobayes.core.network.formats.read_network import read_network
from duobayes.core.network.model import Network
from duobayes.core.network.sampling import sample_records

MERGES = ("statistics", "sample")
SAMPLE_COUNT = 5

# For each table of the paper's Fig. 3 and number of columns removed: the score that it gives for
# the true network, and how much lower the learned network's is.
FIGURE_3: dict[tuple[str, int], dict[int, tuple[float, float]]] = {
    ("asia", 5000): {
        **{0: (-22516, 0), 1: (-22505, 0), 2: (-22529, 0)},
        **{4: (-22556, 0), 6: (-22716, 0), 7: (-22680, 0)},
    },
    ("studfarm", 5000): {
        **{0: (-3695, 0), 2: (-3675, 0), 4: (-3720, 0), 6: (-3732, 0)},
        **{8: (-3692, 0), 10: (-3728, 0), 11: (-3710, 0)},
    },
    ("boblo", 5000): {
        **{0: (-47020, 0), 4: (-45940, 0), 8: (-46159, 0), 12: (-46907, 1)},
        **{16: (-47105.3, 0.5), 18: (-47136, 7), 20: (-47036, 0)},
    },
    ("boblo", 10000): {
        **{0: (-90863, 0), 4: (-91321, 0), 8: (-91863, 0), 12: (-92943, 0)},
        **{16: (-93270, 0), 18: (-93561, 0), 20: (-93577, 0)},
    },
}
REPEAT_COUNT, CANDIDATE_COUNT = 6, 40

# Our reading of the paper's Fig. 4: each variable's parents, and its probability of "yes".
FIGURE_4: dict[str, tuple[Sequence[str], Any]] = {
    "E1": ((), 0.5),
    "A": (("E1",), [0.7, 0.1]),
    "T": (("A",), [0.3, 0.05]),
    "E2": ((), 0.5),
    "L": (("E2",), [0.3, 0.05]),
    "E": (("T", "L"), [[1.0, 1.0], [1.0, 0.0]]),
    "E3": (("E",), [0.98, 0.05]),
}
PAPER_EXCEPTIONS = [{"E1", "A"}, {"E2", "L"}, {"L", "T"}, {"L", "E"}]

# The network, its old and new rows, and the paper's case.
SETTINGS = [
    ("asia", 5000, 5000, 1),
    ("boblo", 5000, 5000, 3),
    ("child", 20000, 2000, 1),
    ("alarm", 20000, 2000, 1),
    ("alarm", 5000, 5000, 3),
]


class Experiment:
    """Samples from one network, and relearns it by K2 in its true topological order."""

    def __init__(self, network: Network, directory: Path) -> None:
        self.network, self.directory = network, directory
        self.order = network.sort_topologically()

    def write_sample(
        self, name: str, row_count: int, seed: int, omitted_columns: Collection[str] = ()
    ) -> Path:
        codes, states = sample_records(self.network, row_count, seed), self.network.states
        columns = {
            c: TextColumn.from_codes(states[c], codes[c]) for c in codes if c not in omitted_columns
        }
        write_csv(path := self.directory / f"{name}.csv", columns)
        return path

    def sample_columns(self, count: int, seed: int) -> list[str]:
        return [str(name) for name in np.random.default_rng(seed).permutation(self.order)[:count]]

    def learn_network(
        self, *files: Path, merge_method: str = "statistics", seed: int = 0
    ) -> duobayes.Result:
        return duobayes.local(
            files, order=self.order, max_parents=4, parameters="none", merge=merge_method, seed=seed
        )

    def count_arc_errors(self, result: duobayes.Result) -> int:
        return len(set(result.arcs) ^ set(self.network.arcs))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def format_arc_errors(arc_errors: Sequence[int]) -> str:
    return f"{mean(arc_errors):.1f} ({arc_errors.count(0)})"


def format_retained_fraction(results: Sequence[duobayes.Result]) -> str:
    runs = [result.runs[-1] for result in results]
    return f"{mean(run.rows / (run.rows + run.dropped_rows) for run in runs):.0%}"


def reproduce_figure_3(network_directory: Path, directory: Path) -> None:
    header = ["Removed", "Paper: true network", "Paper: learned − true", "True network"]
    header += ["Learned − true", "Rows kept", "Wrong arcs: sample", "Wrong arcs: statistics"]
    for (name, row_count), published_scores in FIGURE_3.items():
        experiment = Experiment(read_network(network_directory / f"{name}.bif"), directory)
        # The paper checked that K2 finds the true network in each of its samples.
        arc_errors = [
            experiment.count_arc_errors(
                experiment.learn_network(experiment.write_sample("a", row_count, s))
            )
            for s in range(CANDIDATE_COUNT)
        ]
        seeds = sorted(range(CANDIDATE_COUNT), key=arc_errors.__getitem__)[:2]
        print_table(
            f"{name}, {row_count:,} + {row_count:,} rows. K2 finds the true network in "
            f"{arc_errors.count(0)} of {CANDIDATE_COUNT} samples; the best two have "
            f"{arc_errors[seeds[0]]} and {arc_errors[seeds[1]]} wrong arcs.",
            header,
            (
                [
                    removed_count,
                    f"{score:,.0f}",
                    f"{0 - score_gap:g}",
                    *_run_column_removal(experiment, row_count, seeds, removed_count),
                ]
                for removed_count, (score, score_gap) in published_scores.items()
            ),
        )


def _run_column_removal(
    experiment: Experiment, row_count: int, seeds: Sequence[int], removed_count: int
) -> list[str]:
    """The old sample lacks the columns in half the repeats, and the new one in the other half."""
    results: dict[str, list[duobayes.Result]] = {merge_method: [] for merge_method in MERGES}
    scores, merged_path = [], experiment.directory / "merged.csv"
    for repeat in range(REPEAT_COUNT):
        omitted_columns = experiment.sample_columns(removed_count, repeat)
        old, new = (
            experiment.write_sample(
                str(file_index),
                row_count,
                seed,
                omitted_columns if file_index == repeat % 2 else (),
            )
            for file_index, seed in enumerate(seeds)
        )
        merge_files(old, new, merged_path, seed=repeat)
        results["sample"].append(
            experiment.learn_network(old, new, merge_method="sample", seed=repeat)
        )
        results["statistics"].append(experiment.learn_network(old, new))
        graphs = experiment.network.parents, results["sample"][-1].parents
        scores.append(
            [
                sum(
                    compute_family_scores(DataSource(merged_path), Network(g), Score("k2")).values()
                )
                for g in graphs
            ]
        )
    true_score, learned_score = np.mean(scores, axis=0)
    arc_errors = [
        format_arc_errors([*map(experiment.count_arc_errors, results[merge_method])])
        for merge_method in ("sample", "statistics")
    ]
    return [
        f"{true_score:,.0f}",
        f"{learned_score - true_score:+z,.1f}",
        format_retained_fraction(results["sample"]),
        *arc_errors,
    ]


def reproduce_case_3(_: Path, directory: Path) -> None:
    network = Network(
        {name: parents for name, (parents, _) in FIGURE_4.items()},
        dict.fromkeys(FIGURE_4, ("yes", "no")),
        {name: np.stack([yes, 1 - np.array(yes)], axis=-1) for name, (_, yes) in FIGURE_4.items()},
    )
    experiment, extra, blanket = (
        Experiment(network, directory),
        ("E1", "E2", "E3"),
        ("A", "E", "L", "T"),
    )

    def build_row(pair: Sequence[str]) -> list[str]:
        arc_errors: dict[str, list[int]] = {merge_method: [] for merge_method in MERGES}
        for seed in range(SAMPLE_COUNT):
            files = [
                experiment.write_sample(str(n), 5000, 2 * seed + n, pair[n : n + 1]) for n in (0, 1)
            ]
            for merge_method in MERGES:
                arc_errors[merge_method].append(
                    experiment.count_arc_errors(
                        experiment.learn_network(*files, merge_method=merge_method, seed=seed)
                    )
                )
        published_result = "differs" if set(pair) in PAPER_EXCEPTIONS else "true"
        return [
            ", ".join(pair) or "none",
            published_result,
            *(format_arc_errors(arc_errors[merge_method]) for merge_method in MERGES[::-1]),
        ]

    pairs = [
        *itertools.product(extra, blanket),
        *itertools.combinations(extra, 2),
        *itertools.combinations(blanket, 2),
    ]
    header = ["Removed from old, new", "Paper's network", "Wrong arcs: sample"]
    print_table("Section 4.2", [*header, "Wrong arcs: statistics"], map(build_row, [(), *pairs]))


def compare_merges(network_directory: Path, directory: Path) -> None:
    table, totals = [], np.zeros(3)
    for name, old_row_count, new_row_count, case in SETTINGS:
        experiment = Experiment(read_network(network_directory / f"{name}.bif"), directory)
        omitted_count, results = round(len(experiment.order) / 8), []
        for seed in range(SAMPLE_COUNT):
            columns = experiment.sample_columns(2 * omitted_count, seed)
            complete_files = (
                experiment.write_sample("a", old_row_count, 2 * seed),
                experiment.write_sample("b", new_row_count, 2 * seed + 1),
            )
            old = experiment.write_sample("old", old_row_count, 2 * seed, columns[:omitted_count])
            new = experiment.write_sample(
                "new", new_row_count, 2 * seed + 1, columns[omitted_count:] if case == 3 else ()
            )
            merges = (
                experiment.learn_network(old, new, merge_method=merge_method, seed=seed)
                for merge_method in MERGES
            )
            results.append([experiment.learn_network(*complete_files), *merges])
        arc_errors = np.mean(
            [[*map(experiment.count_arc_errors, seed_results)] for seed_results in results], axis=0
        )
        totals += arc_errors
        setting = f"{name}, {old_row_count:,} + {new_row_count:,}, case {case}"
        table.append(
            [
                setting,
                *arc_errors.round(1),
                format_retained_fraction([seed_results[-1] for seed_results in results]),
            ]
        )
    header = ["Network, old + new rows", "All columns known", "Statistics", "Sample", "Rows kept"]
    title = f"The statistics merge has {totals[1] / totals[2]:.0%} of the other's wrong arcs."
    print_table(title, header, [*table, ["Sum", *totals.round(1), ""]])


def time_sampling_merge(network_directory: Path, directory: Path) -> None:
    def format_median_seconds(function: Callable[[], object], repeat_count: int) -> str:
        def time_call() -> float:
            start_time = time.perf_counter()
            function()
            return time.perf_counter() - start_time

        return f"{median(time_call() for _ in range(repeat_count)):.3f}"

    def write_samples(name: str, row_count: int) -> tuple[Path, Path]:
        experiment = Experiment(read_network(network_directory / f"{name}.bif"), directory)
        omitted_columns = experiment.sample_columns(4, seed=0)
        return experiment.write_sample(f"{name}-old", row_count, 0), experiment.write_sample(
            f"{name}-new", row_count, 1, omitted_columns
        )

    boblo, alarm, output_path = (
        write_samples("boblo", 10_000),
        write_samples("alarm", 1_000_000),
        directory / "merged.csv",
    )
    old, new = map(BatchReader().read_batch, boblo)
    cases = {
        "boblo, 10,000 + 10,000, in memory": format_median_seconds(
            lambda: run_sampling_merge(old, new, 0), 9
        ),
        "boblo, 10,000 + 10,000, files to file": format_median_seconds(
            lambda: merge_files(*boblo, output_path), 9
        ),
        "alarm, 1,000,000 + 1,000,000, the command": format_median_seconds(
            lambda: measurement.measure_duobayes("merge", *alarm, "--out", output_path, "--force"),
            3,
        ),
    }
    print_table("The merge, with 4 columns missing", ["Case", "Median seconds"], cases.items())


def main() -> None:
    parts = {
        "five_settings": compare_merges,
        "figure_3": reproduce_figure_3,
        "case_3": reproduce_case_3,
        "timings": time_sampling_merge,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", type=Path, help="the directory of BIF files")
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for name in [options.only] if options.only else parts:
            parts[name](options.networks, Path(directory))


if __name__ == "__main__":
    main()
