"""Small tables for tests of reading and encoding."""

from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.core.data.ingestion import IngestOptions, ingest_table
from duobayes.core.data.text_table import TextColumn, TextTable


def make_table(**cells):
    columns = {name: TextColumn.from_cells(map(str, values)) for name, values in cells.items()}
    return TextTable("test.csv", len(next(iter(columns.values()))), columns)


def get_cells(table):
    return {name: column.texts[column.index].tolist() for name, column in table.columns.items()}


def encode_column(values, previous=None, **settings):
    """Encode `values` as the column x, extending the encodings of `previous` if given."""
    column_settings = {"x": ColumnSettings.from_dict("x", settings)} if settings else {}
    options = IngestOptions(settings=column_settings)
    return ingest_table(make_table(x=values), options, previous.encodings if previous else {})


def get_labels(ingested, name="x"):
    return [ingested.encodings[name].states[code] for code in ingested.batch.codes[name]]
