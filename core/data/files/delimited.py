"""Reading CSV and TSV files."""

import contextlib
import csv
import functools
import io
import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import duckdb

from duobayes.core.data.files import engine
from duobayes.core.data.files import table_shape as shape
from duobayes.core.data.files.data_source import HEAD_ROWS, DataSource
from duobayes.core.data.files.text_file import LINE_TOO_LONG_MESSAGE, MAX_LINE_LENGTH, TextFile
from duobayes.core.data.text_table import TextColumn
from duobayes.core.errors import InputError

# In order of precedence for equal scores. The comma is last: it also occurs in names and numbers.
SEPARATORS = "\t;|,"

_NAMED_SEPARATORS = {"tab": "\t", "space": " "}
_BUFFER_BYTES = 1 << 22
_LINE_BREAK = re.compile(r"\r\n?|\n")
_REDUNDANT_SPACES = re.compile(r'("[^"\n]*")|^ +| +$|(?<= ) +', re.MULTILINE)


def read_delimited_grid(path: Path, options: DataSource) -> shape.Grid:
    file, origin, notes = TextFile(path, options.encoding), str(path), []
    chunks = file.iter_chunks()
    lines = _read_first_lines(chunks)
    separator = _NAMED_SEPARATORS.get(
        options.separator or "", options.separator
    ) or _detect_separator(lines)
    head = _split_rows(lines, separator)
    if not options.header_row and _has_row_names(lines, head):
        header_index = 0
    else:
        header_index = shape.find_header(origin, head, options.header_row)
    header, data_rows = (
        head[header_index],
        [row for row in head[header_index + 1 :] if not shape.is_blank(row)],
    )
    if {len(row) for row in data_rows} == {len(header) + 1} and any(row[-1] for row in data_rows):
        header = ["", *header]  # R's write.table omits the header cell of the row names.
    shape.check_size(origin, column_count=len(header))
    # DuckDB would check neither a gzip file's checksum nor the row limit.
    for _, line_count in chunks:
        shape.check_size(origin, row_count=line_count - header_index - 1)
    if not options.separator and separator == " ":
        notes.append(f"{origin}: took spaces to separate columns; if not, add --separator ,")
    elif not options.separator and len(header) == 1 and not header[0].strip().isidentifier():
        notes.append(f"{origin}: read as one column; if it has more, give their --separator")
    reader = _CsvReader(
        file,
        separator,
        header_index + 1,
        _detect_line_terminator(lines, separator, header_index + 1),
        header,
    )
    return shape.Grid(origin, header, reader.load_columns, head[:header_index], notes)


def _read_first_lines(chunks: Iterator[tuple[str, int]]) -> list[str]:
    text = ""
    for chunk, line_count in chunks:
        text += chunk
        if line_count > HEAD_ROWS or len(text) > MAX_LINE_LENGTH:
            break
    return list(itertools.islice(io.StringIO(text, newline=""), HEAD_ROWS + 1))


def _split_rows(lines: list[str], separator: str) -> list[list[str]]:
    """Parse `lines` into rows, stopping at a cell that exceeds the `csv` module's size limit."""
    rows: list[list[str]] = []
    trimmed = (line.strip() + "\n" for line in lines) if separator == " " else lines
    with contextlib.suppress(csv.Error):
        rows.extend(csv.reader(trimmed, delimiter=separator, skipinitialspace=True))
    return rows


def _detect_separator(lines: list[str]) -> str:
    heads = {separator: _split_rows(lines, separator) for separator in SEPARATORS}
    best_separator = max(
        SEPARATORS, key=lambda separator: _score_separator(heads[separator], separator)
    )
    row_count, quote_penalty = _score_separator(heads[best_separator], best_separator)
    if any(len(row) > 1 for row in heads[best_separator][:1]) or (row_count and not quote_penalty):
        return best_separator
    # Spaces occur within cells, so nearly every row must split into the same number of cells.
    space_split_rows = [row for row in _split_rows(lines, " ") if row]
    consistent_row_count, space_quote_penalty = _score_separator(space_split_rows[1:], " ")
    is_space_separated = (
        consistent_row_count > 0.9 * len(space_split_rows[1:])
        and len(space_split_rows[0]) > 1
        and not space_quote_penalty
    )
    return " " if is_space_separated else best_separator


def _score_separator(head: list[list[str]], separator: str) -> tuple[int, int]:
    """Score `separator`: highest if it splits the most lines into rows of equal cell count."""
    column_count_frequencies = Counter[int]()
    for row in itertools.filterfalse(shape.is_blank, head):
        # A wrong separator splits a row with quoted line breaks into several, so count lines.
        column_count_frequencies[len(row)] += 1 + len(_LINE_BREAK.findall(" ".join(row).rstrip()))
    row_count, column_count = max(
        ((row_count, column_count) for column_count, row_count in column_count_frequencies.items()),
        default=(0, 0),
    )
    if column_count > 1:
        # A wrong separator splits quoted cells, which leaves quote characters in the output.
        return row_count, -sum(map(str.count, map("".join, head), itertools.repeat('"')))
    # Most rows have one cell, so score by the cell count of the first row.
    return 0, 2 * max(map(len, head[:1]), default=0) + (separator == ",")


def _has_row_names(lines: list[str], head: list[list[str]]) -> bool:
    """Detect R's output: a quoted header with no cell for the quoted row numbers below it."""
    return (
        len(head) > 1
        and lines[0].startswith('"')
        and bool(re.match(r'"\d+"', lines[1]))
        and len(head[1]) == len(head[0]) + 1
    )


def _detect_line_terminator(lines: list[str], separator: str, row_count: int) -> str | None:
    """Return the line terminator of the first `row_count` rows, or None if they differ.

    Line breaks within a cell are ignored.
    """
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    last_lines = [lines[reader.line_num - 1] for _ in itertools.islice(reader, row_count)]
    terminators = {line[len(line.rstrip("\r\n")) :] for line in last_lines}
    return terminators.pop() if len(terminators) == 1 else None


@dataclass(frozen=True)
class _CsvReader:
    """Runs DuckDB with an explicit dialect, since its auto-detection drops irregular first rows."""

    file: TextFile
    separator: str
    skip_row_count: int
    line_terminator: str | None
    header: list[str]

    def load_columns(self, column_indices: Sequence[int]) -> list[TextColumn]:
        read_columns = functools.partial(
            self._read_columns, [f"c{column_index}" for column_index in column_indices]
        )
        # DuckDB is fastest on the file itself, but rejects one that needs normalisation.
        if self.line_terminator and self.file.encoding == "utf-8" and self.separator != " ":
            with contextlib.suppress(duckdb.Error):
                return read_columns(
                    lambda: self.file.path.open("rb"), self.line_terminator, self.file.is_gzipped
                )
        try:
            return read_columns(self._open_normalized_stream, "\n", False)
        except duckdb.Error as error:
            raise self._translate_error(error) from None

    def _read_columns(
        self,
        expressions: list[str],
        opener: Callable[[], contextlib.AbstractContextManager[IO[bytes]]],
        line_terminator: str,
        is_gzipped: bool,
    ) -> list[TextColumn]:
        columns = {f"c{column_index}": "VARCHAR" for column_index in range(len(self.header))}
        with contextlib.ExitStack() as files, engine.open_database(self.file.path) as database:

            def open_source() -> str:
                return f"""read_csv(
                    {engine.format_file_literal(files.enter_context(opener()))},
                    compression = '{"gzip" if is_gzipped else "none"}',
                    new_line = {line_terminator!r}, auto_detect = false, header = false,
                    skip = {self.skip_row_count}, columns = {columns},
                    delim = {engine.quote_literal(self.separator)}, quote = '"', escape = '"',
                    force_not_null = {list(columns)},
                    buffer_size = {_BUFFER_BYTES}, max_line_size = {MAX_LINE_LENGTH})"""

            return engine.load_columns(database, open_source, expressions)

    @contextlib.contextmanager
    def _open_normalized_stream(self) -> Iterator[IO[bytes]]:
        """Yield a pipe of the text in UTF-8, with LF line terminators and blank lines emptied."""
        blank_line_pattern = re.compile(rf"\n[ \t\x1a{re.escape(self.separator)}]++(?=\n|\Z)")

        def normalize_blank_line(blank_line: re.Match[str]) -> str:
            is_row = blank_line[0].count(self.separator) + 1 == len(self.header)
            return blank_line[0] if is_row else "\n"

        def write_chunks(descriptor: int) -> None:
            with contextlib.suppress(BrokenPipeError), os.fdopen(descriptor, "wb") as pipe:
                for chunk, _ in self.file.iter_chunks():
                    chunk = chunk.replace("\r\n", "\n").replace("\r", "\n")
                    if self.separator == " ":
                        chunk = _REDUNDANT_SPACES.sub(r"\1", chunk)
                    pipe.write(
                        blank_line_pattern.sub(normalize_blank_line, "\n" + chunk)[1:].encode()
                    )

        read_descriptor, write_descriptor = os.pipe()
        with ThreadPoolExecutor(1) as pool, os.fdopen(read_descriptor, "rb") as pipe:
            write_future = pool.submit(write_chunks, write_descriptor)
            yield pipe
        write_future.result()

    def _translate_error(self, error: duckdb.Error) -> InputError:
        message, path = str(error), self.file.path
        if not (line_match := re.search(r"CSV Error on Line: (\d+)", message)):
            return InputError(f"cannot read {path} as CSV; look for a stray double quote in it")
        if not (cell_count_match := re.search(r"Number of Columns: (\d+) Found: (\d+)", message)):
            problem = (
                LINE_TOO_LONG_MESSAGE
                if "Maximum line size" in message
                else (
                    "has a stray or unclosed double quote; enclose the cell in quotes, "
                    "and double each quote inside it"
                )
            )
        elif int(cell_count_match[2]) < int(cell_count_match[1]):
            problem = (
                "has fewer cells than the header; give it a cell for each column, "
                "or remove it if it is no record"
            )
        else:
            problem = (
                "has more cells than the header; name every column, and put double quotes "
                "around cells that hold the separator"
            )
        return InputError(f"line {line_match[1]} of {path} {problem}")
