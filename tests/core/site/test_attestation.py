import json

import pytest

from duobayes.core.errors import ProtocolError
from duobayes.core.site.attestation import build_attestation as details_of
from duobayes.core.site.attestation import sign_log_hash
from duobayes.core.site.audit import AuditLog
from duobayes.core.site.identity import load_identity
from duobayes.core.site.site_directory import init_driver
from support.forgery import serialize_entry

RUN, HASH = "a" * 32, "b" * 64


def make_identity(directory, name):
    return load_identity(init_driver(directory, name).directory)


def test_signed_hashes_have_a_fixed_length(tmp_path):
    """In one ECDSA signature in 128, r or s has a leading zero byte."""
    alice = make_identity(tmp_path, "alice")
    for _ in range(1000):
        signed_hash = sign_log_hash(alice, RUN, HASH)
        assert len(signed_hash) == 96
        assert details_of(alice.certificate, RUN, signed_hash)["last_hash"] == HASH


def test_signature_is_bound_to_hash_run_and_signer(tmp_path):
    alice, other_alice = (
        make_identity(tmp_path / "a", "alice"),
        make_identity(tmp_path / "b", "alice"),
    )
    signed_hash = sign_log_hash(alice, RUN, HASH)
    for signer, run, message in [
        (other_alice, RUN, signed_hash),
        (alice, "c" * 32, signed_hash),
        (alice, RUN, b"\0" + signed_hash[1:]),
        (alice, RUN, signed_hash[:64] + b"\0" + signed_hash[64:]),
        (alice, RUN, b""),
    ]:
        with pytest.raises(ProtocolError, match=r"alice sent a hash .* that it has not signed"):
            details_of(signer.certificate, run, message)


@pytest.mark.parametrize("is_salt_known", [False, True])
def test_entry_cannot_be_brute_forced_from_its_hash_without_the_salt(tmp_path, is_salt_known):
    log = AuditLog(tmp_path)
    first_hash, second_hash = (log.record_event("add", skipped=7) for _ in range(2))
    entry, second_entry = map(json.loads, log.path.read_text().splitlines())
    known_fields = entry if is_salt_known else entry | {"salt": second_entry["salt"]}
    matches = [
        n
        for n in range(100)
        if first_hash in serialize_entry(known_fields | {"details": {"skipped": n}})
    ]
    assert matches == [7] * is_salt_known
    assert (first_hash, second_hash, len(entry["salt"])) == (
        entry["hash"],
        second_entry["hash"],
        32,
    )
