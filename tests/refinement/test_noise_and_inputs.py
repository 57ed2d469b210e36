"""A refinement has the noise and the counts that its batches and the policies call for."""

import contextlib
import secrets
import sqlite3

import numpy as np
import pytest

import duobayes
from duobayes.core.learn.privacy.budget import convert_epsilon_to_rho
from duobayes.core.network.formats.read_network import read_network
from duobayes.party.config.policy import Policy
from support import ROOT, SHARED_DIRECTORY, requires_shared_data
from support.commands import (
    add_at_holders,
    get_batch_field,
    learn_noisy_arcs,
    make_default_sites,
    run_in_process,
)
from support.marks import mark_slow
from support.noise import seed_noise
from support.samples import write_network_sample
from support.sites import HOLDERS, Sites, write_table
from support.stored_directories import read_joined_table, serve_holders, unpack_fixtures

RUN_RHO = convert_epsilon_to_rho(2)


def get_links(arcs):
    return set(map(frozenset, arcs))


def test_small_batch_with_another_column_does_not_scale_the_noise(tmp_path, monkeypatch):
    seed_noise(monkeypatch)
    flips = np.random.default_rng(0).random((9, 10_100)) < 0.3
    flips[0] = np.arange(10_100) % 2
    columns = dict(zip("abcdefghi", flips.cumsum(axis=0) % 2, strict=True))
    files = [
        write_table(tmp_path / "large.csv", {c: columns[c][:10_000] for c in "abcdefgh"}),
        write_table(tmp_path / "small.csv", {c: columns[c][10_000:] for c in columns}),
    ]
    expected_links = get_links(zip("abcdefg", "bcdefgh", strict=True))
    for batches in (files[:1], files):
        result = duobayes.local(batches, structure="noisy", parameters="none")
        assert get_links(result.arcs) >= expected_links


@pytest.mark.slow
@requires_shared_data
def test_noisy_refinement_of_child_keeps_its_links(tmp_path, monkeypatch):
    seed_noise(monkeypatch)
    _, order = write_network_sample(tmp_path, "child", 51_000)
    columns = read_joined_table(tmp_path, "all") | {"extra": ["no", "yes"] * 25_500}
    network = read_network(SHARED_DIRECTORY / "networks" / "child.bif")

    def write_files(names, rows):
        for holder, own_names in zip(HOLDERS, (names[::2], names[1::2]), strict=True):
            own_columns = {name: columns[name][rows.start : rows.stop] for name in own_names}
            yield write_table(tmp_path / f"{holder}.csv", own_columns, rows)

    with Sites(tmp_path, *write_files(order, range(50_000)), policy=Policy()) as sites:
        results = [sites.default_driver.learn("study", parameters="none")]
        files = write_files([*order, "extra"], range(50_000, 51_000))
        for holder, path, options in zip(HOLDERS, files, (["--offer", "extra"], []), strict=True):
            run_in_process("add", tmp_path / holder, path, "--batch", "later", "--accept", *options)
        results.append(sites.default_driver.refine("study"))
    link_counts = [len(get_links(result.arcs) & get_links(network.arcs)) for result in results]
    assert min(link_counts) >= 22


def test_refine_releases_counts_again_after_min_cell_changes(tmp_path):
    files = (
        write_table(tmp_path / "a.csv", {"a": ["rare"] * 3 + ["common"] * 97}, range(100)),
        write_table(tmp_path / "b.csv", {"b": ["no", "yes"] * 50}, range(100)),
    )
    with Sites(tmp_path, *files, policy=Policy(exact="always", parameters=("exact",))) as sites:
        result = sites.driver.learn("study", order=["a", "b"], parameters="exact")
        assert result.counts["a"].tolist() == [97, 0]
        for min_cell, expected_counts in [(1, [97, 3]), (10, [97, 0])]:
            for holder in HOLDERS:
                sites.set_policy(holder, min_cell=min_cell)
            result = sites.driver.refine("study")
            assert (result.min_cell, result.counts["a"].tolist()) == (min_cell, expected_counts)


@pytest.mark.parametrize("with_file", [True, mark_slow(False)])
def test_other_people_can_be_stated_of_a_stored_batch(tmp_path, with_file):
    with make_default_sites(tmp_path, range(400)) as sites:
        learn_noisy_arcs(sites)
        for holder in HOLDERS:
            run_in_process("forget", tmp_path / holder, "--batch", "initial", "--yes")
        add_at_holders(sites, "later", range(400, 800))
        assert learn_noisy_arcs(sites, dry_run=True).privacy_parameters.rho == RUN_RHO / 4
        spent_epsilon = get_batch_field(tmp_path / "alice", "epsilon_used")
        for holder in HOLDERS:
            files = [tmp_path / f"{holder[0]}.csv"] if with_file else []
            run_in_process("add", tmp_path / holder, *files, "--batch", "later", "--other-people")
        assert learn_noisy_arcs(sites, dry_run=True).privacy_parameters.rho == RUN_RHO
    assert get_batch_field(tmp_path / "alice", "epsilon_used") == spent_epsilon


def copy_forgotten_batch(root, copy_count):
    """Give the holders of format 1 more forgotten batches, as copies of their first one."""
    uids = {holder: [secrets.token_hex(16) for _ in range(copy_count)] for holder in HOLDERS}
    for holder, peer in (HOLDERS, HOLDERS[::-1]):
        connection = sqlite3.connect(root / holder / "store.sqlite")
        with contextlib.closing(connection), connection:
            (source_uid,) = connection.execute("SELECT uid FROM batches WHERE forgotten").fetchone()
            connection.execute("UPDATE batches SET position = 100 WHERE NOT forgotten")
            for index, (uid, peer_uid) in enumerate(zip(uids[holder], uids[peer], strict=True)):
                for table, fields in {
                    "batches": "2 + :index, :uid, 'copy ' || :index, rows, arities, 1, :uid, :uid",
                    "statistics": ":uid, tag, :peer_uid, rows, confirmed",
                    "blobs": ":uid, kind, name, part, crc, content",
                }.items():
                    connection.execute(
                        f"INSERT INTO {table} SELECT {fields} FROM {table} WHERE uid = :source",
                        {"index": index, "uid": uid, "peer_uid": peer_uid, "source": source_uid},
                    )


@pytest.fixture
def migrated_root(tmp_path):
    """Holders of format 1 with six batches, five of them forgotten."""
    root = unpack_fixtures(ROOT / "tests" / "fixtures" / "format-1", tmp_path / "sites")
    copy_forgotten_batch(root, 4)
    return root


def test_forgotten_batches_of_format_1_do_not_scale_the_noise_of_a_noisy_run(migrated_root):
    with serve_holders(migrated_root) as driver:
        forecast = driver.learn("noisy", score="k2", parameters="none", dry_run=True)
    assert forecast.accepted and forecast.privacy_parameters.rho == RUN_RHO


@pytest.mark.slow
def test_other_people_statement_removes_noise_factor_of_migrated_batches(migrated_root):
    plan = {"structure": "exact", "parameters": "noisy", "epsilon": 2, "dry_run": True}
    with serve_holders(migrated_root) as driver:
        assert driver.learn("tables", **plan).privacy_parameters.rho == RUN_RHO / 36
        for holder in HOLDERS:
            for batch in get_batch_field(migrated_root / holder, "name"):
                run_in_process("add", migrated_root / holder, "--batch", batch, "--other-people")
        assert driver.learn("tables", **plan).privacy_parameters.rho == RUN_RHO
