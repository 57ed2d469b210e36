"""Small holder directories, for tests of their stored contents."""

import csv
import secrets
from fractions import Fraction

import numpy as np

from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.core.learn.privacy.budget import convert_epsilon_to_rho
from duobayes.party.commands.init_holder import init_holder
from duobayes.party.config.holder_config import CONFIG_FILE
from duobayes.party.store.holder_store import Store
from duobayes.party.store.ledger import Charge
from duobayes.party.store.statistics import BatchStatistics


def write_people(path, indices, **columns):
    """Write a CSV file with an ID for each of `indices`; each column cycles through its values."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["id", *columns])
        for n in indices:
            writer.writerow([f"person-{n:05}", *(v[n % len(v)] for v in columns.values())])
    return path


COLUMNS = {"smoke": ["no", "yes"], "age": range(20, 70), "town": ["Ayr", "Bath", "Cork"]}
DECLARED_SETTINGS = {
    "smoke": ColumnSettings(states=COLUMNS["smoke"]),
    "age": ColumnSettings(edges=[30, 40, 50]),
    "town": ColumnSettings(states=COLUMNS["town"]),
}
"""With these settings, the private codebooks of `COLUMNS` cost no budget."""


def make_holder(parent_directory, offer=None, row_count=120, **options):
    source = write_people(parent_directory / "initial.csv", range(row_count), **COLUMNS)
    init_holder(
        parent_directory / "alice", "alice", source, "id", "127.0.0.1:7001", offer, **options
    )
    return parent_directory / "alice"


def edit_config(directory, old, new):
    text = (directory / CONFIG_FILE).read_text()
    assert old in text
    (directory / CONFIG_FILE).write_text(text.replace(old, new, 1))


def add_statistics(directory, tag="run", confirmed=True):
    """Give every batch some shares, as a run would."""
    moments = {("smoke",): np.array([7], np.uint32), ("lung", "smoke"): np.array([[9]], np.uint32)}
    with Store(directory) as store:
        store.save_statistics(
            tag,
            [
                BatchStatistics(
                    b.uid, "peer", b.row_count // 2, np.arange(b.row_count) % 2 == 0, moments
                )
                for b in store.list_batches()
            ],
        )
        store.confirm_statistics([tag] if confirmed else [])


def make_charge(run_digest, epsilon):
    """Return the charge of a whole run. As in `RunAccount`, only one without noise can recur."""
    charge_id = secrets.token_hex(16) if epsilon else f"run {run_digest}"
    return Charge(charge_id, run_digest, Fraction(convert_epsilon_to_rho(epsilon)))


def get_account_uid(store, batch_name):
    return store.get_batch_by_name(batch_name, "private").uid


def charge_batches(store, batch_names, run_digest, epsilon, policy):
    uids = [get_account_uid(store, name) for name in batch_names]
    store.accounts.add_charge(uids, make_charge(run_digest, epsilon), policy)


def get_batch_usage(store, batch_name):
    return store.accounts.get_usage(get_account_uid(store, batch_name))


def read_all_bytes(directory):
    return b"".join(path.read_bytes() for path in sorted(directory.rglob("*")) if path.is_file())
