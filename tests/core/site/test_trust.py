import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import given
from hypothesis import strategies as st

from duobayes.core.errors import DuobayesError, InputError
from duobayes.core.site.audit import AuditLog
from duobayes.core.site.identity import CERTIFICATE_LIFETIME, create_identity, load_identity
from duobayes.core.site.site_directory import create_site_directory, init_driver
from duobayes.core.site.trust import TRUST_FILE, TrustList
from support.corruption import byte_edits, corrupt_bytes, json_values
from support.marks import scale_examples


@pytest.fixture
def certificate_factory(tmp_path):
    def issue_certificate(name, lifetime=CERTIFICATE_LIFETIME):
        return create_identity(Path(mkdtemp(dir=tmp_path)), name, lifetime).certificate

    return issue_certificate


@pytest.fixture
def holder_directory(tmp_path):
    with create_site_directory(tmp_path / "alice", "alice", "holder") as site:
        pass
    return site.directory


def test_only_the_exact_certificate_in_its_role_is_found(holder_directory, certificate_factory):
    trust_list, bob = TrustList(holder_directory), certificate_factory("bob")
    assert trust_list.find_entry(bob.pem, "peer") is None
    trust_list.add_entry(bob, "peer", "[::1]:7002")
    assert trust_list.find_entry(bob.pem, "peer").address == "[::1]:7002"
    assert trust_list.find_entry(bob.pem, "driver") is None
    assert trust_list.find_entry(certificate_factory("bob").pem, "peer") is None
    assert trust_list.find_entry(b"rubbish", "peer") is None
    TrustList(holder_directory).remove_entry("Bob")
    assert trust_list.find_entry(bob.pem, "peer") is None
    assert [
        (e.event, e.details["name"]) for e in AuditLog(holder_directory).read_entries()[2::2]
    ] == [
        ("trust", "bob"),
        ("untrust", "bob"),
    ]


def test_an_expired_certificate_is_listed_but_not_found(holder_directory, certificate_factory):
    trust_list, dora = (
        TrustList(holder_directory),
        certificate_factory("dora", timedelta(seconds=-5)),
    )
    with pytest.raises(InputError, match="expired"):
        trust_list.add_entry(dora, "driver")
    stored_entry = {"certificate": dora.pem.decode(), "role": "driver", "address": None}
    (holder_directory / TRUST_FILE).write_text(json.dumps({"format": 1, "trusted": [stored_entry]}))
    assert [entry.name for entry in trust_list.list_entries()] == ["dora"]
    assert trust_list.find_entry(dora.pem, "driver") is None


def test_a_renewed_certificate_replaces_the_old_and_keeps_its_address(
    holder_directory, certificate_factory
):
    trust_list, old, new = (
        TrustList(holder_directory),
        certificate_factory("bob"),
        certificate_factory("bob"),
    )
    trust_list.add_entry(old, "peer", "bob.example:1")
    trust_list.add_entry(new, "peer")
    assert [(e.certificate, e.address) for e in trust_list.list_entries()] == [
        (new, "bob.example:1")
    ]


def test_certificate_with_the_same_name_cannot_replace_another_role(
    holder_directory, certificate_factory
):
    trust_list, bob = TrustList(holder_directory), certificate_factory("bob")
    trust_list.add_entry(bob, "driver")
    trust_list.add_entry(bob, "peer")
    for same_name_certificate, role in (
        (certificate_factory("bob"), "driver"),
        (certificate_factory("Bob"), "peer"),
    ):
        with pytest.raises(InputError, match="belongs to a trusted peer"):
            trust_list.add_entry(same_name_certificate, role)
    assert [(e.certificate, e.role) for e in trust_list.list_entries()] == [(bob, "peer")]


def test_a_holder_has_one_peer_and_many_drivers(holder_directory, certificate_factory):
    trust_list = TrustList(holder_directory)
    trust_list.add_entry(certificate_factory("bob"), "peer")
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda n: trust_list.add_entry(certificate_factory(f"d{n}"), "driver"), range(8)
            )
        )
    for certificate, role, message in [
        (certificate_factory("carol"), "peer", "already trusts 'bob'"),
        (certificate_factory("carol"), "party", "--as peer or --as driver"),
        (certificate_factory("Alice"), "driver", "own name"),
        (load_identity(holder_directory).certificate, "driver", "own certificate"),
    ]:
        with pytest.raises(InputError, match=message):
            trust_list.add_entry(certificate, role)
    with pytest.raises(InputError, match="nobody named 'carol'"):
        trust_list.remove_entry("carol")
    assert (len(trust_list.list_entries("peer")), len(trust_list.list_entries("driver"))) == (1, 8)


def test_a_driver_has_two_parties_with_addresses(tmp_path, certificate_factory):
    trust_list = TrustList(init_driver(tmp_path / "dora", "dora").directory)
    with pytest.raises(InputError, match="--address"):
        trust_list.add_entry(certificate_factory("alice"), "party")
    for name in ("alice", "bob", "alice"):
        trust_list.add_entry(certificate_factory(name), "party", f"{name}:7001")
    with pytest.raises(InputError, match="already trusts 'alice', 'bob'"):
        trust_list.add_entry(certificate_factory("carol"), "party", "carol:1")


@pytest.mark.parametrize(
    "address", ["", "bob", ":1", "bob:0", "bob:65536", "::1:7", "[x]:7", "http://bob:1", "b:1\n"]
)
def test_invalid_addresses_are_refused(holder_directory, certificate_factory, address):
    with pytest.raises(InputError, match="HOST:PORT"):
        TrustList(holder_directory).add_entry(certificate_factory("bob"), "peer", address)


def test_a_newer_format_is_refused(holder_directory):
    (holder_directory / TRUST_FILE).write_text('{"format": 2}')
    with pytest.raises(InputError, match="upgrade"):
        TrustList(holder_directory).list_entries()


@pytest.mark.hypothesis
def test_corrupted_trust_list_raises_only_duobayes_error(holder_directory, certificate_factory):
    trust_list, path = TrustList(holder_directory), holder_directory / TRUST_FILE
    trust_list.add_entry(certificate_factory("bob"), "peer", "bob:1")
    valid_bytes = path.read_bytes()

    @scale_examples(300)
    @given(
        byte_edits,
        st.sampled_from(["format", "trusted", "role", "address", "certificate"]),
        json_values,
    )
    def check_corruption(changes, key, value):
        document = json.loads(valid_bytes)
        (document if key in document else document["trusted"][0])[key] = value
        for content in (corrupt_bytes(valid_bytes, changes), json.dumps(document).encode()):
            path.write_bytes(content)
            with contextlib.suppress(DuobayesError):
                assert all(str(entry) for entry in trust_list.list_entries())

    check_corruption()
