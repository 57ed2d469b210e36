"""The site directory that `init` creates, for a holder or a driver."""

import contextlib
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from duobayes.core.errors import InputError
from duobayes.core.files import (
    STAGING_DIRECTORY_GLOB,
    lock_directory,
    make_damaged_file_error,
    read_json,
    sync_directory,
    translate_os_errors,
    write_json,
)
from duobayes.core.site.audit import AUDIT_FILE, AuditLog
from duobayes.core.site.identity import (
    KEY_FILE,
    Certificate,
    check_site_name,
    create_identity,
    get_certificate_path,
)

SiteKind = Literal["holder", "driver"]

SITE_METADATA_FILE = "folder.json"
_FORMAT_VERSION = 1
# `init` writes this file first and renames it last. If it exists, only `init`'s files are deleted.
_PENDING_METADATA_FILE = "folder.json.unfinished"
_INIT_FILES = (KEY_FILE, AUDIT_FILE, "config.toml", "store.sqlite", "store.sqlite-journal")


@dataclass(frozen=True)
class SiteDirectory:
    directory: Path
    kind: SiteKind
    certificate: Certificate

    @property
    def certificate_path(self) -> Path:
        return get_certificate_path(self.directory, self.certificate.name)

    def __str__(self) -> str:
        return (
            f"Set up the {self.kind} {self.certificate.name} in {self.directory}.\n"
            f"Hand {self.certificate_path} to the others, and let them compare its fingerprint:\n"
            f"  {self.certificate.fingerprint}"
        )


def read_site_kind(directory: Path) -> SiteKind:
    return _read_site_metadata(directory)[0]


def read_site_name(directory: Path) -> str:
    return _read_site_metadata(directory)[1]


def require_site_kind(directory: Path, expected_kind: SiteKind) -> None:
    if (kind := read_site_kind(directory)) != expected_kind:
        raise InputError(f"{directory} is a {kind}'s directory; this needs a {expected_kind}'s")


def init_driver(directory: Path, name: str) -> SiteDirectory:
    with create_site_directory(directory, name, "driver") as site:
        return site


def check_new_site_directory(directory: Path, name: str) -> None:
    """Raise unless `directory` is absent, empty, or left by an interrupted `init` of `name`."""
    check_site_name(name)
    directory, init_paths = Path(directory), set[Path]()
    with translate_os_errors(directory):
        if (directory / _PENDING_METADATA_FILE).exists():
            init_paths = {directory / file for file in (_PENDING_METADATA_FILE, *_INIT_FILES)}
            init_paths |= {
                get_certificate_path(directory, name),
                *directory.glob(STAGING_DIRECTORY_GLOB),
            }
        if directory.exists() and (not directory.is_dir() or set(directory.iterdir()) - init_paths):
            raise InputError(f"{directory} exists and is not an empty directory; choose another")


@contextlib.contextmanager
def create_site_directory(directory: Path, name: str, kind: SiteKind) -> Iterator[SiteDirectory]:
    """Create `directory` with an identity, for the block to populate. A failure rolls it back."""
    # Built in place, since an empty directory may be a mount point, which no rename can replace.
    directory = Path(directory)
    check_new_site_directory(directory, name)
    with translate_os_errors(directory):
        new_directories = [path for path in (directory, *directory.parents) if not path.exists()]
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.chmod(0o700)
    with lock_directory(directory):
        # Check again under the lock: a concurrent `init` may have finished first.
        check_new_site_directory(directory, name)
        try:
            with translate_os_errors(directory):
                (directory / _PENDING_METADATA_FILE).touch(0o600)
                _empty_directory(directory)
            write_json(
                directory / _PENDING_METADATA_FILE, _FORMAT_VERSION, {"kind": kind, "name": name}
            )
            site = SiteDirectory(directory, kind, create_identity(directory, name).certificate)
            fingerprint = site.certificate.fingerprint
            AuditLog(directory).record_event("init", kind=kind, name=name, fingerprint=fingerprint)
            yield site
            with translate_os_errors(directory):
                (directory / _PENDING_METADATA_FILE).rename(directory / SITE_METADATA_FILE)
        except BaseException:
            with contextlib.suppress(OSError):
                _empty_directory(directory)
                (directory / _PENDING_METADATA_FILE).unlink(missing_ok=True)
                for path in new_directories:
                    path.rmdir()
            raise
        sync_directory(directory)


def _empty_directory(directory: Path) -> None:
    for path in set(directory.iterdir()) - {directory / _PENDING_METADATA_FILE}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _read_site_metadata(directory: Path) -> tuple[SiteKind, str]:
    path = Path(directory) / SITE_METADATA_FILE
    with translate_os_errors(path):
        if not path.is_file():
            raise InputError(
                f"{directory} is not a directory that `duobayes init` has set up; check the path"
            )
    match read_json(path, _FORMAT_VERSION):
        case {"kind": "holder", "name": str(name)}:
            return "holder", name
        case {"kind": "driver", "name": str(name)}:
            return "driver", name
    raise make_damaged_file_error(path)
