"""Small studies with known results, and helpers to observe and control their daemons."""

import functools
import queue
import secrets
import sys
import threading
import time

import numpy as np

import duobayes
from duobayes.core.learn.plan import Plan
from duobayes.core.site.attestation import sign_log_hash
from duobayes.core.site.audit import AuditLog
from duobayes.core.site.identity import load_identity
from duobayes.core.site.messages import PROTOCOL_VERSION
from duobayes.core.site.trust import TrustEntry
from duobayes.party.commands.erase import drop_batch
from duobayes.proto import codec, tls
from duobayes.proto import holder_pb2 as pb
from support import ROOT
from support.sites import HOLDERS, Sites, write_table

ROW_COUNT = 200
ORDER = ["a", "b", "c", "d"]
CHAIN_PARENTS = {"a": [], "b": ["a"], "c": ["b"], "d": ["c"]}
"""The K2 result on `generate_chain_columns`. Alice has a and c, so every arc spans both holders."""

EXAMPLE_DIRECTORY = ROOT / "deploy" / "example"
TERMINAL_EVENTS = ("result", "refusal", "failure")


@functools.cache
def generate_chain_columns():
    rng = np.random.default_rng(1)
    flips = rng.random((len(ORDER), 2 * ROW_COUNT)) < [[0.5], [0.15], [0.15], [0.15]]
    labels = np.array(["label-no", "label-yes"])
    return dict(zip(ORDER, labels[flips.cumsum(axis=0) % 2], strict=True))


def write_chain_table(path, names, rows=range(ROW_COUNT)):
    rows = list(rows)
    return write_table(path, {name: generate_chain_columns()[name][rows] for name in names}, rows)


def make_chain_sites(root, alice=range(ROW_COUNT), bob=range(ROW_COUNT), **options):
    return Sites(
        root,
        write_chain_table(root / "a.csv", "ac", alice),
        write_chain_table(root / "b.csv", "bd", bob),
        **options,
    )


def learn_chain(sites, study="study", **settings):
    return sites.driver.learn(study, **{"order": ORDER, "max_parents": 2, **settings})


def learn_chain_in_plaintext(sites, rows=range(ROW_COUNT), **settings):
    joined_path = write_chain_table(sites.root / "whole.csv", ORDER, rows)
    return duobayes.local(joined_path, id="id", **{"order": ORDER, "max_parents": 2, **settings})


def learn_example_in_plaintext(directory, **settings):
    """Return the parents learned from the two example files, whose rows are in the same order."""
    holder_lines = (
        (EXAMPLE_DIRECTORY / f"{name}.csv").read_text().splitlines() for name in HOLDERS
    )
    rows = (
        f"{alice_line},{bob_line.partition(',')[2]}\n"
        for alice_line, bob_line in zip(*holder_lines, strict=True)
    )
    (directory / "example.csv").write_text("".join(rows))
    parents = duobayes.local(directory / "example.csv", id="id", **settings).parents
    assert sum(map(len, parents.values())) >= 6
    return parents


def reset_initial_batch(sites):
    """Drop and re-add the batch, so that the next run finds no statistics to reuse."""
    for name in HOLDERS:
        drop_batch(sites.root / name, "initial", confirmed=True)
    sites.add_batch("initial", sites.root / "a.csv", sites.root / "b.csv")


def build_patched_command(**constants):
    """Return a `duobayes` command line that overrides `constants` in the `tls` module."""
    assert constants.keys() <= vars(tls).keys()
    program = (
        "import os, sys; os.environ['GRPC_VERBOSITY'] = 'NONE'\n"
        "from duobayes.cli.main import main; from duobayes.proto import tls\n"
        f"vars(tls).update({constants!r}); sys.exit(main())"
    )
    return [sys.executable, "-P", "-c", program]


def wait_until(condition, timeout_seconds=60, interval_seconds=0.02):
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition is still false after {timeout_seconds} s"
        time.sleep(interval_seconds)
    return value


def get_last_run_id(sites):
    return sites.read_audit_log("driver")[-1].run


def wait_for_terminal_entry(sites, name, run_id):
    """Wait for and return the audit entry that ends `run_id` at the site `name`."""

    def find_entries():
        entries = sites.read_audit_log(name)
        return [e for e in entries if e.run == run_id and e.event in TERMINAL_EVENTS]

    return wait_until(find_entries)[-1]


def verify_logs(sites):
    for name in (*HOLDERS, "driver"):
        assert AuditLog(sites.root / name).verify_chain().entry_count > 1


def verify_logged_results(sites):
    """Assert that each logged result is `CHAIN_PARENTS`, and both holders have the driver's."""
    verify_logs(sites)
    run_ids = {}
    for name in (*HOLDERS, "driver"):
        result_entries = [entry for entry in sites.read_audit_log(name) if entry.event == "result"]
        assert all(entry.details["parents"] == CHAIN_PARENTS for entry in result_entries)
        run_ids[name] = {entry.run for entry in result_entries}
    assert run_ids["driver"] and run_ids["driver"] <= run_ids["alice"] & run_ids["bob"]


def read_process_status(pid, field):
    """Return the integer `field` of Linux's /proc/PID/status. Sizes are in kB."""
    with open(f"/proc/{pid}/status") as lines:  # noqa: PTH123
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


class RawStreamCall:
    """A streaming call by one site to another's daemon, on which a test may send any bytes."""

    def __init__(self, sites, caller, holder, method, reply_type, run_id=""):
        certificate = load_identity(sites.root / holder).certificate
        trusted_holder = TrustEntry(certificate, "party", sites.addresses[holder])
        self._channel = tls.open_channel(load_identity(sites.root / caller), trusted_holder)
        self._outbox = queue.SimpleQueue()
        call = self._channel.stream_stream(
            f"/duobayes.v1.Holder/{method}", None, reply_type.FromString
        )
        self.replies = call(iter(self._outbox.get, None), metadata=[("run-id", run_id)], timeout=60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._channel.close()
        self._outbox.put(None)

    def send_messages(self, *messages):
        for message in messages:
            self._outbox.put(
                message if isinstance(message, bytes | None) else message.SerializeToString()
            )

    def receive_error(self):
        """Return the error of the next failure reply from the daemon."""
        failure = next(r.failure for r in self.replies if r.HasField("failure"))
        return codec.decode_message("Failure", failure.SerializeToString(), "the daemon").to_error()


def open_run_stream(sites, holder, caller="driver"):
    return RawStreamCall(sites, caller, holder, "Run", pb.Report)


def build_start_instruction(sites, holder, **fields):
    """Return the driver's `Start` instruction for `holder`; `fields` override the defaults."""
    (peer,) = set(HOLDERS) - {holder}
    defaults = {
        "protocol": PROTOCOL_VERSION,
        "run_id": secrets.token_hex(16),
        "study": "study",
        "plan": Plan(order=ORDER).to_json(),
        "peer_fingerprint": load_identity(sites.root / peer).certificate.fingerprint,
    }
    fields = defaults | fields
    signed_hash = sign_log_hash(load_identity(sites.root / "driver"), fields["run_id"], "0" * 64)
    return pb.Instruction(start=pb.Start(**{"signed_hash": signed_hash} | fields))


class PausePoint:
    """A callable that sets `reached`, then blocks until `released` is set."""

    def __init__(self):
        self.reached, self.released = threading.Event(), threading.Event()

    def __call__(self, *_):
        self.reached.set()
        assert self.released.wait(60)
