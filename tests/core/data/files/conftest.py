import openpyxl
import pytest

from duobayes import DataSource
from duobayes.core.data.files.read_table import read_table


@pytest.fixture
def table_reader(tmp_path):
    """A function that saves `content` (text, bytes, workbook or data frame) and reads the file."""

    def save_and_read(content, name="data.csv", requested_columns=None, **options):
        path = tmp_path / name
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        elif isinstance(content, openpyxl.Workbook):
            content.save(path := path.with_suffix(".xlsx"))
        else:
            with path.open("wb") as file:
                (content.to_parquet if hasattr(content, "iloc") else content.write_parquet)(file)
        return read_table(DataSource(path, **options), requested_columns)

    return save_and_read
