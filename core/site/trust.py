"""The trust list: the certificates that a holder or driver accepts, and the role of each."""

from dataclasses import dataclass
from pathlib import Path

from duobayes.core.errors import InputError
from duobayes.core.files import (
    lock_directory,
    make_damaged_file_error,
    read_json,
    translate_os_errors,
    write_json,
)
from duobayes.core.site.address import check_address
from duobayes.core.site.audit import AuditLog
from duobayes.core.site.identity import Certificate, load_identity
from duobayes.core.site.site_directory import read_site_kind
from duobayes.core.text import format_names

TRUST_FILE = "trust.json"
TRUST_ROLES = {"holder": ("peer", "driver"), "driver": ("party",)}
_FORMAT_VERSION = 1
_MAX_ENTRIES_PER_ROLE = {"peer": 1, "party": 2}


@dataclass(frozen=True)
class TrustEntry:
    certificate: Certificate
    role: str
    address: str | None = None

    @property
    def name(self) -> str:
        return self.certificate.name

    def __str__(self) -> str:
        return f"{self.role} {self.certificate}" + (f", at {self.address}" if self.address else "")


class TrustList:
    """Every call reads the disk, so a change takes effect in a running daemon at once."""

    def __init__(self, directory: Path) -> None:
        self._directory = Path(directory)
        self._site_kind = read_site_kind(directory)
        self._path = self._directory / TRUST_FILE

    def list_entries(self, role: str | None = None) -> list[TrustEntry]:
        """Return the entries for `role`, or all, in insertion order and including expired ones."""
        with translate_os_errors(self._path):
            if not self._path.exists():
                return []
        stored = read_json(self._path, _FORMAT_VERSION).get("trusted")
        if not isinstance(stored, list):
            raise make_damaged_file_error(self._path)
        return [entry for entry in map(self._parse_entry, stored) if role in (None, entry.role)]

    def find_entry(self, pem: bytes, role: str) -> TrustEntry | None:
        """Return the entry for exactly the certificate `pem` in `role`, unless it has expired."""
        try:
            certificate = Certificate.from_pem(pem)
        except InputError:
            return None
        matches = (entry for entry in self.list_entries(role) if entry.certificate == certificate)
        return None if certificate.expired else next(matches, None)

    def add_entry(
        self, certificate: Certificate, role: str, address: str | None = None
    ) -> TrustEntry:
        """Trust `certificate` as `role`. An entry of the same name is replaced.

        If `address` is None and the role is unchanged, the replaced entry's address is retained.
        """
        self._check_certificate(certificate)
        with lock_directory(self._directory):
            entries = {entry.certificate.tls_name: entry for entry in self.list_entries()}
            if old_entry := entries.get(certificate.tls_name):
                is_renewal = old_entry.name == certificate.name and old_entry.role == role
                if old_entry.certificate != certificate and not is_renewal:
                    raise InputError(
                        f"the name {old_entry.name} belongs to a trusted {old_entry.role}; "
                        "untrust it first, or have the newcomer choose another name"
                    )
                if address is None and old_entry.role == role:
                    address = old_entry.address
            new_entry = entries[certificate.tls_name] = TrustEntry(certificate, role, address)
            self._check_entry(new_entry)
            other_names = [
                e.name for e in entries.values() if e.role == role and e is not new_entry
            ]
            if role in _MAX_ENTRIES_PER_ROLE and len(other_names) >= _MAX_ENTRIES_PER_ROLE[role]:
                raise InputError(
                    f"this {self._site_kind} already trusts {format_names(other_names)} as "
                    f"{role}, and can have no more; untrust one first"
                )
            if new_entry != old_entry:
                self._write_entries("trust", new_entry, list(entries.values()))
        return new_entry

    def remove_entry(self, name: str) -> TrustEntry:
        with lock_directory(self._directory):
            entries = self.list_entries()
            for entry in entries:
                if entry.name.lower() == name.lower():
                    self._write_entries("untrust", entry, [e for e in entries if e is not entry])
                    return entry
        names = [entry.name for entry in entries]
        raise InputError(f"nobody named {name!r} is trusted; the names are {format_names(names)}")

    def _check_certificate(self, certificate: Certificate) -> None:
        site_certificate = load_identity(self._directory).certificate
        if certificate == site_certificate:
            raise InputError("this is the site's own certificate; give the other side's")
        if certificate.tls_name == site_certificate.tls_name:
            raise InputError(
                f"the certificate is for {certificate.name}, this site's own name; "
                "each of the three needs a name of its own"
            )
        if validity_error := certificate.describe_validity_error():
            raise InputError(validity_error)

    def _check_entry(self, entry: TrustEntry) -> None:
        if entry.role not in (roles := TRUST_ROLES[self._site_kind]):
            raise InputError(
                f"a {self._site_kind} cannot trust anyone as {entry.role!r}; "
                f"use --as {' or --as '.join(roles)}"
            )
        if entry.address is None:
            if entry.role == "party":
                raise InputError(f"a driver must connect to {entry.name}; add --address HOST:PORT")
        elif entry.role == "driver":
            raise InputError("a holder never connects to a driver; leave out --address")
        else:
            check_address(entry.address)

    def _parse_entry(self, stored: object) -> TrustEntry:
        match stored:
            case {"certificate": str(pem), "role": str(role), "address": str() | None as address}:
                try:
                    entry = TrustEntry(Certificate.from_pem(pem.encode()), role, address)
                    self._check_entry(entry)
                except (InputError, UnicodeError):
                    raise make_damaged_file_error(self._path) from None
                return entry
        raise make_damaged_file_error(self._path)

    def _write_entries(self, event: str, entry: TrustEntry, entries: list[TrustEntry]) -> None:
        stored = [
            {"role": e.role, "address": e.address, "certificate": e.certificate.pem.decode()}
            for e in entries
        ]
        with AuditLog(self._directory).record_change(
            event,
            lambda: self.list_entries() == entries,
            name=entry.name,
            role=entry.role,
            address=entry.address,
            fingerprint=entry.certificate.fingerprint,
        ):
            write_json(self._path, _FORMAT_VERSION, {"trusted": stored})
