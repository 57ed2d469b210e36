"""Reading Parquet files. Typed cells are converted to their canonical CSV text."""

import contextlib
import datetime
import functools
import json
import re
import zoneinfo
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import duckdb
import msgspec
import numpy as np

from duobayes.core.data.files import engine
from duobayes.core.data.files import table_shape as shape
from duobayes.core.data.files.typed_cells import format_cell
from duobayes.core.data.text_table import TextColumn
from duobayes.core.errors import InputError

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_INTERVAL = re.compile(r"\{'left': (.*), 'right': (.*)\}")
_PERIODS: dict[str, Callable[[int], object]] = {
    "period[D]": lambda count: np.datetime64(count, "D"),
    "period[M]": lambda count: np.datetime64(count, "M"),
    "period[Q-DEC]": lambda count: f"{1970 + count // 4}Q{count % 4 + 1}",
    **dict.fromkeys(["period[Y-DEC]", "period[A-DEC]"], lambda count: 1970 + count),
}


class _PandasRange(msgspec.Struct):
    name: Any
    start: int
    stop: int
    step: int

    def __len__(self) -> int:
        return len(range(self.start, self.stop, self.step)) if self.step else 0


class _PandasColumn(msgspec.Struct):
    field_name: Any = None
    numpy_type: str | None = None
    metadata: dict[str, Any] | None = None


class _PandasMetadata(msgspec.Struct):
    """The metadata that pandas stores in a file, to restore types that Parquet lacks."""

    index_columns: list[str | _PandasRange] = []
    columns: list[_PandasColumn] = []


def read_parquet_grid(path: Path) -> shape.Grid:
    with _open_parquet(path) as (database, file):
        schema = database.execute(f"SELECT name, num_children FROM parquet_schema({file})")
        names = _list_top_level_names(schema.fetchall())
        (row_count,) = database.execute(
            f"SELECT num_rows FROM parquet_file_metadata({file})"
        ).fetchall()[0]
        shape.check_size(str(path), column_count=len(names), row_count=row_count)
        types = [sql_type.id for sql_type in database.sql(f"FROM read_parquet({file})").types]
        metadata_rows = database.execute(
            f"SELECT value FROM parquet_kv_metadata({file}) WHERE key = 'pandas'"
        )
        pandas_metadata = _parse_pandas_metadata(metadata_rows.fetchall())
    column_metadata = {column.field_name: column for column in pandas_metadata.columns}
    header, expressions, converters = [], [], []
    for column_index, (name, sql_type) in enumerate(zip(names, types, strict=True), start=1):
        if not _UNNAMED_INDEX.fullmatch(name):
            header.append(name)
            expressions.append(_build_text_expression(f"#{column_index}", sql_type))
            converters.append(_get_converter(column_metadata.get(name, _PandasColumn()), sql_type))
    # An index of evenly spaced numbers, such as IDs, is not stored as a column.
    for index in (
        index_column
        for index_column in pandas_metadata.index_columns
        if isinstance(index_column, _PandasRange)
    ):
        if index.name not in (None, *names) and len(index) == row_count:
            header.insert(0, str(index.name))
            expressions.insert(
                0, f"({index.start} + {index.step} * (row_number() OVER () - 1))::VARCHAR"
            )
            converters.insert(0, None)

    def load_columns(column_indices: Sequence[int]) -> list[TextColumn]:
        with _open_parquet(path) as (database, file):
            database.execute("SET TimeZone = 'UTC'")
            selected_expressions = [
                f"coalesce({expressions[column_index]}, '')" for column_index in column_indices
            ]
            columns = engine.load_columns(
                database, lambda: f"read_parquet({file})", selected_expressions
            )
            return [
                _convert_column(c, converters[column_index])
                for c, column_index in zip(columns, column_indices, strict=True)
            ]

    return shape.Grid(str(path), header, load_columns)


@contextlib.contextmanager
def _open_parquet(path: Path) -> Iterator[tuple[engine.Connection, str]]:
    try:
        with path.open("rb") as file, engine.open_database(path) as database:
            yield database, engine.format_file_literal(file)
    except (duckdb.Error, ValueError, OverflowError) as error:
        reason = re.sub(r"/dev/fd/\d+", lambda _: path.name, str(error).splitlines()[0])
        raise InputError(f"cannot read {path} as Parquet ({reason}); export it again") from None


def _parse_pandas_metadata(metadata_rows: list[tuple[Any, ...]]) -> _PandasMetadata:
    try:
        return msgspec.convert(json.loads(metadata_rows[0][0]), _PandasMetadata)
    except (IndexError, ValueError, msgspec.ValidationError):
        return _PandasMetadata()


def _list_top_level_names(schema: list[tuple[Any, ...]]) -> list[str]:
    """A Parquet schema lists its root, then each field followed by the fields inside it."""
    names, pending_descendants = [], 0
    for name, child_count in schema[1:]:
        if pending_descendants:
            pending_descendants -= 1
        else:
            names.append(name)
        pending_descendants += child_count or 0
    return names


def _build_text_expression(cell: str, sql_type: str) -> str:
    text = f"{cell}::VARCHAR"
    if sql_type in ("float", "double"):
        return rf"CASE WHEN NOT isnan({cell}) THEN regexp_replace({text}, '\.0$', '') END"
    if sql_type.startswith("time"):
        return rf"regexp_replace({text}, '( 00:00:00)?(\+00)?$', '')"
    if sql_type == "blob":
        return f"coalesce(try(decode({cell})), {text})"
    return text


def _get_converter(column: _PandasColumn, sql_type: str) -> Callable[[str], object] | None:
    """Return a function from stored text to the pandas value, for types that Parquet lacks."""
    dtype = column.numpy_type or ""
    if sql_type == "timestamp with time zone" and (zone := _parse_time_zone(column)):
        return lambda text: (
            datetime.datetime.fromisoformat(text).replace(tzinfo=datetime.UTC).astimezone(zone)
        )
    if sql_type == "bigint" and dtype.startswith("timedelta64"):
        return lambda text: np.array(int(text), dtype).astype("timedelta64[us]").item()
    if sql_type == "bigint" and dtype in _PERIODS:
        return lambda text: _PERIODS[dtype](int(text))
    if dtype == "float16":
        return np.float16
    if sql_type == "struct" and dtype.startswith("interval"):
        left_bracket = "[" if dtype.endswith(("left]", "both]")) else "("
        right_bracket = "]" if dtype.endswith(("right]", "both]")) else ")"
        return functools.partial(_INTERVAL.sub, rf"{left_bracket}\1, \2{right_bracket}")
    return None


def _parse_time_zone(column: _PandasColumn) -> datetime.tzinfo | None:
    name = str((column.metadata or {}).get("timezone"))
    try:
        is_offset = name.startswith(("+", "-"))
        return (
            datetime.datetime.strptime(name, "%z").tzinfo if is_offset else zoneinfo.ZoneInfo(name)
        )
    except (ValueError, zoneinfo.ZoneInfoNotFoundError):
        return None


def _convert_column(column: TextColumn, converter: Callable[[str], object] | None) -> TextColumn:
    if converter is None:
        return column
    return column.replace_texts(
        text and format_cell(converter(text)) for text in column.texts.tolist()
    )
