"""Synthetic batches for refinement tests. A table is a dict of equal-length label arrays."""

import itertools
from typing import NamedTuple

import numpy as np

import duobayes
from duobayes.party.commands.erase import forget_batch
from support.sites import HOLDERS, Sites, write_table

ORDER = list("abcdef")
ALICE_COLUMNS = "ace"
FAMILIES = {"a": [], "b": ["a"], "c": ["b"], "d": ["c"], "e": ["b", "d"], "f": []}


def sample_table(row_count, seed, families=FAMILIES, cardinalities=None):
    """Each variable is usually the sum of its parents, capped at its last state."""
    rng, codes = np.random.default_rng(seed), {}
    for name, parents in families.items():
        cardinality = (cardinalities or {}).get(name, 3 if len(parents) > 1 else 2)
        codes[name] = rng.integers(cardinality, size=row_count)
        if parents:
            parent_sum = np.minimum(sum(codes[parent] for parent in parents), cardinality - 1)
            codes[name] = np.where(rng.random(row_count) < 0.7, parent_sum, codes[name])
    return {name: np.array(list("xmpk"))[values] for name, values in codes.items()}


def drop_columns(table, names):
    return {name: cells for name, cells in table.items() if name not in names}


def count_rows(table):
    return len(next(iter(table.values())))


def concatenate_tables(*tables):
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


class BatchFiles(NamedTuple):
    alice: object
    bob: object
    joined: object


class BatchWriter:
    """Writes each table joined and split between the holders, by default with unique IDs."""

    def __init__(self, directory):
        self._directory, self._counter = directory, itertools.count()

    def __call__(self, table, alice_columns=ALICE_COLUMNS, ids=None):
        index = next(self._counter)
        ids = ids or [f"p{index}-{row:05}" for row in range(count_rows(table))]
        bob = drop_columns(table, alice_columns)
        parts = {"alice": drop_columns(table, bob), "bob": bob, "whole": table}
        paths = (self._directory / f"{name}-{index}.csv" for name in parts)
        return BatchFiles(
            *(write_table(p, t, ids) for p, t in zip(paths, parts.values(), strict=True))
        )


def open_sites(directory, files, **options):
    return Sites(directory / "sites", files.alice, files.bob, **options)


def add_batch_files(sites, name, files, **options):
    sites.add_batch(name, files.alice, files.bob, **options)


def forget_at_holders(sites, batch, holders=HOLDERS):
    for holder in holders:
        forget_batch(sites.root / holder, batch, confirmed=True)


def learn_in_plaintext(*batches, **settings):
    return duobayes.local([files.joined for files in batches], id="id", **settings)


def get_labelled_counts(result):
    """Each family's counts by label, which do not depend on how states are numbered."""
    return {
        child: {
            tuple(result.states[v][s] for v, s in zip([*parents, child], index, strict=True)): count
            for index, count in np.ndenumerate(result.counts[child])
            if count
        }
        for child, parents in result.parents.items()
    }


def assert_counts_match_file(joined_path, result):
    """Assert that `result` has the counts of `joined_path`.

    The arcs are fixed, because a merge weights its rows and the file alone could give other arcs.
    """
    absent_arcs = set(itertools.permutations(result.parents, 2)) - set(result.arcs)
    order = result.network.sort_topologically()
    expected = duobayes.local(
        joined_path, id="id", order=order, require=result.arcs, forbid=sorted(absent_arcs)
    )
    assert get_labelled_counts(result) == get_labelled_counts(expected)


def assert_same_result(result, expected):
    assert result.parents == expected.parents
    assert result.moves == expected.moves
    assert result.evidence == expected.evidence
    assert result.runs[-1].rows == expected.runs[-1].rows
    if result.counts:
        assert get_labelled_counts(result) == get_labelled_counts(expected)
