"""Recognising the records of erased people in a later file."""

import contextlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from duobayes.core.data.columns.identifiers import Ids, RecordIds
from duobayes.core.data.text_table import TextTable
from duobayes.core.errors import InputError
from duobayes.party.store.holder_store import Store


def find_erased_rows(store: Store, table: TextTable, record_ids: RecordIds) -> NDArray[np.bool_]:
    """Return a mask of the rows of `table` whose ID was erased, under any `id_column` so far."""
    is_erased = store.erased_ids.match_ids(record_ids.get_row_ids())
    for ids in _iter_former_ids(store, table, [*map(str, record_ids.parts)]):
        is_erased |= store.erased_ids.match_ids(ids)
    return is_erased


def readmit_people(store: Store, table: TextTable, ids: Ids) -> None:
    for readmitted_ids in (ids, *_iter_former_ids(store, table, [])):
        store.erased_ids.remove_ids(readmitted_ids)


def _iter_former_ids(store: Store, table: TextTable, current_id_column: list[str]) -> Iterator[Ids]:
    for id_column in store.erased_ids.list_id_columns():
        if id_column != current_id_column:
            with contextlib.suppress(InputError):  # The file need not have those columns.
                yield RecordIds(table, id_column).get_row_ids()
