"""Restoring and serving the site directories in tests/fixtures."""

import contextlib
import csv
import gzip
import json
import shutil
from collections import Counter

import duobayes
from duobayes.core.site.identity import create_identity, load_identity
from duobayes.core.site.trust import TrustList
from duobayes.party.server.daemon import Daemon
from support.refinement import ORDER, get_labelled_counts
from support.sites import HOLDERS


def unpack_fixtures(fixture_directory, root):
    """Copy the three site directories to `root`, and generate their keys and certificates."""
    pems = {}
    for name in (*HOLDERS, "driver"):
        shutil.copytree(fixture_directory / name, root / name, copy_function=shutil.copyfile)
        for directory in (root / name, *(root / name).glob("studies")):
            directory.chmod(0o700)
        pems[name] = create_identity(root / name, name).certificate.pem.decode()
    for path in root.glob("*/trust.json"):
        content = json.loads(path.read_text())
        for entry in content["trusted"]:
            entry["certificate"] = pems[entry["certificate"]]
        path.write_text(json.dumps(content))
    for path in root.glob("*/store.sqlite.gz"):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    return root


@contextlib.contextmanager
def serve_holders(root):
    """Run both holders' daemons under `root`, and yield their driver."""
    with Daemon(root / "alice") as alice, Daemon(root / "bob") as bob:
        for name, daemon, peer in (("alice", alice, "bob"), ("bob", bob, "alice")):
            certificate = load_identity(root / name).certificate
            TrustList(root / "driver").add_entry(certificate, "party", daemon.address)
            TrustList(root / peer).add_entry(certificate, "peer", daemon.address)
        yield duobayes.connect(root / "driver")


def approve_and_run(root, run_study, study, **settings):
    assert not run_study(study, dry_run=True, **settings).accepted
    for holder in HOLDERS:
        duobayes.approve(root / holder, study, yes=True, approver=f"officer of {holder}")
    return run_study(study, **settings)


def read_joined_table(fixture_directory, batch):
    with (fixture_directory / f"{batch}.csv").open(newline="") as file:
        columns = zip(*csv.reader(file), strict=True)
    return {column[0]: column[1:] for column in columns if column[0] != "id"}


def assert_matches_reference(result, reference):
    assert result.parents == reference.run_k2(ORDER)
    for child, counts in get_labelled_counts(result).items():
        assert counts == Counter(reference.select_records((*result.parents[child], child)))
