"""Loads dictionary-encoded columns with DuckDB, without extensions or temporary files."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from duobayes.core.data.text_table import TEXT, Index, TextColumn, Texts
from duobayes.core.errors import UnavailableError

Connection = duckdb.DuckDBPyConnection

_SAMPLE_ROWS = 2048
# For up to this many texts, a linear search is faster than hashing the cell.
_MAX_LINEAR_SEARCH_TEXTS = 8
_MAX_DIRECT_FETCH_CELLS = 1 << 14
_CHUNK_ROWS = 1 << 19
# The code of a cell whose text is not a common text. The codes of common texts are all smaller.
_RARE_CODE = 255


@contextlib.contextmanager
def open_database(origin: object) -> Iterator[Connection]:
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "temp_directory": "",
    }
    try:
        with duckdb.connect(config=config) as database:
            database.execute("SET enable_progress_bar = false")
            yield database
    except duckdb.OutOfMemoryException:
        raise UnavailableError(
            f"there is not enough memory to read {origin}; free some, or export fewer columns"
        ) from None


def quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def format_file_literal(file: IO[bytes]) -> str:
    """Return an SQL literal for the open `file`. DuckDB would parse its name as a glob or URL."""
    return f"'/dev/fd/{file.fileno()}'"


def load_columns(
    database: Connection, open_source: Callable[[], str], expressions: Sequence[str]
) -> list[TextColumn]:
    """Load one column for each of the SQL `expressions`, which must never be null.

    `open_source()` returns an SQL table expression, and is called once per scan. Storing text costs
    several times more than parsing it. So one scan assigns codes to the texts that are common in
    the first rows, and another stores only the remaining texts.
    """
    samples = _fetch_columns(
        database, f"{_build_select(expressions)} FROM {open_source()} LIMIT {_SAMPLE_ROWS}"
    )
    common_texts = list(map(_find_common_texts, samples))
    code_expressions = {
        n: _build_code_expression(expression, common_texts[n])
        for n, expression in enumerate(expressions)
        if common_texts[n]
    }
    codes: dict[int, Index] = {}
    if code_expressions:
        scan = _fetch_columns(
            database, f"{_build_select(code_expressions.values())} FROM {open_source()}"
        )
        codes = dict(zip(code_expressions, scan, strict=True))
    rare_expressions = [
        f"CASE WHEN {code_expressions.get(n, _RARE_CODE)} = {_RARE_CODE} THEN {expression} END AS "
        f"rare{n}"
        for n, expression in enumerate(expressions)
        if n not in codes or _RARE_CODE in codes[n]
    ]
    if rare_expressions:
        database.execute(
            f"CREATE TABLE cells AS SELECT {', '.join(rare_expressions)} FROM {open_source()}"
        )
    return [
        _build_column(database, f"rare{n}", common_texts[n], codes.get(n))
        for n in range(len(expressions))
    ]


def _build_select(expressions: Iterable[str]) -> str:
    return "SELECT " + ", ".join(
        f"{expression} AS cell{n}" for n, expression in enumerate(expressions)
    )


def _fetch_columns(database: Connection, query: str) -> list[NDArray[Any]]:
    return [np.asarray(column) for column in database.execute(query).fetchnumpy().values()]


def _find_common_texts(sample: NDArray[np.object_]) -> list[str]:
    """Return the texts of `sample` that get a code, most frequent first; none if too many.

    Unprintable texts are omitted, since an SQL literal cannot hold every control character.
    """
    distinct = [text for text, _ in Counter(sample.tolist()).most_common() if text.isprintable()]
    return distinct if len(distinct) <= _RARE_CODE else []


def _build_code_expression(expression: str, common_texts: list[str]) -> str:
    """Return SQL for the index of `expression` in `common_texts`, or `_RARE_CODE` if absent."""
    if len(common_texts) > _MAX_LINEAR_SEARCH_TEXTS:
        enum_type = f"ENUM({', '.join(map(quote_literal, common_texts))})"
        return f"coalesce(enum_code(TRY_CAST({expression} AS {enum_type})), {_RARE_CODE})::UTINYINT"
    when_clauses = " ".join(
        f"WHEN {expression} = {quote_literal(text)} THEN {n}" for n, text in enumerate(common_texts)
    )
    return f"(CASE {when_clauses} ELSE {_RARE_CODE} END)::UTINYINT"


def _build_column(
    database: Connection, rare_column: str, common_texts: list[str], codes: Index | None
) -> TextColumn:
    if codes is None:
        return _fetch_rare_cells(database, rare_column)
    if not (is_rare := codes == _RARE_CODE).any():
        return TextColumn.from_codes(common_texts, codes)
    rare_cells = _fetch_rare_cells(database, rare_column)
    texts = np.concatenate([np.array(common_texts, TEXT), rare_cells.texts])
    index = codes.astype(np.min_scalar_type(len(texts)))
    index[is_rare] = rare_cells.index + len(common_texts)
    return TextColumn(texts, index)


def _fetch_rare_cells(database: Connection, rare_column: str) -> TextColumn:
    """Fetch the non-null cells of `rare_column`, in row order."""
    where_clause = f"WHERE {rare_column} IS NOT NULL"
    cell_query = f"SELECT {rare_column} FROM cells {where_clause}"
    cell_count = database.execute(f"SELECT count({rare_column}) FROM cells").fetchall()[0][0]
    if cell_count <= _MAX_DIRECT_FETCH_CELLS:
        return TextColumn.from_cells(_fetch_columns(database, cell_query)[0])
    (hashes,) = _fetch_columns(database, f"SELECT hash({rare_column}) FROM cells {where_clause}")
    hashes.sort()
    if (hashes[1:] != hashes[:-1]).all():  # All distinct, as with IDs: skip deduplication.
        return TextColumn(
            _fetch_texts(database, cell_query, cell_count), np.arange(cell_count, dtype=np.uint32)
        )
    database.execute(f"CREATE OR REPLACE TABLE once AS SELECT DISTINCT * FROM ({cell_query})")
    join_query = (
        f"SELECT cells.rowid, once.rowid::UINTEGER FROM cells JOIN once USING ({rare_column})"
    )
    row_ids, text_indices = _fetch_columns(database, join_query)
    texts = _fetch_texts(
        database, f"SELECT {rare_column} FROM once {where_clause}", int(text_indices.max()) + 1
    )
    return TextColumn(texts, text_indices[np.argsort(row_ids, kind="stable")])


def _fetch_texts(database: Connection, query: str, text_count: int) -> Texts:
    """Fetch `text_count` texts in chunks, since each needs a Python object many times its size."""
    texts = np.empty(text_count, TEXT)
    fetched_count = first_row = 0
    while fetched_count < text_count:
        row_filter = f"rowid >= {first_row} AND rowid < {first_row + _CHUNK_ROWS}"
        (chunk,) = _fetch_columns(database, f"{query} AND {row_filter}")
        texts[fetched_count : fetched_count + len(chunk)] = chunk
        fetched_count, first_row = fetched_count + len(chunk), first_row + _CHUNK_ROWS
    return texts
