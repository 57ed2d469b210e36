"""File I/O for stored state: owner-only permissions, atomic writes, locks and format versions."""

import contextlib
import fcntl
import functools
import json
import os
import shutil
import tempfile
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from duobayes.core.errors import InputError, UnavailableError

STAGING_DIRECTORY_GLOB = ".duobayes-*"


@contextlib.contextmanager
def translate_os_errors(path: Path) -> Iterator[None]:
    """Convert an OSError in the block into an UnavailableError that names `path`."""
    try:
        yield
    except OSError as error:
        raise UnavailableError(
            f"cannot use {path}: {error.strerror}; check its permissions and the free disk space"
        ) from None


def open_owner_only(path: str, flags: int) -> int:
    """An `opener` for `open` that creates files with mode 0o600."""
    return os.open(path, flags, 0o600)


@contextlib.contextmanager
def _open_directory(directory: Path) -> Iterator[int]:
    with translate_os_errors(directory):
        descriptor = os.open(directory, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on `directory` against other threads and processes. Not re-entrant.

    Staging directories left by a killed writer are deleted, since they can contain a key or erased
    labels.
    """
    with _open_directory(directory) as descriptor:
        with translate_os_errors(directory):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            for staging_directory in Path(directory).glob(STAGING_DIRECTORY_GLOB):
                shutil.rmtree(staging_directory)
        yield


def sync_directory(directory: Path) -> None:
    with _open_directory(directory) as descriptor, translate_os_errors(directory):
        os.fsync(descriptor)


def write_files(
    contents: Mapping[Path, Iterable[bytes]],
    mode: int = 0o600,
    paths_to_remove: Iterable[Path] = (),
) -> None:
    """Write all `contents` to staging files, sync them, then rename each atomically, in order.

    `paths_to_remove` are removed before the renames and restored after a failure; an overwritten
    file is not restored. The umask applies to `mode`. An OSError has the failing path as its
    `filename`.
    """
    with contextlib.ExitStack() as staging_directories, contextlib.ExitStack() as rollback:

        def make_staging_path(path: Path) -> Path:
            directory = tempfile.TemporaryDirectory(
                prefix=STAGING_DIRECTORY_GLOB.removesuffix("*"), dir=path.parent
            )
            return Path(staging_directories.enter_context(directory), path.name)

        staging_paths = {}
        try:
            for path, chunks in contents.items():
                staging_paths[path] = make_staging_path(path)
                with open(
                    staging_paths[path], "wb", opener=functools.partial(os.open, mode=mode)
                ) as file:
                    file.writelines(chunks)
                    file.flush()
                    os.fsync(file.fileno())
            for path in paths_to_remove:
                rollback.callback(path.replace(make_staging_path(path)).replace, path)
            for path, staging_path in staging_paths.items():
                if not os.path.lexists(path):
                    rollback.callback(path.unlink, missing_ok=True)
                staging_path.replace(path)
        except OSError as error:
            error.filename = path
            raise
        rollback.pop_all()


def replace_file(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Replace `path` atomically: after a crash it has either its old content or `content`."""
    with translate_os_errors(path):
        write_files({path: [content]}, mode)
        path.chmod(mode)
    sync_directory(path.parent)


def make_damaged_file_error(path: Path) -> InputError:
    return InputError(f"{path} is missing or damaged; restore it from a backup")


def check_format_version(path: Path, version: object, max_version: int) -> None:
    if type(version) is not int or version < 1:
        raise make_damaged_file_error(path)
    if version > max_version:
        raise InputError(
            f"{path} has format {version}, and this duobayes reads only up to format "
            f"{max_version}; upgrade duobayes"
        )


def read_file(path: Path) -> bytes:
    with translate_os_errors(path):
        try:
            return path.read_bytes()
        except FileNotFoundError:
            raise make_damaged_file_error(path) from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def read_json(path: Path, version: int) -> dict[str, Any]:
    try:
        content = json.loads(read_file(path))
    except (ValueError, RecursionError):
        raise make_damaged_file_error(path) from None
    if not isinstance(content, dict):
        raise make_damaged_file_error(path)
    check_format_version(path, content.get("format"), version)
    return content


def write_json(path: Path, version: int, content: Mapping[str, Any]) -> None:
    replace_file(path, json.dumps({"format": version, **content}, indent=2).encode() + b"\n")
