"""Mutual attestation of audit logs, which their owners could otherwise rewrite undetected.

A signed hash is the hash of a log's last entry, followed by the owner's signature over that hash,
the run ID and its name. A `witness` entry stores it with the signer's certificate, so that it
remains verifiable after a renewal.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from duobayes.core.errors import InputError, ProtocolError
from duobayes.core.site.audit import AuditEntry, AuditLog, format_token
from duobayes.core.site.identity import Certificate, Identity
from duobayes.core.text import format_count

_HASH_BYTES = 32
# The key also signs TLS handshake messages, which never have this prefix.
_DOMAIN_SEPARATOR = b"duobayes, version 1: this is the hash of the last entry in my audit log"


def sign_log_hash(identity: Identity, run_id: str, last_hash: str) -> bytes:
    head_hash = bytes.fromhex(last_hash)
    return head_hash + identity.sign_message(
        _build_signed_message(identity.certificate, run_id, head_hash)
    )


def build_attestation(signer: Certificate, run_id: str, signed_hash: bytes) -> dict[str, str]:
    """Verify `signed_hash` from `signer`, and return the details of its `witness` entry."""
    head_hash, signature = signed_hash[:_HASH_BYTES], signed_hash[_HASH_BYTES:]
    if not signer.verify_signature(_build_signed_message(signer, run_id, head_hash), signature):
        raise ProtocolError(f"{signer.name} sent a hash of its audit log that it has not signed")
    return {
        "site": signer.name,
        "last_hash": head_hash.hex(),
        "signature": signature.hex(),
        "certificate": signer.pem.decode(),
    }


def cross_check_logs(local_log: AuditLog, other_log: AuditLog) -> Iterator[str]:
    """Verify `local_log` and `other_log` against each other; yield how far each is attested."""
    first, second = _VerifiedLog.from_log(local_log), _VerifiedLog.from_log(other_log)
    if first.name == second.name:
        raise InputError(f"both logs are those of {format_token(first.name)}; give another site's")
    proofs = [first.verify_against(second), second.verify_against(first)]
    for proof, (log, witness) in zip(proofs, [(first, second), (second, first)], strict=True):
        if not proof:
            raise InputError(
                f"{witness.log.path} has no hash that {format_token(log.name)} signed, so it "
                f"proves nothing about {log.log.path}; the two sites must have had a run together"
            )
        yield proof
    other_digests = second.get_release_digests()
    for run, digest in first.get_release_digests().items():
        if other_digests.get(run, digest) != digest:
            raise InputError(f"the two logs disagree on what the run {format_token(run)} released")


@dataclass(frozen=True)
class _VerifiedLog:
    """One site's log, with a verified hash chain."""

    log: AuditLog
    name: object
    entries: Sequence[AuditEntry]

    @staticmethod
    def from_log(log: AuditLog) -> "_VerifiedLog":
        entries = log.read_entries()[: log.verify_chain().entry_count]
        if not entries:
            raise InputError(f"there is no audit log at {log.path}; check the path")
        if entries[0].event != "init":
            raise InputError(f"{log.path} does not begin with `init`, so its start was removed")
        return _VerifiedLog(log, entries[0].details.get("name"), entries)

    def get_release_digests(self) -> dict[str | None, object]:
        return {e.run: e.details.get("digest") for e in self.entries if e.event == "release"}

    def verify_against(self, witness: "_VerifiedLog") -> str | None:
        entry_numbers = {
            (entry.run, entry.hash): n for n, entry in enumerate(self.entries, start=1)
        }
        attested_numbers = []
        for entry in witness.entries:
            if entry.event == "witness" and entry.details.get("site") == self.name:
                signer = witness.verify_attestation(entry)
                if (
                    entry_number := entry_numbers.get((entry.run, entry.details["last_hash"]))
                ) is None:
                    raise InputError(
                        f"{self.log.path} was rewritten or shortened, or is an old copy: it lacks "
                        f"the entry that {signer.name} signed in the run "
                        f"{format_token(entry.run)} at {format_token(entry.time)}, with the "
                        f"certificate {signer.fingerprint}"
                    )
                attested_numbers.append(entry_number)
        if not attested_numbers:
            return None
        return (
            f"The first {max(attested_numbers):,} of {len(self.entries):,} entries in the log of "
            f"{format_token(self.name)} are as it signed them: {format_token(witness.name)} has "
            f"{format_count(len(attested_numbers), 'signed hash', 'signed hashes')}."
        )

    def verify_attestation(self, entry: AuditEntry) -> Certificate:
        try:
            signer = Certificate.from_pem(entry.details["certificate"].encode())
            signed_hash = bytes.fromhex(entry.details["last_hash"] + entry.details["signature"])
            if build_attestation(signer, str(entry.run), signed_hash) == entry.details:
                return signer
        except (LookupError, AttributeError, TypeError, ValueError, InputError, ProtocolError):
            pass
        raise InputError(
            f"{self.log.path} was rewritten: the signature that it records for the run "
            f"{format_token(entry.run)} is false"
        )


def _build_signed_message(signer: Certificate, run_id: str, head_hash: bytes) -> bytes:
    return b"\n".join([_DOMAIN_SEPARATOR, signer.name.encode(), run_id.encode(), head_hash])
