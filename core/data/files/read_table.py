"""Tables of text, read from files and data frames."""

from collections.abc import Collection

from duobayes.core.data.files.data_source import DataSource, Source
from duobayes.core.data.files.table_shape import Grid, build_table
from duobayes.core.data.text_table import TextTable
from duobayes.core.errors import InputError

# The magic number and the start of a page's header, which no text has.
_PARQUET_SIGNATURE = b"PAR1\x15"


def read_table(source: Source, requested_columns: Collection[str] | None = None) -> TextTable:
    """Read the cells of `source` as whitespace-stripped text.

    Columns that are not in `requested_columns`, compared case-insensitively, may be left empty.
    """
    if isinstance(source, TextTable):
        return source
    source = DataSource.from_source(source)
    try:
        return build_table(_read_grid(source), source, requested_columns)
    except OSError as error:
        raise InputError(f"cannot read {source.path}: {error.strerror or error}") from None


def _read_grid(source: DataSource) -> Grid:
    # Each reader is imported lazily, since its library is slow to load.
    if (path := source.path) is None:
        from duobayes.core.data.files.frames import read_frame_grid

        return read_frame_grid(source.data)
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}; give the path of a CSV, TSV, Parquet or xlsx file")
    with path.open("rb") as file:
        signature = file.read(len(_PARQUET_SIGNATURE))
    if signature == _PARQUET_SIGNATURE or path.suffix.lower() in (".parquet", ".pq"):
        from duobayes.core.data.files.parquet import read_parquet_grid

        return read_parquet_grid(path)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        from duobayes.core.data.files.workbook import read_workbook_grid

        return read_workbook_grid(path, source.header_row)
    from duobayes.core.data.files.delimited import read_delimited_grid

    return read_delimited_grid(path, source)
