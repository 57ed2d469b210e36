"""An append-only, hash-chained log of JSON lines: each entry has the hash of the previous one.

A kill or a full disk can leave a torn line. Nothing is ever removed: the next append terminates
that line with a marker, and first records a `torn_line` entry with its length and SHA-256.

Entries contain exact values that a brute-force search could recover from a hash. Each has a fresh
salt, so that its hash can be disclosed to other sites.
"""

import base64
import contextlib
import fcntl
import hashlib
import json
import mmap
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from duobayes.core.errors import DuobayesError, InputError
from duobayes.core.files import (
    check_format_version,
    open_owner_only,
    sync_directory,
    translate_os_errors,
)

AUDIT_FILE = "audit.jsonl"
_FORMAT_VERSION = 1
_GENESIS_HASH = "0" * 64
_TORN_MARKER = b" #torn\n"
_HASH_SUFFIX = b',"hash":"%s"}\n'
_HASH_SUFFIX_BYTES = len(_HASH_SUFFIX % _GENESIS_HASH.encode())


@dataclass(frozen=True)
class AuditEntry:
    time: str
    event: str
    run: str | None
    details: Mapping[str, Any]
    previous: str
    hash: str

    def __str__(self) -> str:
        """One line, escaped so that no text can forge an entry or inject terminal controls."""
        run = [] if self.run is None else [f"run={format_token(self.run)}"]
        details = [f"{format_token(key)}={value!r}" for key, value in self.details.items()]
        return " ".join([format_token(self.time), format_token(self.event), *run, *details])


@dataclass(frozen=True)
class VerificationResult:
    entry_count: int
    head_hash: str
    has_torn_tail: bool = False

    def __str__(self) -> str:
        torn_note = " A write after it was cut short." if self.has_torn_tail else ""
        return (
            f"The chain of {self.entry_count} entries is intact. The last hash is "
            f"{self.head_hash}.{torn_note}"
        )


class AuditLog:
    def __init__(self, directory: Path, file_name: str = AUDIT_FILE) -> None:
        self.path = Path(directory) / file_name

    def record_event(self, event: str, run: str | None = None, **details: object) -> str:
        """Append an entry for `event`, and return its hash. The entry is durable on return."""
        with self._open_for_append() as file:
            return self._append_entry(file, event, run, details)

    def record_if_new(self, event: str, digest: str, **details: object) -> None:
        """Append an entry, unless the last entry for `event` has the same `digest`."""
        self._record_unless_duplicate(event, "digest", {"digest": digest, **details})

    @contextlib.contextmanager
    def record_intent(
        self, event: str, is_applied: Callable[[], bool], /, **details: Any
    ) -> Iterator[str]:
        """Record an `intent` entry for the change `event` before the block, and yield its hash.

        If the block raises, record `change_failed`, unless `is_applied()` says that the change had
        already taken effect.
        """
        intent_hash = self.record_event("intent", change=event, **details)
        try:
            yield intent_hash
        except BaseException:
            with contextlib.suppress(DuobayesError):
                if not is_applied():
                    self.record_event("change_failed", change=event, intent=intent_hash)
            raise

    def record_completion(self, event: str, intent_hash: str, **details: object) -> None:
        """Record `event` as completing the intent `intent_hash`. A repeated call adds nothing."""
        self._record_unless_duplicate(event, "intent", {**details, "intent": intent_hash})

    @contextlib.contextmanager
    def record_change(
        self, event: str, is_applied: Callable[[], bool], /, **details: Any
    ) -> Iterator[None]:
        """Record the intent of `event` before the block, and its completion after the block."""
        with self.record_intent(event, is_applied, **details) as intent_hash:
            yield
        self.record_completion(event, intent_hash, **details)

    def record_receipt(self, site: str, receipt: bytes) -> None:
        """Keep the sealed `receipt` of the holder `site`, to return it at the next run."""
        self.record_event("receipt", site=site, receipt=base64.b64encode(receipt).decode())

    def find_receipt(self, site: str) -> bytes:
        with self._open_for_append() as file:
            line = _find_last_event_line(
                file, "receipt", b'"details":{"site":"%s",' % site.encode()
            )
        entry = self._parse_line(line)
        return base64.b64decode(entry.details["receipt"]) if entry else b""

    def read_first_line(self) -> bytes:
        return next(self._iter_lines(), b"")

    def read_entries(self) -> list[AuditEntry]:
        """Return every parsable entry, oldest first. Only `verify_chain` checks their integrity."""
        return [entry for line in self._iter_lines() if (entry := self._parse_line(line))]

    def verify_chain(self) -> VerificationResult:
        entry_count, head_hash, torn_bytes = 0, _GENESIS_HASH, b""
        for line_number, line in enumerate(self._iter_lines(), start=1):
            if _is_torn(line):
                torn_bytes += line
                continue
            entry = self._parse_line(line)
            if entry is None or entry.hash != _hash_line(line):
                raise self._create_verification_error(line_number, "it was changed")
            if entry.previous != head_hash:
                raise self._create_verification_error(
                    line_number, "entries before it were removed, added or changed"
                )
            recorded_details = entry.details if entry.event == "torn_line" else None
            if recorded_details != (_describe_torn_bytes(torn_bytes) if torn_bytes else None):
                raise self._create_verification_error(
                    line_number, "the unfinished line before it is not as recorded"
                )
            entry_count, head_hash, torn_bytes = entry_count + 1, entry.hash, b""
        return VerificationResult(entry_count, head_hash, bool(torn_bytes))

    def _record_unless_duplicate(self, event: str, key: str, details: Mapping[str, object]) -> None:
        with self._open_for_append() as file:
            last_entry = self._parse_line(_find_last_event_line(file, event))
            if not last_entry or last_entry.details.get(key) != details[key]:
                self._append_entry(file, event, None, details)

    @contextlib.contextmanager
    def _open_for_append(self) -> Iterator[BinaryIO]:
        with translate_os_errors(self.path), open(self.path, "a+b", opener=open_owner_only) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file

    def _append_entry(
        self, file: BinaryIO, event: str, run: str | None, details: Mapping[str, object]
    ) -> str:
        last_line, torn_bytes = _read_tail(file)
        self._check_format(last_line)
        head_hash, recovery_bytes = _hash_line(last_line) if last_line else _GENESIS_HASH, b""
        if torn_bytes:
            marker = b"" if torn_bytes.endswith(_TORN_MARKER) else _TORN_MARKER
            torn_line_entry = _encode_entry(
                "torn_line", None, _describe_torn_bytes(torn_bytes + marker), head_hash
            )
            head_hash, recovery_bytes = _hash_line(torn_line_entry), marker + torn_line_entry
        line = _encode_entry(event, run, details, head_hash)
        file.write(recovery_bytes + line)
        file.flush()
        os.fsync(file.fileno())
        if not last_line:
            sync_directory(self.path.parent)
        return _hash_line(line)

    def _iter_lines(self) -> Iterator[bytes]:
        with translate_os_errors(self.path):
            if not self.path.exists():
                return
            with self.path.open("rb") as file:
                # Lock only to read the size between appends, so that reading blocks no run.
                fcntl.flock(file, fcntl.LOCK_SH)
                size = os.fstat(file.fileno()).st_size
                fcntl.flock(file, fcntl.LOCK_UN)
                while line := file.readline(size - file.tell()):
                    yield line

    def _parse_line(self, line: bytes) -> AuditEntry | None:
        if _is_torn(line):
            return None
        self._check_format(line)
        try:
            return msgspec.convert(json.loads(line), AuditEntry)
        except (ValueError, RecursionError, msgspec.ValidationError):
            return None

    def _check_format(self, line: bytes) -> None:
        if format_match := re.match(rb'\{"format":([1-9]\d{0,8}),', line):
            check_format_version(self.path, int(format_match[1]), _FORMAT_VERSION)

    def _create_verification_error(self, line_number: int, cause: str) -> InputError:
        return InputError(
            f"{self.path} fails verification at line {line_number}: {cause}; compare it with a "
            "backup"
        )


def _encode_entry(
    event: str, run: str | None, details: Mapping[str, object], previous_hash: str
) -> bytes:
    fields = {
        "format": _FORMAT_VERSION,
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "event": event,
        "run": run,
        "details": details,
        "salt": secrets.token_hex(16),
        "previous": previous_hash,
    }
    body = json.dumps(fields, separators=(",", ":"), default=str).encode().removesuffix(b"}")
    return body + _HASH_SUFFIX % hashlib.sha256(body).hexdigest().encode()


def _hash_line(line: bytes) -> str:
    return hashlib.sha256(line[:-_HASH_SUFFIX_BYTES]).hexdigest()


def _is_torn(line: bytes) -> bool:
    return line.endswith(_TORN_MARKER) or not line.endswith(b"\n")


def _describe_torn_bytes(torn_bytes: bytes) -> dict[str, object]:
    return {"bytes": len(torn_bytes), "sha256": hashlib.sha256(torn_bytes).hexdigest()}


def _read_tail(file: BinaryIO) -> tuple[bytes, bytes]:
    """Return the last complete line of `file`, and the torn bytes that follow it."""
    size, window_bytes = file.seek(0, os.SEEK_END), 4096
    while True:
        start = file.seek(max(0, size - window_bytes))
        lines = file.readlines()[1 if start else 0 :]
        for index in reversed(range(len(lines))):
            if not _is_torn(lines[index]):
                return lines[index], b"".join(lines[index + 1 :])
        if not start:
            return b"", b"".join(lines)
        window_bytes *= 4


def _find_last_event_line(file: BinaryIO, event: str, suffix: bytes = b"") -> bytes:
    """Return the last line for `event` that has no run ID. It can be far back in a long log."""
    if not file.seek(0, os.SEEK_END):
        return b""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if (offset := content.rfind(b'","event":"%s","run":null,' % event.encode() + suffix)) < 0:
            return b""
        content.seek(content.rfind(b"\n", 0, offset) + 1)
        return content.readline()


def format_token(value: object) -> str:
    """Return `value` unquoted if it is a single plain token, and otherwise its `repr`."""
    is_plain = isinstance(value, str) and re.fullmatch(r"[A-Za-z0-9_.:+-]+", value)
    return str(value) if is_plain else repr(value)
