"""Private runs (`simulate`) and plaintext runs (`local`) select the same parents in order."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import duobayes
from duobayes.core.data.files.read_table import read_table
from duobayes.core.learn.choices import SCORES
from support import SHARED_DIRECTORY, requires_shared_data
from support.exports import assert_exports_match
from support.marks import mark_slow, mark_slow_except, scale_examples
from support.samples import NETWORKS, split_between_holders, write_network_sample
from support.sites import Sites, write_table


def assert_same_result(private, plaintext):
    assert private.moves == plaintext.moves
    assert private.parents == plaintext.parents
    assert private.evidence == plaintext.evidence and len(plaintext.evidence) == len(plaintext.arcs)
    assert private.warnings == plaintext.warnings


def load_shared_data(directory, name, row_count):
    if name in NETWORKS:
        return write_network_sample(directory, name, row_count)
    path = SHARED_DIRECTORY / "data" / f"{name}.csv"
    return path, list(read_table(path).names)


@pytest.mark.slow
@requires_shared_data
@pytest.mark.parametrize("name", ["asia", "child", "alarm", "coronary"])
def test_private_k2_equals_plaintext_on_shared_data(tmp_path, name):
    data, order = load_shared_data(tmp_path, name, 3000)
    with Sites(tmp_path, *split_between_holders(tmp_path, data), processes=True) as sites:
        for score in SCORES:
            plan = {"order": order, "score": score, "max_parents": 2}
            assert_same_result(sites.driver.learn("k2", **plan), duobayes.local(data, **plan))


@pytest.mark.slow
@requires_shared_data
@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("name", [*NETWORKS, "coronary", "mushroom"])
def test_private_k2_equals_plaintext_on_full_size_shared_data(tmp_path, name, score):
    data, order = load_shared_data(tmp_path, name, 20_000)
    plan = {"order": order, "score": score, "max_parents": 4}
    private = duobayes.simulate(*split_between_holders(tmp_path, data), id="id", **plan)
    assert_same_result(private, duobayes.local(data, **plan))


@requires_shared_data
@pytest.mark.parametrize("name", mark_slow_except(NETWORKS, ["asia"]))
def test_private_unordered_search_equals_plaintext_on_shared_networks(tmp_path, name):
    data, _ = write_network_sample(tmp_path, name, 10_000)
    assert_same_result(
        duobayes.simulate(*split_between_holders(tmp_path, data), id="id"), duobayes.local(data)
    )


@pytest.mark.parametrize("row_count", [mark_slow(100_000), 210_000])
def test_counts_are_exact_for_large_row_counts(tmp_path, row_count):
    data, order = write_network_sample(tmp_path, None, row_count)
    private = duobayes.simulate(
        *split_between_holders(tmp_path, data), id="id", order=order, parameters="exact"
    )
    plaintext = duobayes.local(data, order=order)
    assert_same_result(private, plaintext)
    assert private.states == plaintext.states
    assert all((private.counts[name] == plaintext.counts[name]).all() for name in order)


@st.composite
def generate_studies(draw):
    """Generate constant, duplicate or noisily dependent columns, each with a random holder."""
    row_count = draw(
        st.sampled_from([1, 2, 255, 256, 257, 2047, 2048, 2049, 4096, 16383, 16384, 32768])
    )
    rng, columns = np.random.default_rng(draw(st.integers(0, 1000))), []
    for _ in range(draw(st.integers(2, 6))):
        kind, cardinality = (
            draw(st.sampled_from(["noisy", "noisy", "twin", "constant"])),
            draw(st.integers(2, 7)),
        )
        if kind == "twin" and columns:
            columns.append(columns[rng.integers(len(columns))])
        elif kind == "constant":
            columns.append(np.zeros(row_count, int))
        else:
            signal = sum(column for column in columns if rng.random() < 0.5)
            columns.append(
                np.where(rng.random(row_count) < 0.7, signal, rng.integers(0, 7, row_count))
                % cardinality
            )
    columns_by_name = {f"v{index}": column for index, column in enumerate(columns)}
    alice_columns = draw(st.sets(st.sampled_from(list(columns_by_name))))
    plan = {"score": draw(st.sampled_from(SCORES)), "ess": draw(st.sampled_from([1.0, 0.1, 30.0]))}
    plan["order"] = draw(st.permutations(list(columns_by_name)) | st.just([]))
    return row_count, columns_by_name, alice_columns, plan


@scale_examples(40)
@given(generate_studies())
def test_private_equals_plaintext_for_random_studies(study):
    row_count, columns, alice_columns, plan = study
    with tempfile.TemporaryDirectory() as directory:
        root, reversed_bob_columns = (
            Path(directory),
            {c: v[::-1] for c, v in columns.items() if c not in alice_columns},
        )
        alice = write_table(
            root / "a.csv", {c: columns[c] for c in sorted(alice_columns)}, range(row_count)
        )
        bob = write_table(root / "b.csv", reversed_bob_columns, range(row_count)[::-1])
        with Sites(root, alice, bob) as sites:
            private = sites.driver.learn("random", parameters="exact", **plan)
        plaintext = duobayes.local(write_table(root / "all.csv", columns), **plan)
    assert_same_result(private, plaintext)
    assert all((private.counts[name] == plaintext.counts[name]).all() for name in columns)


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [40, 1000])
def test_paillier_result_equals_lattice_result(tmp_path, row_count):
    data, order = write_network_sample(tmp_path, None, row_count)
    lattice, paillier = (
        duobayes.simulate(
            *split_between_holders(tmp_path, data),
            id="id",
            order=order,
            parameters="exact",
            scalar_product=kind,
        )
        for kind in ("lattice", "paillier")
    )
    assert_same_result(paillier, lattice)
    assert lattice.arcs and all((lattice.counts[c] == paillier.counts[c]).all() for c in order)


@pytest.mark.slow
@requires_shared_data
@pytest.mark.parametrize("name", ["coronary.csv", "adult.csv.gz", "child"])
def test_exports_of_model_learned_from_real_files_load(tmp_path, name):
    data = (
        write_network_sample(tmp_path, name, 5000)[0]
        if name == "child"
        else SHARED_DIRECTORY / "data" / name
    )
    private = duobayes.simulate(*split_between_holders(tmp_path, data), id="id", parameters="exact")
    assert_same_result(private, duobayes.local(data))
    private.save(tmp_path / "out")
    assert_exports_match(tmp_path / "out", private)
    if name == "adult.csv.gz":
        skeleton = {frozenset(arc) for arc in private.arcs}
        expected = ["education education-num", "relationship sex", "capital-gain income"]
        assert len(private.parents) == 15 and skeleton >= {frozenset(p.split()) for p in expected}
