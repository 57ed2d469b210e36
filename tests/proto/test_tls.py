import grpc

from duobayes.core.site.identity import renew_identity
from duobayes.core.site.site_directory import init_driver
from duobayes.proto import tls


def test_certificates_are_replaced_only_when_they_change(tmp_path, monkeypatch):
    """Reloading certificates at every handshake crashed daemons under concurrent handshakes."""
    monkeypatch.setattr(grpc, "dynamic_ssl_server_credentials", lambda _, fetch, **__: fetch)
    fetch = tls.create_server_credentials(init_driver(tmp_path / "site", "site").directory)
    assert fetch() is None
    renew_identity(tmp_path / "site")
    assert fetch() is not None
    assert fetch() is None
