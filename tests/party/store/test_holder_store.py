import gzip
import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from duobayes.core.batch import Batch
from duobayes.core.data.columns.encoding import Encoding
from duobayes.core.errors import InputError, RefusedError, UnavailableError
from duobayes.core.learn.privacy.budget import CODEBOOK_RHO
from duobayes.core.limits import MAX_ROWS
from duobayes.party.config.policy import Policy
from duobayes.party.store.approvals import Request
from duobayes.party.store.database import STORE_FILE
from duobayes.party.store.holder_store import Store
from duobayes.party.store.inspection import find_holder_problems
from duobayes.party.store.ledger import BudgetUsage
from duobayes.party.store.releases import ReleasedBatch
from duobayes.party.store.schema import STORE_FORMAT
from duobayes.party.store.statistics import BatchStatistics
from support import ROOT, store_updates
from support.corruption import limit_file_size
from support.holders import (
    charge_batches,
    get_account_uid,
    get_batch_usage,
    make_charge,
    make_holder,
)
from support.marks import mark_slow_except
from support.store_updates import (
    POLICY,
    UPDATES,
    add_sample_batch,
    build_ingested_batch,
    dump_store,
    list_batch_uids,
    populate_store,
)


@pytest.fixture
def store_directory(tmp_path):
    (store_directory := tmp_path / "store").mkdir()
    with Store(store_directory, create=True) as store:
        populate_store(store)
    return store_directory


@pytest.fixture
def store(store_directory):
    with Store(store_directory) as store:
        yield store


def make_uint32_array(*values):
    return np.array(values, np.uint32)


def test_records_round_trip_across_blob_parts(store_directory, store):
    name, row_count = "long" * 30, 140_000
    uid = add_sample_batch(store, name, row_count)
    with closing(sqlite3.connect(store_directory / STORE_FILE)) as connection:
        assert connection.execute("SELECT max(part) FROM blobs").fetchone() == (1,)
    records = store.read_records(uid, ["x", "absent"])
    assert (records.row_count, records.cardinalities) == (row_count, {"x": 3})
    assert records.codes["x"].tolist() == [n % 3 for n in range(row_count)]
    assert store.read_ids(uid).tolist() == [f"{name}-{n:06}".encode() for n in range(row_count)]


def test_concurrently_dropped_or_forgotten_batch_is_unavailable(store):
    first_uid, second_uid = list_batch_uids(store)
    store.drop_batch(first_uid)
    store.forget_batch(second_uid)
    for uid in (first_uid, second_uid):
        with pytest.raises(UnavailableError, match="meanwhile"):
            store.read_records(uid, ["x"])
    store.save_statistics(
        "late", [BatchStatistics(u, "peer", 1, None, {}) for u in (first_uid, second_uid)]
    )
    assert (
        len(store.list_statistics_tags(first_uid)),
        len(store.list_statistics_tags(second_uid)),
    ) == (0, 3)


def test_statistics_keep_their_shapes_and_are_never_overwritten(store):
    uid, matched = add_sample_batch(store, "three", row_count=11), np.arange(11) % 2 == 0
    first_moments = {("x",): make_uint32_array(1, 2**32 - 1), (): np.array(6, np.uint32)}
    second_moments = {
        ("x",): make_uint32_array(3, 4),
        ("é", "x"): np.zeros((0, 2), np.uint32),
        ("x", "y"): np.arange(6, dtype=np.uint32).reshape(3, 2).T,
    }
    for tag, moments in (
        ("b", second_moments),
        ("a", first_moments),
        ("a", {("x",): make_uint32_array(9, 9)}),
    ):
        store.save_statistics(tag, [BatchStatistics(uid, "peer", 6, matched, moments)])
    store.confirm_statistics(["b", "unknown"])
    tags = [tag[:3] for tag in store.list_statistics_tags(uid)]
    assert tags == [("a", "peer", False), ("b", "peer", True)]
    assert store.read_variable_sets(uid, "ab") == set(second_moments | first_moments)
    for tag, saved in (("a", first_moments), ("b", second_moments)):
        np.testing.assert_array_equal(store.read_match_mask(uid, tag), matched, strict=True)
        loaded = store.read_moments(uid, tag)
        assert list(loaded) == list(saved)
        for variables, values in saved.items():
            np.testing.assert_array_equal(loaded[variables], values, strict=True)
    with pytest.raises(UnavailableError):
        store.read_moments(uid, "unknown")


def test_reading_records_with_stale_codebook_revision_fails(store):
    add_sample_batch(store, "one", states=("b", "c"))
    second_batch = store.list_batches()[1]
    assert (second_batch.revision, store.read_encodings()["x"].states) == (1, ("b", "c", "a"))
    assert store.read_records(second_batch.uid, "x", revision=1).codes["x"][:3].tolist() == [
        2,
        0,
        1,
    ]
    with pytest.raises(UnavailableError, match="meanwhile"):
        store.read_records(second_batch.uid, "x", revision=0)


def test_distinct_runs_are_counted_and_refusal_charges_no_batch(store):
    uids = [get_account_uid(store, name) for name in ("one", "two")]
    store.accounts.check_charge(uids[1:], make_charge("only checked", 0.75), POLICY)
    for digest in ("b", "c", "b", "plan"):
        charge_batches(store, ["two"], digest, 0, POLICY)
    for charge in (store.accounts.check_charge, store.accounts.add_charge):
        with pytest.raises(RefusedError, match="'two'") as refusal:
            charge(uids, make_charge("d", 0), POLICY)
        assert refusal.value.rule == "runs_per_batch"
    assert get_batch_usage(store, "one").run_digests == {"plan"}


def test_default_budget_allows_codebooks_and_seven_concurrent_default_runs(store_directory, store):
    add_sample_batch(store, "three")
    store.accounts.charge_codebooks("three", CODEBOOK_RHO, Policy())

    def try_charge(_):
        with Store(store_directory) as thread_store:
            try:
                charge_batches(thread_store, ["three"], "same plan", 2, Policy())
            except RefusedError as refusal:
                return refusal.rule
        return "released"

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(try_charge, range(14))) == ["epsilon_budget"] * 7 + ["released"] * 7
    assert get_batch_usage(store, "three").rho == pytest.approx(0.03 + 7 * 0.074, rel=0.01)
    charge_batches(store, ["three"], "no release", 0, Policy())


@pytest.mark.parametrize("update", mark_slow_except(UPDATES, ["replace"]))
def test_update_is_atomic_when_killed_at_any_point(store_directory, update):
    before = dump_store(store_directory)
    command = [sys.executable, "-m", store_updates.__name__, store_directory, update]
    subprocess.run(command, check=True, cwd=ROOT / "tests")
    with Store(store_directory) as store:
        UPDATES[update](store)
    after, copies = dump_store(store_directory), list(store_directory.parent.glob("store-*"))
    assert any((copy / f"{STORE_FILE}-journal").exists() for copy in copies)
    outcomes = [[before, after].index(dump_store(copy)) for copy in copies]
    # For each of the two crash modes, only the last attempt commits.
    assert sum(outcomes) == 2 < len(outcomes) - 4
    for copy in copies:
        shutil.rmtree(copy)


@pytest.mark.parametrize("update", UPDATES)
def test_update_is_rolled_back_on_full_disk(store_directory, update):
    before, failure_count = dump_store(store_directory), 0
    while True:
        try:
            with limit_file_size(failure_count * 40_000), Store(store_directory) as store:
                UPDATES[update](store)
            break
        except UnavailableError:
            failure_count += 1
            assert dump_store(store_directory) == before
    assert failure_count
    assert dump_store(store_directory) != before


def test_bit_flip_is_detected(store_directory):
    path = store_directory / STORE_FILE
    path.write_bytes(path.read_bytes().replace(b"one-001234", b"one-001235"))
    with pytest.raises(UnavailableError, match="damaged"):
        dump_store(store_directory)
    path.write_bytes(b"rubbish" * 1000)
    with pytest.raises(UnavailableError, match="backup"):
        Store(store_directory)


def test_bit_flip_never_silently_changes_query_results(tmp_path):
    """Flip a bit in every seventh non-zero byte. Some bytes are unused and have no effect."""
    with Store(tmp_path, create=True) as store:
        uid = add_sample_batch(store, "one", row_count=16)
        moments = {("x",): make_uint32_array(1, 2)}
        store.save_statistics("run", [BatchStatistics(uid, "p", 8, np.arange(16) < 8, moments)])
        charge_batches(store, ["one"], "plan", 0.25, POLICY)
        store.erased_ids.add_ids(["id"], erased_ids := np.array([b"erased"]))
        store.receipts.record_spending(0.25)
        private_uid = get_account_uid(store, "one")
        store.record_release([ReleasedBatch(uid, "p", 8, frozenset("x"))], Policy())
        store.approvals.submit_request(
            Request("digest", "study", "driver", "bob", {}, [], 5, "now")
        )

    def read_store_state():
        with Store(tmp_path) as store, pytest.raises(RefusedError):
            state = [
                store.list_batches(),
                store.read_encodings(),
                store.read_labels(),
                store.list_batches("private"),
                store.read_private_encodings(),
                store.read_records(private_uid, "x").codes["x"].tolist(),
                store.erased_ids.match_ids(erased_ids).tolist(),
                store.receipts.get_lost_spending(),
                get_batch_usage(store, "one"),
            ]
            state += [
                store.list_statistics_tags(uid),
                store.get_used_row_counts(uid),
                store.approvals.list_approved(),
            ]
            state += [
                store.read_records(uid, "x").codes["x"].tolist(),
                store.read_ids(uid).tolist(),
            ]
            state += [
                store.read_match_mask(uid, "run").tolist(),
                store.read_moments(uid, "run")["x",].tolist(),
            ]
            store.check_release([ReleasedBatch(uid, "q", 9, frozenset("x"))], Policy())
        return state

    path = tmp_path / STORE_FILE
    intact_bytes, expected, detected_count = path.read_bytes(), read_store_state(), 0
    for offset in np.flatnonzero(np.frombuffer(intact_bytes, np.uint8))[::7].tolist():
        with path.open("r+b", buffering=0) as file:
            os.pwrite(file.fileno(), bytes([intact_bytes[offset] ^ 1 << offset % 8]), offset)
            try:
                assert read_store_state() == expected, offset
            except (UnavailableError, InputError):
                detected_count += 1
                with pytest.raises((UnavailableError, InputError)), Store(tmp_path) as store:
                    store.verify_integrity()
            os.pwrite(file.fileno(), intact_bytes[offset : offset + 1], offset)
    assert detected_count > 400


@pytest.mark.parametrize(("old", "new"), [(b"Bath", b"Bati"), (b"person-00077", b"person-00076")])
def test_check_detects_corrupt_label_or_record(tmp_path, old, new):
    holder_directory = make_holder(tmp_path)
    path = holder_directory / STORE_FILE
    assert not any(
        "is damaged" in problem.message for problem in find_holder_problems(holder_directory)
    )
    path.write_bytes(path.read_bytes().replace(old, new))
    assert any(
        "is damaged" in problem.message for problem in find_holder_problems(holder_directory)
    )


def test_newer_store_format_is_rejected(store_directory):
    with closing(sqlite3.connect(store_directory / STORE_FILE)) as connection:
        connection.execute(f"PRAGMA user_version = {STORE_FORMAT + 1}")
    with pytest.raises(InputError, match="upgrade"):
        Store(store_directory)


def test_format_1_store_is_upgraded_on_open(store_directory, tmp_path):
    """The fixture was written by `populate_store` in version 0.1.0. Never regenerate it."""
    fixture = Path(__file__).with_name("store-format-1.sqlite.gz")
    (tmp_path / STORE_FILE).write_bytes(gzip.decompress(fixture.read_bytes()))
    upgraded_contents = dump_store(tmp_path, ["exact"])
    current_contents = dump_store(store_directory, ["exact"])
    # Its Laplace noise at ε = 0.25 counts as ρ = ε² / 4.
    assert upgraded_contents == [
        replace(x, rho=1 / 64) if isinstance(x, BudgetUsage) else x for x in current_contents
    ]
    with Store(tmp_path) as store:
        store.verify_integrity()
        for update in UPDATES.values():
            update(store)


@pytest.mark.slow
def test_max_rows_round_trip_with_ids_above_blob_size_limit(store):
    ids = np.zeros(MAX_ROWS, "S64")
    ids[-1] = b"z" * 64
    batch = Batch(MAX_ROWS, {"big": np.arange(MAX_ROWS).astype(np.uint8) % 2}, {"big": 2})
    encodings = {"big": Encoding("big", ("no", "yes"))}
    uid = store.add_batch("big", build_ingested_batch(batch, ids, encodings))
    del ids
    assert store.read_ids(uid)[-1] == b"z" * 64
    assert store.read_records(uid, ["big"]).codes["big"].sum() == MAX_ROWS // 2
