"""A batch's records under the private codebooks, which are all that a noisy run uses."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from duobayes.core.batch import Batch
from duobayes.core.data.columns import private_codebook
from duobayes.core.data.columns.cell_reader import CellReader
from duobayes.core.data.columns.encoding import MISSING, Encoding
from duobayes.core.learn.privacy.budget import CODEBOOK_DELTA
from duobayes.core.text import format_count, format_names


class Codebooks(NamedTuple):
    """A column's two codebooks. There is no `exact` one if its cells are unusable."""

    exact: Encoding | None
    private: Encoding

    def format_summary(self) -> str:
        """Return one line that describes both, or one of them if the settings declare them."""
        if self.exact and self.private.is_declared:
            return self.exact.format_summary()
        exact_summary = self.exact.format_summary() if self.exact else "unusable"
        return f"{exact_summary}; in noisy runs, {self.private.format_summary()}"


@dataclass(frozen=True)
class PrivateOptions:
    """`rho` is the budget for selecting codebooks; at 0, a column that needs one gets none.

    `known_encodings` are the frozen codebooks, and other batches have the `columns_in_use`. With
    `declare_states`, the columns that are not in use get settings that declare their codebooks.
    `exact_only` is for a simulated exact run, which needs the columns' names alone.
    """

    rho: float
    known_encodings: Mapping[str, Encoding] = field(default_factory=dict)
    columns_in_use: Collection[str] = ()
    declare_states: bool = False
    exact_only: bool = False


@dataclass(frozen=True, eq=False)
class PrivateRecords:
    """`batch` has the columns of `encodings` that have states. `spent_rho` selected the new ones.

    `announced_row_count` is the file's, so it does not show whose records were left out.
    """

    batch: Batch
    announced_row_count: int
    encodings: dict[str, Encoding]
    spent_rho: float = 0.0
    declared_columns: Sequence[str] = ()
    free_text_columns: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def unread_columns(self) -> list[str]:
        return [name for name in self.encodings if name not in self.batch.codes]

    def take_rows(self, rows: NDArray[np.integer] | NDArray[np.bool_]) -> "PrivateRecords":
        return dataclasses.replace(self, batch=self.batch.take_rows(rows))


def encode_privately(
    columns: Mapping[str, CellReader],
    row_count: int,
    announced_row_count: int,
    options: PrivateOptions,
    optional_columns: Collection[str] = (),
) -> PrivateRecords:
    """Encode `columns`, selecting the codebooks that are new with equal parts of `options.rho`.

    One of the `optional_columns` is left out if the selection finds it to be free text.
    """
    public_encodings = {
        name: private_codebook.find_public_encoding(
            name, cells.settings, options.known_encodings.get(name), name in options.columns_in_use
        )
        for name, cells in columns.items()
    }
    new_count = sum(encoding is None for encoding in public_encodings.values())
    encodings, codes, declared_columns, free_text_columns, notes = {}, {}, [], [], []
    for name, cells in columns.items():
        encoding, is_free_text = public_encodings[name], False
        if not encoding and options.rho:
            budget = options.rho / new_count, CODEBOOK_DELTA / new_count
            encoding, is_free_text = private_codebook.select_encoding(
                name, cells, announced_row_count, *budget
            )
        if is_free_text and name in optional_columns:
            free_text_columns.append(name)
            continue
        if not encoding:
            encodings[name] = Encoding(name, (), cells.settings)
            notes.append(
                f"column {name!r}: no budget is left to select its private codebook, so noisy runs "
                "cannot use it; declare its states or edges, or raise epsilon_budget, and read "
                "the file again"
            )
            continue
        if options.declare_states and not encoding.is_declared:
            if name in options.columns_in_use or not private_codebook.has_selected_states(encoding):
                cause = (
                    "other batches have it"
                    if name in options.columns_in_use
                    else "no value is frequent enough"
                )
                notes.append(f"column {name!r} is not declared: {cause}")
            else:
                settings = private_codebook.declare_encoding(encoding)
                encoding = dataclasses.replace(encoding, settings=settings, decimal=None)
                cells.settings = settings
                declared_columns.append(name)
        encodings[name] = encoding
        codes[name], is_unmatched = cells.encode_cells(encoding)
        if is_unmatched.any():
            notes.append(_describe_unmatched_cells(encoding, cells, is_unmatched))
    batch = Batch(row_count, codes, {name: len(encodings[name].states) for name in codes})
    spent_rho = options.rho if new_count else 0.0
    return PrivateRecords(
        batch, announced_row_count, encodings, spent_rho, declared_columns, free_text_columns, notes
    )


def _describe_unmatched_cells(
    encoding: Encoding, cells: CellReader, is_unmatched: NDArray[np.bool_]
) -> str:
    indices = np.flatnonzero(is_unmatched)
    indices = indices[np.argsort(-cells.counts[indices], kind="stable")]
    texts = format_names([cells.texts[index] for index in indices.tolist()], 5)
    remedy = (
        "give each a number under mapping"
        if encoding.kind == "bins"
        else "list them under its states, from a data dictionary"
    )
    return (
        f"column {encoding.name!r}: noisy runs read {texts}, in "
        f"{format_count(int(cells.counts[indices].sum()), 'row')}, as "
        f"{encoding.pooled_state or MISSING!r}; to keep them, {remedy}"
    )
