"""A site's key and its self-signed certificate, which other sites pin exactly."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import (
    decode_dss_signature,
    encode_dss_signature,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from duobayes.core.errors import InputError
from duobayes.core.files import (
    lock_directory,
    make_damaged_file_error,
    read_file,
    replace_file,
    translate_os_errors,
)
from duobayes.core.site.audit import AuditLog

# The key and its certificate share one file, so that one rename renews both.
KEY_FILE = "private-key.pem"
CERTIFICATE_LIFETIME = timedelta(days=730)
_CLOCK_SKEW = timedelta(days=1)
_PEM = serialization.Encoding.PEM
_ECDSA = ec.ECDSA(hashes.SHA256())
_SCALAR_BYTES = 32
_PARSE_ERRORS = (
    ValueError,
    TypeError,
    KeyError,
    InvalidSignature,
    UnsupportedAlgorithm,
    x509.DuplicateExtension,
    x509.ExtensionNotFound,
    x509.InvalidVersion,
    x509.UnsupportedGeneralNameType,
)


@dataclass(frozen=True)
class Certificate:
    name: str
    pem: bytes = field(repr=False)
    fingerprint: str
    not_before: datetime
    not_after: datetime

    @classmethod
    def from_pem(cls, pem: bytes) -> Self:
        if b"PRIVATE KEY" in pem:
            raise InputError(
                "this is a private key, which must never leave its directory; "
                "use the NAME.crt file beside it"
            )
        try:
            (certificate,) = x509.load_pem_x509_certificates(pem)
            name = _verify_subject_name(certificate)
        except _PARSE_ERRORS:
            raise InputError(
                "this is not a duobayes certificate; use the NAME.crt file that `init` wrote"
            ) from None
        return cls(
            name,
            certificate.public_bytes(_PEM),
            certificate.fingerprint(hashes.SHA256()).hex(":").upper(),
            certificate.not_valid_before_utc,
            certificate.not_valid_after_utc,
        )

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read the certificate at the user-supplied `path`."""
        try:
            return cls.from_pem(Path(path).read_bytes())
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @property
    def tls_name(self) -> str:
        """The name that TLS checks in place of a host name."""
        return _format_tls_name(self.name)

    @property
    def expired(self) -> bool:
        return self.not_after <= datetime.now(UTC)

    def describe_validity_error(self) -> str | None:
        """Return the cause and remedy if the local time is outside the validity period, or None."""
        now, subject = datetime.now(UTC), f"the certificate of {self.name}"
        if now < self.not_before:
            return (
                f"{subject} is not valid until {self.not_before:%Y-%m-%d %H:%M} UTC; set this "
                f"machine's clock right, or have {self.name} set theirs right and renew it"
            )
        if self.expired:
            return (
                f"{subject} expired on {self.not_after:%Y-%m-%d}; have {self.name} renew it, and "
                "the others trust the new one"
            )
        return None

    def verify_signature(self, message: bytes, signature: bytes) -> bool:
        key = x509.load_pem_x509_certificate(self.pem).public_key()
        assert isinstance(key, ec.EllipticCurvePublicKey)
        scalars = map(int.from_bytes, (signature[:_SCALAR_BYTES], signature[_SCALAR_BYTES:]))
        try:
            key.verify(encode_dss_signature(*scalars), message, _ECDSA)
        except InvalidSignature:
            return False
        return len(signature) == 2 * _SCALAR_BYTES

    def __str__(self) -> str:
        expiry = f"{'expired' if self.expired else 'expires'} {self.not_after:%Y-%m-%d}"
        return f"{self.name}, {expiry}, SHA-256 {self.fingerprint}"


@dataclass(frozen=True)
class Identity:
    certificate: Certificate
    key_pem: bytes = field(repr=False)

    def sign_message(self, message: bytes) -> bytes:
        """Return the ECDSA signature of `message` as fixed-length r || s; DER varies in length."""
        key = serialization.load_pem_private_key(self.key_pem, password=None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        scalars = decode_dss_signature(key.sign(message, _ECDSA))
        return b"".join(scalar.to_bytes(_SCALAR_BYTES) for scalar in scalars)


def check_site_name(name: str) -> None:
    if not _is_valid_name(name):
        raise InputError(
            f"{name!r} cannot be a site's name; use up to 63 letters (A to Z), digits, "
            "'-' and '_', with a letter or digit at each end"
        )


def get_certificate_path(directory: Path, name: str) -> Path:
    return Path(directory) / f"{name}.crt"


def create_identity(
    directory: Path, name: str, lifetime: timedelta = CERTIFICATE_LIFETIME
) -> Identity:
    """Generate and save an identity. The caller must have exclusive access to `directory`."""
    check_site_name(name)
    if (Path(directory) / KEY_FILE).exists():
        raise InputError(f"{directory} already has a key; renew it, or choose another directory")
    return _save_identity(directory, _generate_identity(name, lifetime))


def load_identity(directory: Path) -> Identity:
    identity = _read_identity(directory)
    public_path = get_certificate_path(directory, identity.certificate.name)
    with translate_os_errors(public_path):
        is_current = public_path.exists() and public_path.read_bytes() == identity.certificate.pem
    if not is_current:
        # A renewal was interrupted, or the public copy was moved.
        with lock_directory(directory):
            identity = _publish_certificate(directory, _read_identity(directory))
    return identity


def renew_identity(directory: Path) -> Identity:
    """Replace the key and certificate. The others must then trust the new certificate."""
    with lock_directory(directory):
        old_certificate = _read_identity(directory).certificate
        new_identity = _generate_identity(old_certificate.name, CERTIFICATE_LIFETIME)
        details = {"old": old_certificate.fingerprint, "new": new_identity.certificate.fingerprint}
        with AuditLog(directory).record_change(
            "renew", lambda: _read_identity(directory) == new_identity, **details
        ):
            return _save_identity(directory, new_identity)


def _is_valid_name(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?", name))


def _format_tls_name(name: str) -> str:
    return f"{name.lower().replace('_', '-')}.duobayes.invalid"


def _verify_subject_name(certificate: x509.Certificate) -> str:
    """Return the common name of a self-signed, non-CA `certificate` valid for that name only."""
    certificate.verify_directly_issued_by(certificate)
    (common_name,) = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    name = str(common_name.value)
    key, get_extension = certificate.public_key(), certificate.extensions.get_extension_for_class
    if (
        not _is_valid_name(name)
        or not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1))
        or get_extension(x509.BasicConstraints).value.ca
        or list(get_extension(x509.SubjectAlternativeName).value)
        != [x509.DNSName(_format_tls_name(name))]
    ):
        raise ValueError(name)
    return name


def _generate_identity(name: str, lifetime: timedelta) -> Identity:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    key_usages = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage(key_usages), critical=False)
        .add_extension(
            x509.SubjectAlternativeName([x509.DNSName(_format_tls_name(name))]), critical=False
        )
        .sign(key, hashes.SHA256())
    )
    return Identity(Certificate.from_pem(certificate.public_bytes(_PEM)), _serialise_key(key))


def _serialise_key(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _read_identity(directory: Path) -> Identity:
    path = Path(directory) / KEY_FILE
    content = read_file(path)
    try:
        key = serialization.load_pem_private_key(content, password=None)
        certificate = x509.load_pem_x509_certificate(content)
        if isinstance(key, ec.EllipticCurvePrivateKey) and (
            key.public_key() == certificate.public_key()
        ):
            return Identity(
                Certificate.from_pem(certificate.public_bytes(_PEM)), _serialise_key(key)
            )
    except (*_PARSE_ERRORS, InputError):
        pass
    raise make_damaged_file_error(path)


def _save_identity(directory: Path, identity: Identity) -> Identity:
    replace_file(Path(directory) / KEY_FILE, identity.key_pem + identity.certificate.pem)
    return _publish_certificate(directory, identity)


def _publish_certificate(directory: Path, identity: Identity) -> Identity:
    certificate = identity.certificate
    replace_file(get_certificate_path(directory, certificate.name), certificate.pem, mode=0o644)
    return identity
