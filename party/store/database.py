"""The SQLite file of a holder's store: transactions, blobs and checksums.

SQLite does not detect a flipped bit, which would silently change a network, a label or a budget. So
each part of a blob and each list of erased IDs has a CRC-32, and the table checksum (in `seal`)
covers all other tables.
"""

import contextlib
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path

from duobayes.core.errors import UnavailableError
from duobayes.core.files import translate_os_errors

STORE_FILE = "store.sqlite"
_BUSY_TIMEOUT_SECONDS = 120
# SQLite holds at most 10^9 bytes in one value, and 2^24 IDs can be more.
_PART_BYTES = 1 << 24

# A write-ahead log would keep erased records; a rollback journal is deleted at each commit.
_PRAGMAS = """
PRAGMA page_size = 16384;
PRAGMA journal_mode = DELETE;
PRAGMA synchronous = EXTRA;
PRAGMA secure_delete = ON;
PRAGMA temp_store = MEMORY;
PRAGMA foreign_keys = ON;
"""


def compute_part_checksum(
    content_crc: int, uid: str, kind: str, name: str, part_index: int, part_count: int
) -> int:
    """Extend `content_crc` with the blob's key and `part_index`, to detect a misplaced part."""
    return zlib.crc32(ascii((uid, kind, name, part_index, part_count)).encode(), content_crc)


class Database:
    def __init__(self, holder_directory: Path, *, create: bool = False) -> None:
        self.path = Path(holder_directory) / STORE_FILE
        self._checksum_verified = False
        with translate_os_errors(self.path):
            if create:
                self.path.touch(mode=0o600, exist_ok=False)
            if not self.path.exists():
                raise UnavailableError(f"{self.path} is missing; restore it from a backup")
        with self._translate_errors(), contextlib.ExitStack() as cleanup:
            self.connection = sqlite3.connect(
                self.path,
                timeout=_BUSY_TIMEOUT_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
            cleanup.callback(self.close)
            self.execute = self.connection.execute
            self.connection.executescript(_PRAGMAS)
            cleanup.pop_all()

    def close(self) -> None:
        self.connection.close()

    @property
    def format_version(self) -> int:
        with self._translate_errors():
            return int(self.execute("PRAGMA user_version").fetchone()[0])

    @contextlib.contextmanager
    def open_transaction(
        self, *, write: bool = False, verify_checksum: bool = True
    ) -> Iterator[None]:
        """Run the block atomically. A nested call joins the enclosing transaction.

        `verify_checksum` is False only for a store that predates the table checksum.
        """
        if self.connection.in_transaction:
            yield
            return
        with self._translate_errors():
            self.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            try:
                # A new checksum would mask existing corruption, so every write verifies first.
                if verify_checksum and (write or not self._checksum_verified):
                    if self.execute("SELECT crc FROM seal").fetchall() != [
                        (self._compute_table_checksum(),)
                    ]:
                        raise self.build_corruption_error()
                    self._checksum_verified = True
                change_count = self.connection.total_changes
                yield
                if self.connection.total_changes != change_count:
                    self.execute("UPDATE seal SET crc = ?", (self._compute_table_checksum(),))
                self.execute("COMMIT")
            finally:
                self.connection.rollback()

    def insert_row(self, table: str, **values: object) -> None:
        placeholders = ", ".join("?" * len(values))
        self.execute(
            f"INSERT INTO {table} ({', '.join(values)}) VALUES ({placeholders})", [*values.values()]
        )

    def write_blob(self, uid: str, kind: str, name: str, content: bytes) -> None:
        """Store `content` under (`uid`, `kind`, `name`), replacing any existing blob."""
        self.execute("DELETE FROM blobs WHERE uid = ? AND kind = ? AND name = ?", (uid, kind, name))
        offsets = range(0, max(1, len(content)), _PART_BYTES)
        for index, offset in enumerate(offsets):
            part = memoryview(content)[offset : offset + _PART_BYTES]
            crc = compute_part_checksum(zlib.crc32(part), uid, kind, name, index, len(offsets))
            self.insert_row(
                "blobs", uid=uid, kind=kind, name=name, part=index, crc=crc, content=part
            )

    def read_blob(self, uid: str, kind: str, name: str) -> bytes:
        parts = self.execute(
            "SELECT crc, CAST(content AS BLOB) FROM blobs"
            " WHERE uid = ? AND kind = ? AND name = ? ORDER BY part",
            (uid, kind, name),
        ).fetchall()
        if not parts or any(
            crc
            != compute_part_checksum(zlib.crc32(content or b""), uid, kind, name, index, len(parts))
            for index, (crc, content) in enumerate(parts)
        ):
            raise self.build_corruption_error()
        return b"".join(content for _, content in parts)

    def check_integrity(self, table: str | None = None) -> None:
        """Run SQLite's integrity check on `table` and its indexes, or on the whole file."""
        argument = f"({table})" if table else ""
        if self.execute(f"PRAGMA integrity_check{argument}").fetchall() != [("ok",)]:
            raise self.build_corruption_error()

    def read_key(self, name: str) -> bytes:
        return bytes(self.execute("SELECT key FROM keys WHERE name = ?", (name,)).fetchone()[0])

    def rebuild_file(self) -> None:
        """Rewrite every page: `secure_delete` leaves old content in the gaps of rebuilt pages."""
        # The temporary copy can have gigabytes, and must stay in the holder's directory.
        directory = str(self.path.parent.resolve()).replace("'", "''")
        with self._translate_errors():
            self.connection.executescript(
                f"PRAGMA temp_store = FILE; PRAGMA temp_store_directory = '{directory}'; VACUUM;"
                "PRAGMA temp_store_directory = ''; PRAGMA temp_store = MEMORY"
            )

    def build_corruption_error(self) -> UnavailableError:
        return UnavailableError(f"{self.path} is damaged; restore it from a backup")

    def _compute_table_checksum(self) -> int:
        schema = self.execute(
            "SELECT name, sql FROM sqlite_master WHERE name NOT LIKE 'sqlite%' ORDER BY name"
        ).fetchall()
        crc = zlib.crc32(ascii(schema).encode())
        for table, _ in schema:
            if table not in ("blobs", "erased", "seal"):
                self.check_integrity(table)
                rows = self.execute(f"SELECT * FROM {table} ORDER BY rowid").fetchall()
                crc = zlib.crc32(ascii(rows).encode(), crc)
        return crc

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError:  # SQLite's own message quotes the corrupt text.
            raise self.build_corruption_error() from None
        except sqlite3.Error as error:
            raise UnavailableError(
                f"cannot use {self.path}: {error}; check its permissions and the free disk space, "
                "or restore it from a backup"
            ) from None
