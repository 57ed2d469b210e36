"""Interrupting a wait that has no timeout of its own."""

import threading
from collections.abc import Callable


class Deadline(threading.Timer):
    """Calls `on_timeout` after `timeout_seconds`, from `start` or from entering a `with` block.

    Leaving the block cancels the timer.
    """

    def __init__(self, timeout_seconds: float, on_timeout: Callable[[], object]) -> None:
        super().__init__(timeout_seconds, on_timeout)
        self.daemon = True

    def __enter__(self) -> None:
        self.start()

    def __exit__(self, *_: object) -> None:
        self.cancel()
