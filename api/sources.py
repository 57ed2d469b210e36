"""Successive batches, as `local` and `simulate` take them."""

import contextlib
import filecmp
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from duobayes.core.data.columns.settings import parse_settings
from duobayes.core.data.files.data_source import DataSource, Source
from duobayes.core.errors import InputError
from duobayes.core.names import require_name

_log = logging.getLogger(__name__)


def name_batches(data: Source | Sequence[Source]) -> dict[str, DataSource]:
    sources: list[Any] = list(data) if isinstance(data, list | tuple) else [data]
    if not sources:
        raise InputError("there is no data; give at least one file or data frame")
    names = ["initial", *(f"batch-{batch_number}" for batch_number in range(2, len(sources) + 1))]
    return dict(zip(names, map(DataSource.from_source, sources), strict=True))


def is_same_source(first: DataSource, second: DataSource) -> bool:
    """Whether `first` and `second` are the same data frame, or files with identical bytes."""
    if first.path and second.path:
        with contextlib.suppress(OSError):  # The later read reports the error.
            return filecmp.cmp(first.path, second.path, shallow=False)
    return first.data is second.data


def check_column_names(
    columns: Iterable[str],
    requested_columns: Iterable[str],
    settings: Mapping[str, Mapping[str, Any]],
) -> None:
    """Raise if `columns` lacks a name in `requested_columns`; warn if it lacks one in `settings`.

    `columns` has the columns of every file, including those that were not read.
    """
    known_columns = {name.casefold(): name for name in columns}
    for name in requested_columns:
        if name.strip().casefold() not in known_columns:
            require_name(name, known_columns.values(), "in the data")
    for name, column_settings in parse_settings(settings).items():
        spellings = (name, *column_settings.former_names)
        if not any(spelling.strip().casefold() in known_columns for spelling in spellings):
            _log.warning("no file has the column %r, so its settings are not used", name)
