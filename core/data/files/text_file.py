"""Reads a text file in chunks of whole lines, in bounded memory."""

import gzip
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from duobayes.core.errors import InputError
from duobayes.core.limits import MAX_COLUMNS

MAX_LINE_LENGTH = 2_000_000

_CHUNK_SIZE = 1 << 18
_OTHER_FORMATS = {
    **dict.fromkeys([".xls", ".xlsb", ".ods", ".numbers"], "a kind of workbook"),
    **dict.fromkeys([".zip", ".7z", ".bz2", ".xz", ".zst", ".tar", ".tgz"], "an archive"),
    **dict.fromkeys([".sav", ".zsav"], "an SPSS file"),
    **dict.fromkeys([".sas7bdat", ".xpt"], "a SAS file"),
    **dict.fromkeys([".rds", ".rda", ".rdata"], "an R file"),
    **dict.fromkeys([".feather", ".arrow"], "an Arrow file"),
    **dict.fromkeys([".db", ".sqlite", ".duckdb", ".mdb", ".accdb", ".dbf"], "a database"),
    ".dta": "a Stata file",
    ".pkl": "a pickle",
}


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str

    @property
    def is_gzipped(self) -> bool:
        return self.path.suffix.lower() == ".gz"

    def iter_chunks(self) -> Iterator[tuple[str, int]]:
        """Yield each chunk with the cumulative line count. Line terminators are preserved."""
        opener, line_count = gzip.open if self.is_gzipped else open, 0
        try:
            with opener(
                self.path, "rt", encoding=self.encoding, errors="surrogateescape", newline=""
            ) as file:
                while chunk := file.read(_CHUNK_SIZE):
                    line_remainder = file.readline(MAX_LINE_LENGTH)
                    chunk = (
                        chunk + line_remainder
                        if line_count
                        else (chunk + line_remainder).removeprefix("\ufeff")
                    )
                    self._check_decoded(chunk, line_count)
                    line_count += _count_lines(chunk)
                    if len(line_remainder) == MAX_LINE_LENGTH:
                        raise InputError(
                            f"line {line_count} of {self.path} {LINE_TOO_LONG_MESSAGE}"
                        )
                    yield chunk, line_count
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(
                f"{self.path} is not a whole gzip file ({error}); copy it again"
            ) from None
        except UnicodeError:
            raise self._make_decoding_error(str(self.path)) from None

    def _check_decoded(self, chunk: str, line_offset: int) -> None:
        # UTF-16 without a byte-order mark can be valid UTF-8, but has NULs in its first line.
        invalid_index = -1 if line_offset else chunk.find("\0", 0, chunk.find("\n", 2))
        try:
            _ = chunk.isascii() or chunk.encode()
        except UnicodeEncodeError as error:
            invalid_index = error.start
        if invalid_index >= 0:
            line_number = line_offset + _count_lines(chunk[: invalid_index + 1])
            raise self._make_decoding_error(f"line {line_number} of {self.path}")

    def _make_decoding_error(self, location: str) -> InputError:
        if format_name := _OTHER_FORMATS.get(self.path.suffix.lower()):
            return InputError(
                f"{self.path} is {format_name} that duobayes cannot read; "
                "give the table as CSV, Parquet or xlsx"
            )
        return InputError(
            f"{location} is not {self.encoding.upper()} text; name its encoding, such as "
            "--encoding cp1252 for Excel's plain CSV in the West, or --encoding utf-16 for its "
            "Unicode Text"
        )


LINE_TOO_LONG_MESSAGE = (
    f"is longer than {MAX_LINE_LENGTH:,} bytes, the limit; "
    f"a table has a line for each record, and at most {MAX_COLUMNS:,} columns"
)


def _count_lines(text: str) -> int:
    return (text.count("\n") or text.count("\r")) + (not text.endswith(("\n", "\r")))
