"""Keyed digests of erased IDs, by which a later file's records of those people are left out.

The digests are grouped by the `id_column` that read the IDs, since it can be edited.
"""

import hashlib
import json
import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from duobayes.core.data.columns.identifiers import Ids, is_member
from duobayes.party.store.database import Database

_DIGEST_BYTES = 16
_Digests = NDArray[np.bytes_]


class ErasedIds:
    def __init__(self, database: Database) -> None:
        self._db = database

    def list_id_columns(self) -> list[list[str]]:
        return [json.loads(id_column) for id_column in self._read_digests()]

    def match_ids(self, ids: Ids) -> NDArray[np.bool_]:
        """Return a mask of the `ids` that were erased."""
        if not (groups := self._read_digests()):
            return np.zeros(len(ids), np.bool_)
        return is_member(self._hash_ids(ids), np.sort(np.concatenate([*groups.values()])))

    def add_ids(self, id_column: Sequence[str], ids: Ids) -> None:
        key, digests = json.dumps(id_column), self._hash_ids(ids)
        self._write_digests(key, np.union1d(self._read_digests().get(key, digests), digests))

    def remove_ids(self, ids: Ids) -> None:
        removed_digests = np.sort(self._hash_ids(ids))
        for id_column, digests in self._read_digests().items():
            self._write_digests(id_column, digests[~is_member(digests, removed_digests)])

    def _hash_ids(self, ids: Ids) -> _Digests:
        with self._db.open_transaction():
            key = self._db.read_key("ids")
        digests = (
            hashlib.blake2b(
                record_id, digest_size=_DIGEST_BYTES, key=key, person=b"erased"
            ).digest()
            for record_id in ids.tolist()
        )
        return np.frombuffer(b"".join(digests), f"S{_DIGEST_BYTES}")

    def _read_digests(self) -> dict[str, _Digests]:
        with self._db.open_transaction():
            rows = self._db.execute("SELECT id_column, crc, digests FROM erased").fetchall()
        if any(crc != zlib.crc32(id_column.encode() + digests) for id_column, crc, digests in rows):
            raise self._db.build_corruption_error()
        return {key: np.frombuffer(digests, f"S{_DIGEST_BYTES}") for key, _, digests in rows}

    def _write_digests(self, id_column: str, digests: _Digests) -> None:
        with self._db.open_transaction(write=True):
            crc = zlib.crc32(id_column.encode() + (content := digests.tobytes()))
            self._db.execute("REPLACE INTO erased VALUES (?, ?, ?)", (id_column, crc, content))
