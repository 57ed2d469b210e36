"""Small studies, each in two variants that differ in all but their public outcome."""

import contextlib
from typing import NamedTuple

import numpy as np

from duobayes.core.data.columns.settings import ColumnSettings
from support.sites import Sites, write_table

ORDER = ["a", "b", "c", "d"]
COLUMNS = {"alice": "ac", "bob": "bd"}
STATES = ["label-none", "label-some", "label-much"]
DECLARED_SETTINGS = {name: ColumnSettings(states=tuple(STATES)) for name in ORDER}


class Study(NamedTuple):
    """`later_columns` are in a second batch. Each holder lacks `unmatched_id_count` IDs."""

    plan: dict
    row_count: int = 400
    later_columns: str = ""
    unmatched_id_count: int = 0


STUDIES = {
    "k2": Study({"order": ORDER}),
    "no order": Study({}),
    "bootstrap": Study({"order": ORDER, "max_parents": 1, "bootstrap": 2}, unmatched_id_count=30),
    "brier": Study({"order": ORDER, "score": "brier"}),
    "refinement": Study({"order": ORDER}, later_columns="abcd"),
    "intersection": Study({"order": ORDER, "matching": "open"}, unmatched_id_count=30),
    "hidden matching": Study({"order": ORDER}, unmatched_id_count=30),
    "sampling merge": Study(
        {"order": ORDER, "merge": "sample", "max_parents": 1}, later_columns="abc"
    ),
    "paillier": Study({"order": ["a", "b"], "scalar_product": "paillier"}, row_count=24),
}


def generate_records(row_count, variant, batch_index=0):
    """b copies a, d mostly copies c. Variant 1 is skewed, and never has the last state."""
    random = np.random.default_rng([variant, batch_index])
    probabilities = [[1 / 3] * 3, [0.7, 0.3, 0]][variant]
    a, c, independent = random.choice(3, (3, row_count), p=probabilities)
    return {"a": a, "b": a, "c": c, "d": np.where(random.random(row_count) < 0.7, c, independent)}


def generate_ids(row_count, variant, batch_index=0):
    return np.array([f"patient-{'x' * 9 * variant}{batch_index}-{n:05}" for n in range(row_count)])


def write_holder_files(root, study, variant, batch_index=0):
    """Yield Alice's and Bob's file. The rows that each lacks depend on `variant`."""
    row_count = study.row_count + 2 * study.unmatched_id_count
    codes, ids = (
        generate_records(row_count, variant, batch_index),
        generate_ids(row_count, variant, batch_index),
    )
    unmatched_indices = np.random.default_rng(variant).permutation(row_count)[
        : 2 * study.unmatched_id_count
    ]
    root.mkdir(exist_ok=True)
    for (holder, names), absent_indices in zip(
        COLUMNS.items(), np.split(unmatched_indices, 2), strict=True
    ):
        row_indices = np.delete(np.arange(row_count), absent_indices)
        names = [name for name in names if not batch_index or name in study.later_columns]
        columns = {name: np.take(STATES, codes[name][row_indices]) for name in names}
        yield write_table(root / f"{holder}-{batch_index}.csv", columns, ids[row_indices])


@contextlib.contextmanager
def start_sites(root, study=STUDIES["k2"], variant=0, policy=None):
    sites = Sites(
        root, *write_holder_files(root, study, variant), policy=policy, settings=DECLARED_SETTINGS
    )
    with sites:
        yield sites


def run_study(root, study, variant=0, **settings):
    """Learn `study`, refine it if it has `later_columns`, and return the last result."""
    with start_sites(root, study, variant) as sites:
        if study.later_columns:
            sites.driver.learn("study", **study.plan)
            sites.add_batch("later", *write_holder_files(root, study, variant, batch_index=1))
            return sites.driver.refine("study", **settings)
        return sites.driver.learn("study", **study.plan, **settings)
