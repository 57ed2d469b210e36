"""Two holders and a driver in real directories, with real daemons over real TLS."""

import contextlib
import copy
import csv
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import tomlkit

import duobayes
from duobayes.core.data.batch_reader import BatchReader
from duobayes.core.site.audit import AuditLog
from duobayes.core.site.identity import load_identity
from duobayes.core.site.site_directory import init_driver
from duobayes.core.site.trust import TrustList
from duobayes.party.commands.add_batch import add_batch
from duobayes.party.commands.init_holder import init_holder
from duobayes.party.config.policy import Policy
from duobayes.party.server.daemon import Daemon
from support.fork_server import run_forked_command

COMMAND = [sys.executable, "-P", "-m", "duobayes.cli"]
HOLDERS = ("alice", "bob")


def run_cli(*arguments, check=True, cwd=".", new_interpreter=False, **options):
    """Run the `duobayes` command in a child of the fork server, or in a `new_interpreter`.

    `options` are for `subprocess.run`, and require `new_interpreter`.
    """
    arguments = [*map(str, arguments)]
    if new_interpreter:
        process = subprocess.run(
            [*COMMAND, *arguments], capture_output=True, text=True, cwd=cwd, **options
        )
    else:
        process = run_forked_command(arguments, Path(cwd).resolve(), **options)
    assert not check or process.returncode == 0, process.stderr
    return process


def write_table(path, columns, ids=None):
    """Write a dict of columns as CSV, with `ids` as the column `id`."""
    columns = columns if ids is None else {"id": ids, **columns}
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def infer_declarations(source):
    """Return settings that declare the exact codebook of each column of `source`."""
    reader = BatchReader("id")
    reader.read_batch(source)
    return {name: encoding.declaration for name, encoding in reader.encodings.items()}


def set_policy_rules(holder_directory, **rules):
    path = holder_directory / "config.toml"
    config = tomlkit.parse(path.read_text())
    config["policy"].update(rules)
    path.write_text(tomlkit.dumps(config))


class ExactDriver(duobayes.Driver):
    """Defaults to `structure="exact"`, since most tests compare with a known result."""

    def learn(self, study, **settings):
        return super().learn(study, **{"structure": "exact", **settings})


class Sites:
    """Daemons run in this process, or with `processes` as `duobayes serve` subprocesses.

    Alice connects to Bob. With `declared`, the settings declare the states that the files have, so
    the private codebooks are deterministic and cost no budget.
    """

    command = COMMAND

    def __init__(
        self, root, alice, bob, *, policy=None, processes=False, settings=None, declared=False
    ):
        self.root, self.processes, self.daemons, self.addresses = root, processes, {}, {}
        for name, data in zip(HOLDERS, (alice, bob), strict=True):
            options = {
                "policy": policy or Policy.create_permissive(),
                "settings": (infer_declarations(data) if declared else {}) | (settings or {}),
            }
            init_holder(root / name, name, data, "id", "127.0.0.1:0", None, **options)
        init_driver(root / "driver", "driver")
        self._connect_drivers()
        self.trust_site("bob", "alice", "peer")
        for name in HOLDERS:
            self.trust_site(name, "driver", "driver")

    def copy_to(self, root):
        """Return a copy of these sites in `root`. The daemons must be stopped."""
        assert not self.daemons
        sites = copy.copy(self)
        sites.root = shutil.copytree(self.root, root, dirs_exist_ok=True)
        sites.daemons, sites.addresses = {}, {}
        sites._connect_drivers()
        return sites

    def _connect_drivers(self):
        self.driver = ExactDriver(self.root / "driver")
        self.default_driver = duobayes.connect(self.root / "driver")

    def __enter__(self):
        for name in HOLDERS:
            self.start_daemon(name)
        return self

    def __exit__(self, *_):
        for name in list(self.daemons):
            self.stop_daemon(name)

    def start_daemon(self, name):
        """Start the daemon of `name` on an ephemeral port, and update the trusted addresses."""
        if self.processes:
            log = self.root / f"{name}.log"
            with log.open("w") as file:
                self.daemons[name] = subprocess.Popen(
                    [*self.command, "serve", self.root / name], stderr=file
                )
            while not (match := re.search(r"listening on (\S+)\n", log.read_text())):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    raise AssertionError(f"exit {self.daemons[name].wait(0.05)}: {log.read_text()}")
            address = match[1]
        else:
            self.daemons[name] = Daemon(self.root / name).__enter__()
            address = self.daemons[name].address
        self.addresses[name] = address
        self.trust_site("driver", name, "party", address)
        if name == "bob":
            self.trust_site("alice", "bob", "peer", address)

    def stop_daemon(self, name):
        daemon = self.daemons.pop(name)
        if self.processes:
            daemon.kill()
            daemon.wait()
        else:
            daemon.__exit__()

    def trust_site(self, site, trusted_site, role, address=None):
        certificate = load_identity(self.root / trusted_site).certificate
        TrustList(self.root / site).add_entry(certificate, role, address)

    def add_batch(self, batch, alice, bob, **options):
        """Add each holder's file as `batch`. Like the first batch, it offers all of its columns."""
        for name, data in zip(HOLDERS, (alice, bob), strict=True):
            add_batch(
                self.root / name, data, batch, **{"accept": True, "new_columns": None, **options}
            )

    def set_policy(self, name, **rules):
        set_policy_rules(self.root / name, **rules)

    def approve_study(self, study="study", holders=HOLDERS):
        for name in holders:
            duobayes.approve(self.root / name, study, yes=True)

    def read_audit_log(self, name):
        return AuditLog(self.root / name).read_entries()
