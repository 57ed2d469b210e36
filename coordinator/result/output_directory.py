"""Validation of the output directory. It runs before anything else, so its imports are light."""

import contextlib
import tempfile
from pathlib import Path

from duobayes.core.errors import InputError

RESULT_FILE = "result.json"
MODEL_FILES = ("network.bif", "network.xmlbif", "network.net")
# result.json is written last, so its presence implies that the other files are complete.
OUTPUT_FILES = (
    *(*MODEL_FILES, "network.dot", "arcs.csv", "evidence.csv"),
    *("averaged.svg", "network.svg", "report.html", RESULT_FILE),
)


def check_output_directory(directory: str | Path, force: bool = False) -> None:
    """Raise unless `directory` is writable and, without `force`, has no result. Creates nothing."""
    directory = Path(directory)
    try:
        existing_ancestor = next(p for p in (directory, *directory.parents) if path_exists(p))
        tempfile.TemporaryFile(dir=existing_ancestor).close()
        existing_paths = [
            directory / name for name in OUTPUT_FILES if path_exists(directory / name)
        ]
        subdirectories = [path for path in existing_paths if path.is_dir()]
    except OSError as error:
        raise InputError(
            f"cannot write to {directory}: {error.strerror}; choose another directory"
        ) from None
    if subdirectories:
        raise InputError(
            f"{subdirectories[0]} is a directory; move it, or choose another directory"
        )
    if existing_paths and not force:
        raise InputError(
            f"{directory} already holds {existing_paths[-1].name}; choose another directory, "
            "or replace the earlier result with --force"
        )


def path_exists(path: Path) -> bool:
    """Whether `path` exists, even as a broken symlink. Any other `lstat` error is raised."""
    with contextlib.suppress(FileNotFoundError):
        path.lstat()
        return True
    return False
