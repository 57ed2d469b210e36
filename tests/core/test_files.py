import errno
import os

import pytest

from duobayes.core.files import replace_file, write_files


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_failed_write_replaces_no_file(tmp_path):
    def iter_chunks_until_disk_full():
        yield b"half"
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(OSError, match="No space") as exc_info:
        write_files({tmp_path / "a": [b"new"], tmp_path / "b": iter_chunks_until_disk_full()})
    assert exc_info.value.filename == tmp_path / "b"
    assert read_directory(tmp_path) == {"a": b"old"}


def test_failed_rename_restores_removed_files_and_loses_none(tmp_path):
    for name in ("removed", "overwritten"):
        (tmp_path / name).write_bytes(b"old")
    (tmp_path / "folder").mkdir()
    files = {tmp_path / name: [b"new"] for name in ("removed", "overwritten", "added", "folder")}
    with pytest.raises(IsADirectoryError):
        write_files(files, paths_to_remove=[tmp_path / "removed"])
    (tmp_path / "folder").rmdir()
    assert read_directory(tmp_path) == {"removed": b"old", "overwritten": b"new"}


@pytest.mark.parametrize(("umask", "expected_shared_mode"), [(0o022, 0o644), (0o077, 0o600)])
def test_file_modes_default_to_private_and_shared_files_follow_umask(
    tmp_path, umask, expected_shared_mode
):
    original_umask = os.umask(umask)
    try:
        write_files({tmp_path / "private": []})
        write_files({tmp_path / "shared": []}, mode=0o666)
        replace_file(tmp_path / "key", b"")
        replace_file(tmp_path / "certificate", b"", mode=0o644)
    finally:
        os.umask(original_umask)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert modes == {
        "private": 0o600,
        "shared": expected_shared_mode,
        "key": 0o600,
        "certificate": 0o644,
    }
