"""Writing dictionary-encoded columns as CSV."""

import itertools
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from duobayes.core.data.text_table import TEXT, TextColumn, Texts, encode_utf8
from duobayes.core.errors import InputError, UnavailableError
from duobayes.core.files import write_files

_NEEDS_QUOTES = np.frombuffer(b'",;|\t\r\n', np.uint8)
_CHUNK_BYTES = 1 << 21
# No UTF-8 text holds this byte, so cells can be padded with it to one width.
_PADDING = b"\xff"
_OTHER_FORMATS = (".parquet", ".pq", ".xlsx", ".xlsm")
_PATH_ERRORS = (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)


def write_csv(path: str | Path, columns: Mapping[str, TextColumn]) -> None:
    """Write `columns` to `path` atomically, for its owner only, with gzip if it ends in `.gz`."""
    write_csvs({Path(path): columns})


def write_csvs(tables: Mapping[Path, Mapping[str, TextColumn]]) -> None:
    """Like `write_csv`, but no file is renamed to its path until all `tables` are written."""
    try:
        for path in tables:
            _check_target(path)
        write_files({path: _serialize_table(path, columns) for path, columns in tables.items()})
    except OSError as error:
        problem = f"cannot write {error.filename}: {error.strerror}"
        if isinstance(error, _PATH_ERRORS):
            raise InputError(f"{problem}; choose another path") from None
        raise UnavailableError(problem) from None


def _check_target(path: Path) -> None:
    # Renaming a temporary file onto a symlink, pipe or device would replace it, not write to it.
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise InputError(
            f"cannot write {path}: it is a directory, link, pipe or device; name a regular file"
        )
    if path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"cannot write {path}: the output is CSV; end its name in .csv or .csv.gz")


def _serialize_table(path: Path, columns: Mapping[str, TextColumn]) -> Iterator[bytes]:
    if len({len(column) for column in columns.values()}) != 1:
        raise ValueError("a table needs one or more columns, all of one length")
    header = [TextColumn.from_cells([name]) for name in columns]
    lines = itertools.chain(_encode_lines(header), _encode_lines(list(columns.values())))
    return _compress_chunks(lines) if path.suffix.lower() == ".gz" else lines


def _compress_chunks(chunks: Iterator[bytes]) -> Iterator[bytes]:
    # Adding 16 to the window size asks for gzip's header and trailer.
    compressor = zlib.compressobj(level=1, wbits=16 + zlib.MAX_WBITS)
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


def _encode_lines(columns: list[TextColumn]) -> Iterator[bytes]:
    delimiters = [b","] * (len(columns) - 1) + [b"\n"]
    cells = [
        _pad_cells(column.texts, delimiter)
        for column, delimiter in zip(columns, delimiters, strict=True)
    ]
    line_dtype = np.dtype(
        [(str(column_index), padded.dtype) for column_index, padded in enumerate(cells)]
    )
    row_count, chunk_rows = len(columns[0]), max(1, _CHUNK_BYTES // line_dtype.itemsize)
    for start in range(0, row_count, chunk_rows):
        lines = np.empty(min(chunk_rows, row_count - start), line_dtype)
        for column_index, column in enumerate(columns):
            lines[str(column_index)] = cells[column_index].take(
                column.index[start : start + chunk_rows]
            )
        yield lines.tobytes().translate(None, _PADDING)


def _pad_cells(texts: Texts, delimiter: bytes) -> NDArray[Any]:
    """Encode each of `texts` as a CSV cell followed by `delimiter`, padded to a fixed width."""
    cells = encode_utf8(texts)
    needs_quotes = np.isin(_view_as_byte_matrix(cells), _NEEDS_QUOTES).any(axis=1)
    if needs_quotes.any():
        texts = texts.copy()
        escaped_texts = [
            '"' + text.replace('"', '""') + '"' for text in texts[needs_quotes].tolist()
        ]
        texts[needs_quotes] = np.array(escaped_texts, TEXT)
        cells = encode_utf8(texts)
    cells = np.strings.add(cells, delimiter)
    is_padding = np.arange(cells.itemsize) >= np.strings.str_len(cells)[:, None]
    _view_as_byte_matrix(cells)[is_padding] = ord(_PADDING)
    return cells.view(f"V{cells.itemsize}")


def _view_as_byte_matrix(cells: NDArray[np.bytes_]) -> NDArray[np.uint8]:
    return cells.view(np.uint8).reshape(len(cells), cells.itemsize)
