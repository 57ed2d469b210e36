"""On random batch sequences, private, plaintext, pooled and floating-point results agree."""

import graphlib
import itertools
from collections import Counter

import numpy as np
import pytest

from duobayes.core.batch import Batch
from duobayes.core.learn.arithmetic import PlaintextArithmetic
from duobayes.core.learn.catalog import BatchMetadata, Catalog
from duobayes.core.learn.choices import SCORES
from duobayes.core.learn.counts.moments import make_plaintext_count_provider
from duobayes.core.learn.operator_selector import OperatorSelector
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.scores.score import EQUIVALENT_SCORES, Score
from duobayes.core.learn.search.structure_search import StructureSearch
from support.marks import mark_slow_except
from support.reference_learner import ReferenceLearner
from support.refinement import (
    ORDER,
    add_batch_files,
    assert_same_result,
    concatenate_tables,
    count_rows,
    drop_columns,
    get_labelled_counts,
    learn_in_plaintext,
    open_sites,
    sample_table,
)
from support.sites import write_table

SEARCHES = list(itertools.product(SCORES, ("k2", "no order")))


def generate_tables(random, table_count):
    """The first table has a constant column, and lacks a state that sorts before its others."""
    families = {
        name: list(random.choice(ORDER[:index], min(index, random.integers(1, 3)), replace=False))
        for index, name in enumerate(ORDER)
    }
    cardinalities = {name: random.integers(2, 5) for name in ORDER}
    tables = [
        sample_table(random.integers(40, 400), random, families, cardinalities)
        for _ in range(table_count)
    ]
    constant_column, truncated_column = random.choice(ORDER, 2, replace=False)
    tables[0][constant_column][:] = "x"
    tables[0][truncated_column][tables[0][truncated_column] == "m"] = "x"
    return tables


def omit_columns_for_case(case, tables, alice_columns, random):
    """The paper's cases: new columns, partial columns, both. In the last table Bob has only IDs."""
    added_column, removed_column = random.choice(
        [v for v in ORDER if v != alice_columns[0] and v != "f"], 2, False
    )
    first, second, third = tables
    return [
        drop_columns(first, [added_column] if case in (1, 3) else []),
        drop_columns(second, [removed_column] if case in (2, 3) else []),
        drop_columns(third, set(ORDER) - set(alice_columns)),
    ]


def make_settings(score, search):
    return {"score": score, "parameters": "exact", "order": ORDER if search == "k2" else []}


def sample_alice_columns(random):
    return list(random.choice(ORDER[:-1], random.integers(1, 5), replace=False))


@pytest.mark.parametrize("seed", mark_slow_except(range(24), [6]))
def test_refinement_with_equal_columns_equals_learning_on_pooled_rows(tmp_path, write_batch, seed):
    random, (score, search) = np.random.default_rng(seed), SEARCHES[seed % 8]
    tables, alice_columns = generate_tables(random, 3), sample_alice_columns(random)
    batches, settings = (
        [write_batch(t, alice_columns) for t in tables],
        make_settings(score, search),
    )
    with open_sites(tmp_path, batches[0]) as sites:
        sites.driver.learn("study", **settings)
        for count in (2, 3):
            add_batch_files(sites, f"batch-{count}", batches[count - 1])
            pooled_result = learn_in_plaintext(
                write_batch(concatenate_tables(*tables[:count])), **settings
            )
            assert pooled_result.arcs
            assert_same_result(sites.driver.refine("study"), pooled_result)
    assert_same_result(learn_in_plaintext(*batches, **settings), pooled_result)


@pytest.mark.parametrize("seed", mark_slow_except(range(24), [2]))
def test_private_equals_plaintext_with_new_and_partial_columns(tmp_path, write_batch, seed):
    random = np.random.default_rng(100 + seed)
    alice_columns = sample_alice_columns(random)
    tables = omit_columns_for_case(seed % 3 + 1, generate_tables(random, 3), alice_columns, random)
    batches, settings = (
        [write_batch(t, alice_columns) for t in tables],
        make_settings(*SEARCHES[seed % 8]),
    )
    initial_settings = {
        **settings,
        "order": [name for name in settings["order"] if name in tables[0]],
    }
    with open_sites(tmp_path, batches[0]) as sites:
        sites.driver.learn("study", **initial_settings)
        add_batch_files(sites, "batch-2", batches[1])
        sites.driver.refine("study", **settings)
        add_batch_files(sites, "batch-3", batches[2])
        private = sites.driver.refine("study")
    plaintext = learn_in_plaintext(*batches, **settings)
    assert_same_result(private, plaintext)
    assert private.never_together == plaintext.never_together
    pairs = itertools.combinations(ORDER, 2)
    assert plaintext.never_together == [p for p in pairs if not any({*p} <= {*t} for t in tables)]
    assert private.runs[-1].rows == sum(map(count_rows, tables))
    reference = ReferenceLearner(tables)
    for child, counts in get_labelled_counts(private).items():
        assert counts == Counter(reference.select_records((*private.parents[child], child)))


@pytest.mark.slow
@pytest.mark.parametrize("search", ["k2", "no order"])
def test_refinement_of_intersected_batches_equals_plaintext_on_common_rows(
    tmp_path, write_batch, search
):
    random = np.random.default_rng(200)
    holder_files, common_batches = [], []
    for batch_index, table in enumerate(generate_tables(random, 3)):
        table["id"] = np.array([f"{batch_index}-{row}" for row in range(count_rows(table))])
        membership_masks = random.random((2, count_rows(table))) < 0.85
        common_table = {
            name: column[membership_masks.all(axis=0)] for name, column in table.items()
        }
        common_batches.append(write_batch(drop_columns(common_table, ["id"])))
        holder_files.append([])
        for names, rows in zip(("ace", "bdf"), membership_masks, strict=True):
            rows = random.permutation(np.flatnonzero(rows))
            holder_table = {name: table[name][rows] for name in ("id", *names)}
            holder_files[-1].append(
                write_table(tmp_path / f"{names}-{batch_index}.csv", holder_table)
            )
    settings = make_settings("bdeu", search)
    with open_sites(
        tmp_path, common_batches[0]._replace(alice=holder_files[0][0], bob=holder_files[0][1])
    ) as sites:
        sites.driver.learn("study", **settings)
        for batch_index in (1, 2):
            sites.add_batch(f"batch-{batch_index}", *holder_files[batch_index])
            assert_same_result(
                sites.driver.refine("study"),
                learn_in_plaintext(*common_batches[: batch_index + 1], **settings),
            )


@pytest.mark.parametrize("seed", mark_slow_except(range(48), range(5)))
def test_k2_with_per_record_score_deltas_equals_reference(write_batch, seed):
    random = np.random.default_rng(300 + seed)
    tables = omit_columns_for_case(
        seed % 3 + 1, generate_tables(random, 3), sample_alice_columns(random), random
    )
    score = SCORES[seed % len(SCORES)]
    result = learn_in_plaintext(*map(write_batch, tables), order=ORDER, score=score)
    assert result.parents == ReferenceLearner(tables, score).run_k2(ORDER)


@pytest.mark.parametrize("seed", mark_slow_except(range(12), range(5)))
def test_unordered_search_ends_at_local_optimum(write_batch, seed):
    random = np.random.default_rng(400 + seed)
    tables = omit_columns_for_case(
        seed % 3 + 1, generate_tables(random, 3), sample_alice_columns(random), random
    )
    reference = ReferenceLearner(tables, SCORES[seed % len(SCORES)])
    result = learn_in_plaintext(*map(write_batch, tables), score=reference.score)
    changed_arcs = {(move.parent, move.child) for move in result.moves}
    score_deltas = {
        arc: score_delta
        for arc, score_delta in iter_arc_score_deltas(reference, set(result.arcs))
        if score_delta > 1e-6
    }
    # No operator is applied twice, which matters only if score deltas share no objective.
    assert result.arcs and score_deltas.keys() <= (
        set() if reference.score in EQUIVALENT_SCORES else changed_arcs
    )


def test_tiny_batch_with_large_table_does_not_outweigh_large_batch():
    random, cardinalities = np.random.default_rng(0), {"p": 2, "q": 32, "z": 64, "y": 32}

    def generate_batch(row_count, names):
        codes = {
            name: random.integers(cardinalities[name], size=row_count, dtype=np.uint8)
            for name in names
        }
        return Batch(row_count, codes, {name: cardinalities[name] for name in names})

    large, tiny = generate_batch(1_100_000, "pqy"), generate_batch(50, "qzy")
    large.codes["y"][:] = (large.codes["p"] + large.codes["q"]) % 32
    catalog = Catalog(
        [BatchMetadata("", batch.row_count, batch.cardinalities) for batch in (large, tiny)]
    )
    count_providers = [make_plaintext_count_provider(large), make_plaintext_count_provider(tiny)]
    selector = OperatorSelector(Score("k2"), catalog, count_providers, PlaintextArithmetic())
    search = StructureSearch(Plan(order=list(cardinalities), require=[("q", "y")]), catalog)
    assert search.run_search(selector.select_operators).parents["y"] == ("q", "p")


def iter_arc_score_deltas(reference, arcs):
    """Yield each arc that may be added to or deleted from `arcs`, with its score delta."""
    for parent, child in itertools.permutations(ORDER, 2):
        if is_allowed(arcs ^ {(parent, child)}):
            other_parents = [p for p, c in arcs if c == child and p != parent]
            if (
                score_delta := reference.compute_score_delta(child, other_parents, parent)
            ) is not None:
                yield (parent, child), -score_delta if (parent, child) in arcs else score_delta


def is_allowed(arcs):
    parents = {name: [p for p, child in arcs if child == name] for name in ORDER}
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError:
        return False
    return max(map(len, parents.values())) <= 3
