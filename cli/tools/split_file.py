"""Vertical partitioning of one file between two holders."""

import logging
from pathlib import Path

from duobayes.core.data.columns.identifiers import RecordIds
from duobayes.core.data.files.data_source import Source
from duobayes.core.data.files.read_table import read_table
from duobayes.core.data.files.write_csv import write_csvs
from duobayes.core.data.text_table import TextColumn
from duobayes.core.errors import InputError
from duobayes.core.names import find_name


def split_file(source: Source, alice: Path, bob: Path, first_id: int) -> list[list[str]]:
    """Write the columns of `source` alternately to `alice` and `bob`; return each one's names.

    Both files get the `id` column. If `source` has none, IDs are numbered from `first_id`.
    """
    table = read_table(source)
    table.check_column_errors(table.names)
    for note in table.notes:
        logging.warning("%s", note)
    id_name = find_name("id", table.names)
    ids = table.columns[id_name] if id_name else TextColumn.from_range(table.row_count, first_id)
    if id_name:
        try:
            RecordIds(table, id_name).sort_ids()
        except InputError as error:
            raise InputError(f"{error}; or, if these are not IDs, rename the column") from None
    names = [name for name in table.names if name != id_name]
    columns_by_path = {alice: names[0::2], bob: names[1::2]}
    write_csvs(
        {
            p: {"id": ids} | {c: table.columns[c] for c in columns_by_path[p]}
            for p in columns_by_path
        }
    )
    return list(columns_by_path.values())
