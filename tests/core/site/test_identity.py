import base64
import contextlib
import ssl
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from hypothesis import given

from duobayes.core.errors import InputError, UnavailableError
from duobayes.core.site import identity as identity_module
from duobayes.core.site.audit import AuditLog
from duobayes.core.site.identity import KEY_FILE, Certificate, load_identity, renew_identity
from duobayes.core.site.site_directory import init_driver, read_site_kind
from support.corruption import byte_edits, corrupt_bytes, limit_file_size
from support.marks import scale_examples


def make_identity(tmp_path, name, directory_name=None):
    return load_identity(init_driver(tmp_path / (directory_name or name), name).directory)


@contextlib.contextmanager
def run_tls_server(identity, trusted_identities):
    def echo_client_certificate(_, context):
        return context.auth_context()["x509_pem_cert"][0]

    handler = grpc.method_handlers_generic_handler(
        "Test", {"Who": grpc.unary_unary_rpc_method_handler(echo_client_certificate)}
    )
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    roots = b"".join(trusted_identity.certificate.pem for trusted_identity in trusted_identities)
    credentials = grpc.ssl_server_credentials(
        [(identity.key_pem, identity.certificate.pem)], roots, True
    )
    port = server.add_secure_port("127.0.0.1:0", credentials)
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0).wait()


def fetch_client_certificate(address, identity, server_certificate):
    credentials = grpc.ssl_channel_credentials(
        server_certificate.pem, identity.key_pem, identity.certificate.pem
    )
    options = [
        ("grpc.ssl_target_name_override", server_certificate.tls_name),
        ("grpc.enable_http_proxy", 0),
    ]
    with grpc.secure_channel(address, credentials, options) as channel:
        return Certificate.from_pem(channel.unary_unary("/Test/Who")(b"", timeout=20))


def test_mutual_tls_accepts_only_pinned_certificates(tmp_path):
    alice, bob, driver = (make_identity(tmp_path, name) for name in ("St_Mary-1", "b" * 63, "7"))
    untrusted_alice, untrusted_bob = (
        make_identity(tmp_path, "St_Mary-1", "x"),
        make_identity(tmp_path, "b" * 63, "y"),
    )
    with run_tls_server(alice, [bob, driver]) as address:
        assert fetch_client_certificate(address, bob, alice.certificate) == bob.certificate
        assert fetch_client_certificate(address, driver, alice.certificate) == driver.certificate
        for client_identity, server_identity in ((untrusted_bob, alice), (bob, untrusted_alice)):
            with pytest.raises(grpc.RpcError) as exc_info:
                fetch_client_certificate(address, client_identity, server_identity.certificate)
            assert exc_info.value.code() == grpc.StatusCode.UNAVAILABLE


@pytest.mark.parametrize("name", ["", "../x", "a b", "a.b", "-a", "a\n", "é", "x" * 64])
def test_unsafe_names_are_refused_and_create_no_files(tmp_path, name):
    with pytest.raises(InputError, match="cannot be a site's name"):
        init_driver(tmp_path / "new", name)
    assert not list(tmp_path.iterdir())


def test_only_the_certificate_is_readable_by_others(tmp_path):
    site = init_driver(tmp_path / "d", "dora")
    assert site.directory.stat().st_mode & 0o777 == 0o700
    assert [f.name for f in site.directory.iterdir() if f.stat().st_mode & 0o077] == ["dora.crt"]
    assert Certificate.from_file(site.certificate_path) == site.certificate
    assert site.certificate.fingerprint in str(site)
    assert "PRIVATE" not in repr(load_identity(site.directory))
    assert read_site_kind(site.directory) == "driver"


def test_init_requires_a_new_or_empty_directory(tmp_path):
    with pytest.raises(InputError, match="init"):
        read_site_kind(tmp_path)
    first = init_driver(tmp_path, "dora")
    with pytest.raises(InputError, match="not an empty directory"):
        init_driver(tmp_path, "dora")
    assert load_identity(tmp_path).certificate == first.certificate


def test_init_on_a_full_disk_leaves_no_files(tmp_path):
    with limit_file_size(100), pytest.raises(UnavailableError):
        init_driver(tmp_path / "a" / "b", "dora")
    assert not list(tmp_path.iterdir())


def test_renewal_changes_key_and_certificate(tmp_path):
    old = make_identity(tmp_path, "dora")
    new = renew_identity(tmp_path / "dora")
    assert new == load_identity(tmp_path / "dora")
    assert new.key_pem != old.key_pem
    assert (
        Certificate.from_file(tmp_path / "dora" / "dora.crt") == new.certificate != old.certificate
    )
    assert (
        AuditLog(tmp_path / "dora").read_entries()[-1].details["new"] == new.certificate.fingerprint
    )


@pytest.mark.parametrize("interrupted_file", [KEY_FILE, "dora.crt"])
def test_an_interrupted_renewal_leaves_a_matching_pair(tmp_path, monkeypatch, interrupted_file):
    old_identity, original_replace_file = (
        make_identity(tmp_path, "dora"),
        identity_module.replace_file,
    )

    def replace_or_interrupt(path, *arguments, **options):
        if path.name == interrupted_file:
            raise KeyboardInterrupt
        original_replace_file(path, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(identity_module, "replace_file", replace_or_interrupt)
        renew_identity(tmp_path / "dora")
    current_identity = load_identity(tmp_path / "dora")
    assert (current_identity == old_identity) == (interrupted_file == KEY_FILE)
    assert Certificate.from_file(tmp_path / "dora" / "dora.crt") == current_identity.certificate


def test_private_keys_and_pem_bundles_are_refused_as_certificates(tmp_path):
    first, second = (
        make_identity(tmp_path, "one").certificate,
        make_identity(tmp_path, "two").certificate,
    )
    with pytest.raises(InputError, match="private key"):
        Certificate.from_file(tmp_path / "one" / KEY_FILE)
    with pytest.raises(InputError, match="not a duobayes certificate"):
        Certificate.from_pem(first.pem + second.pem)
    assert Certificate.from_pem(first.pem.replace(b"\n", b"\r\n")) == first


@pytest.mark.hypothesis
def test_corrupted_certificate_is_refused_or_keeps_name_and_expiry(tmp_path):
    valid_certificate = make_identity(tmp_path, "dora").certificate
    der = ssl.PEM_cert_to_DER_cert(valid_certificate.pem.decode())

    @scale_examples(500)
    @given(byte_edits)
    def check_corruption(changes):
        length_preserving_edits = [
            (offset, len(replacement), replacement) for offset, _, replacement in changes
        ]
        body = base64.encodebytes(corrupt_bytes(der, length_preserving_edits))
        with contextlib.suppress(InputError):
            pem = b"-----BEGIN CERTIFICATE-----\n%s-----END CERTIFICATE-----\n" % body
            parsed_certificate = Certificate.from_pem(pem)
            assert (parsed_certificate.name, parsed_certificate.not_after) == (
                valid_certificate.name,
                valid_certificate.not_after,
            )

    check_corruption()
