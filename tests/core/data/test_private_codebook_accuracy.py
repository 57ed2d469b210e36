"""How well the private codebooks of `init` fit real data sets, without any settings.

The noise is real. No run of 800 missed a criterion, so 6 misses in 100 are not chance.
"""

import csv
import gzip
from collections import Counter

import numpy as np
import pytest

from duobayes.core.data.columns.bins import parse_bin_labels
from support import SHARED_DIRECTORY, requires_shared_data
from support.commands import get_status, run_in_process
from support.sites import write_table

pytestmark = [pytest.mark.slow, requires_shared_data]

RUN_COUNT = 100
MIN_STATE_SIZE = 250
RANK_TOLERANCE = 0.05
QUARTILES = (0.25, 0.5, 0.75)
# With more distinct numbers, the exact codebook has bins.
MAX_UNBINNED_VALUES = 12


def read_columns(file_name):
    path = SHARED_DIRECTORY / "data" / file_name
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
        columns = zip(*csv.reader(file), strict=True)
    return {name: cells for name, *cells in columns if name != "id"}


def parse_sorted_numbers(cells):
    """Return the numbers of a column that needs bins, or None."""
    try:
        numbers = np.sort([float(cell) for cell in cells if cell])
    except ValueError:
        return None
    return numbers if len(set(numbers)) > MAX_UNBINNED_VALUES else None


def compute_rank_errors(numbers, edges):
    """Return the distance from each quartile to the nearest of `edges`, as a fraction of the rows.

    Ties block a quartile, which is omitted, if no cut between values is within `RANK_TOLERANCE`.
    """
    cut_ranks = np.unique(numbers, return_counts=True)[1].cumsum()[:-1] / len(numbers)
    edge_ranks = np.searchsorted(numbers, edges, side="right") / len(numbers)
    return {
        quartile: abs(edge_ranks - quartile).min(initial=1)
        for quartile in QUARTILES
        if abs(cut_ranks - quartile).min() <= RANK_TOLERANCE
    }


@pytest.mark.parametrize("half", ["first", "second"])
@pytest.mark.parametrize("file_name", ["nhanes.csv", "adult.csv.gz"])
def test_frequent_states_and_quartiles_are_kept_in_19_of_20_runs(tmp_path, file_name, half):
    columns = read_columns(file_name)
    middle = (len(columns) + 1) // 2
    names = list(columns)[:middle] if half == "first" else list(columns)[middle:]
    columns = {name: columns[name] for name in names}
    row_count = len(next(iter(columns.values())))
    path = write_table(tmp_path / "data.csv", columns, range(row_count))
    numeric_columns = {name: parse_sorted_numbers(cells) for name, cells in columns.items()}
    frequent_labels = {
        name: {label for label, n in Counter(cells).items() if label and n >= MIN_STATE_SIZE}
        for name, cells in columns.items()
    }
    failures, max_errors = [], []
    for run_index in range(RUN_COUNT):
        directory = tmp_path / str(run_index)
        run_in_process(
            *("init", directory, "--name", "alice", "--data", path, "--id", "id"),
            *("--listen", "127.0.0.1:0", "--offer-all"),
        )
        column_status, lost_labels, errors = get_status(directory)["columns"], [], {}
        for name, numbers in numeric_columns.items():
            states = column_status[name]["private_states"]
            if numbers is None:
                lost_labels += [(name, label) for label in frequent_labels[name] - set(states)]
            else:
                rank_errors = compute_rank_errors(numbers, parse_bin_labels(states[:-1]))
                errors |= {(name, quartile): error for quartile, error in rank_errors.items()}
        max_errors.append(max(errors.values(), default=0))
        if misses := lost_labels + [key for key, e in errors.items() if e > RANK_TOLERANCE]:
            failures.append(misses)
    print(
        f"{file_name}, {half} half: {RUN_COUNT - len(failures)} of {RUN_COUNT} runs succeed; the "
        f"largest rank error has median {np.median(max_errors):.1%} and maximum "
        f"{max(max_errors):.1%}; misses: {Counter(miss for misses in failures for miss in misses)}"
    )
    assert len(failures) <= RUN_COUNT // 20, failures
