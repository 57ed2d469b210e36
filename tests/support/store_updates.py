"""Every kind of update to a store. As a script, kills one of them at each possible point.

Usage: python -m support.store_updates DIRECTORY UPDATE. Leaves DIRECTORY-N for each attempt.
"""

import gc
import itertools
import os
import resource
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np

from duobayes.core.batch import Batch
from duobayes.core.data.columns.encoding import MISSING, Encoding
from duobayes.core.data.ingestion import IngestedBatch
from duobayes.core.data.private_records import PrivateRecords
from duobayes.party.config.policy import Policy
from duobayes.party.store.database import STORE_FILE
from duobayes.party.store.holder_store import Store
from duobayes.party.store.statistics import BatchStatistics
from support.holders import charge_batches, get_batch_usage

POLICY = Policy(runs_per_batch=3, epsilon_budget=2)


def build_ingested_batch(batch, ids, encodings):
    """Return `batch` with a private view that has the same codes, and the missing state too."""
    private_encodings = {c: Encoding(c, (*e.states, MISSING)) for c, e in encodings.items()}
    cardinalities = {name: len(encoding.states) for name, encoding in private_encodings.items()}
    private_batch = Batch(batch.row_count, batch.codes, cardinalities)
    private = PrivateRecords(private_batch, batch.row_count, private_encodings)
    return IngestedBatch(batch, ids, encodings, private=private)


def add_sample_batch(store, name, row_count=3000, states=("a", "b", "c")):
    codes = {"x": np.arange(row_count) % len(states), name: np.arange(row_count) % 2}
    batch = Batch(
        row_count, {c: v.astype(np.uint8) for c, v in codes.items()}, {"x": len(states), name: 2}
    )
    ids = np.array([f"{name}-{n:06}" for n in range(row_count)], "S")
    encodings = {"x": Encoding("x", states), name: Encoding(name, ("no", "yes"))}
    return store.add_batch(name, build_ingested_batch(batch, ids, encodings))


def list_batch_uids(store):
    return [batch.uid for batch in store.list_batches()]


def charge_all_batches(store, run_digest, epsilon):
    charge_batches(store, [b.name for b in store.list_batches()], run_digest, epsilon, POLICY)


def save_sample_statistics(store, tag):
    moments = {("x",): np.array([1, 2], np.uint32), ("x", "y"): np.arange(9000, dtype=np.uint32)}
    matched = np.arange(3000) % 3 == 0
    store.save_statistics(
        tag,
        [BatchStatistics(uid, "peer", 1000, matched, moments) for uid in list_batch_uids(store)],
    )


def populate_store(store):
    add_sample_batch(store, "one")
    add_sample_batch(store, "two")
    save_sample_statistics(store, "first")
    store.confirm_statistics(["first"])
    save_sample_statistics(store, "second")
    charge_all_batches(store, "plan", 0.25)


UPDATES = {
    "add": lambda store: add_sample_batch(store, "three", states=("a", "b", "c", "d")),
    "replace": lambda store: add_sample_batch(store, "one", row_count=5000),
    "forget": lambda store: store.forget_batch(list_batch_uids(store)[0]),
    "drop": lambda store: store.drop_batch(list_batch_uids(store)[0]),
    "erase": lambda store: store.erase_rows(
        {b.uid: np.arange(b.row_count) % 3 > 0 for b in store.list_batches() if not b.forgotten}
    ),
    "save": lambda store: save_sample_statistics(store, "third"),
    "confirm": lambda store: store.confirm_statistics(["first", "second"]),
    "charge": lambda store: charge_all_batches(store, "another", 0.5),
}


def dump_store(directory, views=("exact", "private")):
    """Return the contents of the `views` of the store in `directory`, excluding its random UIDs."""
    with (
        Store(directory) as store,
        closing(sqlite3.connect(Path(directory, STORE_FILE))) as connection,
    ):
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        snapshot = [store.read_encodings()]
        if "private" in views:
            snapshot.append(store.read_private_encodings())
        for batch in [batch for view in views for batch in store.list_batches(view)]:
            uid = batch.uid
            snapshot += [
                batch.name,
                batch.row_count,
                batch.cardinalities,
                batch.forgotten,
                get_batch_usage(store, batch.name),
            ]
            if not batch.forgotten:
                # The IDs that pad a private view are random.
                snapshot.append([i for i in store.read_ids(uid).tolist() if i[0] != 0xFF])
                snapshot += [
                    c.tobytes() for c in store.read_records(uid, batch.cardinalities).codes.values()
                ]
            for tag in store.list_statistics_tags(uid):
                moments, matched = (
                    store.read_moments(uid, tag.tag),
                    store.read_match_mask(uid, tag.tag),
                )
                snapshot += [
                    tag,
                    store.get_used_row_counts(uid),
                    {k: v.tobytes() for k, v in moments.items()},
                ]
                snapshot.append(None if matched is None else matched.tobytes())
    return snapshot


def crash_at_statement(connection, index):
    counter = itertools.count()
    connection.set_trace_callback(
        lambda _: next(counter) == index and os.kill(os.getpid(), signal.SIGKILL)
    )


def crash_at_write(_, index):
    """The system kills the process in the middle of writing its journal or its commit."""
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (index * 40_000,) * 2)


def main(directory, update):
    copies = (f"{directory}-{index}" for index in itertools.count())
    gc.freeze()  # Each child then searches only its own objects for the connection.
    for schedule_crash in (crash_at_statement, crash_at_write):
        for point in itertools.count():
            copy = shutil.copytree(directory, next(copies))
            if not (child_pid := os.fork()):
                with Store(copy) as store:
                    (connection,) = (o for o in gc.get_objects() if type(o) is sqlite3.Connection)
                    schedule_crash(connection, point)
                    UPDATES[update](store)
                os._exit(0)
            status = os.waitpid(child_pid, 0)[1]
            if not os.WIFSIGNALED(status):
                assert status == 0
                break


if __name__ == "__main__":
    main(*sys.argv[1:])
