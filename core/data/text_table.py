"""A dictionary-encoded table of text, the common representation of all input formats."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from duobayes.core.errors import InputError

TEXT = np.dtypes.StringDType()
Texts = NDArray[Any]  # Of the type TEXT.
Index = NDArray[np.integer[Any]]


@dataclass(frozen=True, eq=False)
class TextColumn:
    """Row i holds `texts[index[i]]`. The texts are distinct; an empty cell is ""."""

    texts: Texts
    index: Index

    @classmethod
    def from_codes(cls, labels: Sequence[str], codes: Index) -> Self:
        return cls(np.array(labels, TEXT), codes)

    @classmethod
    def from_cells(cls, cells: Iterable[str]) -> Self:
        text_indices: dict[str, int] = {}
        index = np.fromiter(
            (text_indices.setdefault(cell, len(text_indices)) for cell in cells), np.uint32
        )
        return cls.from_codes(list(text_indices), index)

    @classmethod
    def from_range(cls, row_count: int, start: int = 1) -> Self:
        """Build a column of `row_count` consecutive integers from `start`, for use as IDs."""
        index = np.arange(row_count, dtype=np.uint32)
        return cls(np.arange(start, start + row_count).astype(TEXT), index)

    def __len__(self) -> int:
        return len(self.index)

    def get_cells(self, rows: slice | list[int]) -> list[str]:
        return list(self.texts[self.index[rows]].tolist())

    def has_same_cells(self, other: Self) -> bool:
        return self is other or np.array_equal(self.texts[self.index], other.texts[other.index])

    def count_texts(self) -> NDArray[np.int64]:
        """Return the number of rows that hold each of `texts`."""
        return np.bincount(self.index, minlength=len(self.texts))

    def match_rows(self, text: str) -> NDArray[np.bool_]:
        text_indices = np.flatnonzero(self.texts == text)
        return (
            np.equal(self.index, text_indices[0])
            if len(text_indices)
            else np.zeros(len(self), np.bool_)
        )

    def take_rows(self, rows: slice | NDArray[Any]) -> Self:
        """Select `rows`, and drop the texts that no selected row holds."""
        index = self.index[rows]
        is_used = np.bincount(index, minlength=len(self.texts)) > 0
        return type(self)(self.texts[is_used], (np.cumsum(is_used) - 1).astype(index.dtype)[index])

    def replace_texts(self, texts: Iterable[str]) -> Self:
        """Replace `self.texts[i]` with `texts[i]`, merging texts that become equal."""
        merged = self.from_cells(texts)
        return type(self)(merged.texts, merged.index.astype(self.index.dtype)[self.index])

    def strip_whitespace(self) -> Self:
        texts = np.strings.strip(self.texts)
        return self if np.array_equal(texts, self.texts) else self.replace_texts(texts.tolist())


@dataclass(frozen=True)
class TextTable:
    """Named columns of whitespace-stripped text. `origin` names the source in messages.

    `column_errors` maps each column whose cells differ from what the source displays to the reason.
    """

    origin: str
    row_count: int
    columns: Mapping[str, TextColumn]
    notes: Sequence[str] = ()
    column_errors: Mapping[str, str] = field(default_factory=dict)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.columns)

    def take_rows(self, rows: Index) -> Self:
        columns = {name: column.take_rows(rows) for name, column in self.columns.items()}
        return replace(self, row_count=len(rows), columns=columns)

    def check_column_errors(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.column_errors:
                raise InputError(
                    f"column {name!r} of {self.origin} is unusable: {self.column_errors[name]}"
                )


def encode_utf8(texts: Texts) -> NDArray[np.bytes_]:
    """Encode `texts` as a fixed-width array of UTF-8 bytes."""
    try:  # The cast is many times faster than encoding, but accepts only ASCII.
        return texts.astype(f"S{np.strings.str_len(texts).max(initial=1)}")
    except UnicodeEncodeError:
        return np.strings.encode(texts, "utf-8")
