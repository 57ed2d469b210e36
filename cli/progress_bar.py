"""A progress bar on standard error, when that is a terminal."""

import contextlib
import sys
from collections.abc import Iterator

from duobayes.core.progress import SEARCH_STAGE, Progress, ProgressCallback, ignore_progress

_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
_NO_BAR_FORMAT = "{desc} {elapsed}"


@contextlib.contextmanager
def show_progress_bar() -> Iterator[ProgressCallback]:
    if not sys.stderr.isatty():
        yield ignore_progress
        return
    from tqdm import tqdm
    from tqdm.contrib.logging import logging_redirect_tqdm

    with tqdm(bar_format=_NO_BAR_FORMAT, leave=False) as bar, logging_redirect_tqdm():
        step_prefix = ""

        def update_bar(progress: Progress) -> None:
            nonlocal step_prefix
            if progress.stage == SEARCH_STAGE:
                limit_text = f" of at most {progress.total}" if progress.total else ""
                step_prefix = f"step {progress.done + 1}{limit_text}: "
                progress = Progress(SEARCH_STAGE)
            elif progress.stage == "reading":
                step_prefix = ""
            bar.bar_format = _BAR_FORMAT if progress.total else _NO_BAR_FORMAT
            bar.n, bar.total = progress.done, progress.total
            bar.set_description_str(step_prefix + progress.stage)

        yield update_bar
