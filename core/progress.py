"""Progress reporting for long-running operations."""

from collections.abc import Callable
from typing import NamedTuple

SEARCH_STAGE = "searching"
"""The stage whose units are search steps. Other stages are part of a step, or precede the first."""


class Progress(NamedTuple):
    """`done` of `total` units of `stage` are complete. `total` is 0 if it is unknown."""

    stage: str
    done: int = 0
    total: int = 0


ProgressCallback = Callable[[Progress], None]


def ignore_progress(progress: Progress) -> None:
    """The default `ProgressCallback`, which does nothing."""
