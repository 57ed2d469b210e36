"""The sampling merge of two files. Rows are matched on their encoded states, and written with
their original cell text.

A column that cannot be a variable, such as IDs or free text, is neither compared nor copied to
another row: each row keeps its own cell, or an empty one.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from duobayes.core.batch import Batch
from duobayes.core.data.batch_reader import BatchReader
from duobayes.core.data.columns.id_parts import IdColumns
from duobayes.core.data.columns.identifiers import is_member
from duobayes.core.data.files.data_source import Source
from duobayes.core.data.files.read_table import read_table
from duobayes.core.data.files.write_csv import write_csv
from duobayes.core.data.ingestion import ReturningIdPolicy
from duobayes.core.data.text_table import TextColumn, TextTable
from duobayes.core.errors import InputError
from duobayes.core.learn.merge.plaintext_merge import Indices, compute_join_keys, run_sampling_merge
from duobayes.core.names import find_name
from duobayes.sources import check_column_names


@dataclass(frozen=True)
class MergeReport:
    output_path: Path
    output_row_count: int
    dropped_row_count: int
    skipped_row_count: int
    common_columns: Sequence[str]
    imputed_columns: Sequence[str]
    passthrough_columns: Sequence[str]


@dataclass(frozen=True)
class _InputFile:
    """Row i of `batch` is row `row_indices[i]` of `columns`, which is keyed by canonical name."""

    columns: Mapping[str, TextColumn]
    batch: Batch
    row_indices: Indices


def merge_files(
    first: Source,
    second: Source,
    output_path: Path,
    *,
    seed: int | None = None,
    id_column: IdColumns | None = None,
    returning: ReturningIdPolicy = "refuse",
    settings: Mapping[str, Mapping[str, Any]] = {},
) -> MergeReport:
    """Write the retained rows of `first`, then those of `second`, with the columns of both."""
    tables = [read_table(first), read_table(second)]
    if id_column is None and all(find_name("id", table.names) for table in tables):
        id_column = "id"
    reader = BatchReader(id_column, None, settings, returning)
    files: list[_InputFile] = []
    for table in tables:
        files.append(_read_input_file(reader, table, id_column, files[0].columns if files else {}))
    check_column_names(reader.column_names, (), settings)

    samples = _sample_donors(files[0], files[1], seed)
    output_row_count = sum(len(rows) for rows, _ in samples)
    if not output_row_count:
        raise InputError(
            "no two rows from the two files agree on all common columns, so the merge would drop "
            "every row; give both files to `duobayes local`, which needs no donors"
        )
    names = list({**files[0].columns, **files[1].columns})
    write_csv(output_path, {name: _build_merged_column(name, files, samples) for name in names})
    common_columns = [name for name in files[0].batch.codes if name in files[1].batch.codes]
    input_row_count = sum(file.batch.row_count for file in files)
    return MergeReport(
        output_path,
        output_row_count,
        dropped_row_count=input_row_count - output_row_count,
        skipped_row_count=sum(table.row_count for table in tables) - input_row_count,
        common_columns=common_columns,
        imputed_columns=[name for name in reader.encodings if name not in common_columns],
        passthrough_columns=[name for name in names if name not in reader.encodings],
    )


def _read_input_file(
    reader: BatchReader,
    table: TextTable,
    id_column: IdColumns | None,
    previous_columns: Mapping[str, TextColumn],
) -> _InputFile:
    table.check_column_errors(table.names)
    match = reader.match_header(table)
    # An ID column that only one file has is still not a variable.
    unmatched_id_column = None if id_column else find_name("id", table.names)
    variables = {
        header: table.columns[header] for header in table.names if header != unmatched_id_column
    }
    ingested = reader.add_table(dataclasses.replace(table, columns=variables))
    batch = ingested.batch
    if not batch.row_count:
        raise InputError(f"{table.origin} has no records that the first file lacks")
    row_indices = np.arange(table.row_count)
    if record_ids := reader.read_record_ids(table):
        ids, sort_indices = record_ids.sort_ids()
        row_indices = row_indices[
            sort_indices[is_member(ids, ingested.ids)]
            if ingested.skipped_row_count
            else sort_indices
        ]
    columns = {}
    for header, (name, _, _) in match.columns.items():
        if name not in batch.codes and (equivalent_name := find_name(name, previous_columns)):
            name = name if equivalent_name in table.names else equivalent_name
        columns[name] = table.columns[header]
    return _InputFile(columns, batch, row_indices)


def _sample_donors(
    first: _InputFile, second: _InputFile, seed: int | None
) -> list[tuple[Indices, Indices]]:
    """Return each file's retained row indices, in file order, and their donors' row indices.

    A file that needs no donors gets its own row indices as donors.
    """
    files = first, second
    keys = np.split(compute_join_keys(first.batch, second.batch), [first.batch.row_count])
    has_extra_columns = [
        bool(a.batch.codes.keys() - b.batch.codes.keys()) for a, b in (files, files[::-1])
    ]
    # Row indices replace the donated columns, so that the merged batch identifies each donor.
    proxy_batches = []
    for file_index, file in enumerate(files):
        codes: dict[str, Any] = {"key": keys[file_index]}
        codes |= {f"row in {file_index}": file.row_indices} if has_extra_columns[file_index] else {}
        proxy_batches.append(
            Batch(file.batch.row_count, codes, dict.fromkeys(codes, sum(map(len, keys))))
        )
    merged = run_sampling_merge(proxy_batches[0], proxy_batches[1], seed)

    samples, offset = [], 0
    for file_index, other_index in ((0, 1), (1, 0)):
        rows = donors = files[file_index].row_indices
        if has_extra_columns[other_index]:
            rows = rows[np.isin(keys[file_index], keys[other_index])]
            donors = merged.codes[f"row in {other_index}"][offset : offset + len(rows)].astype(
                np.intp
            )
        offset += len(rows)
        sort_indices = np.argsort(rows)
        samples.append((rows[sort_indices], donors[sort_indices]))
    return samples


def _build_merged_column(
    name: str, files: Sequence[_InputFile], samples: Sequence[tuple[Indices, Indices]]
) -> TextColumn:
    texts, indices, offset = [], [], 0
    for file, other_file, (rows, donors) in zip(files, reversed(files), samples, strict=True):
        if name in file.columns:
            column, row_indices = file.columns[name], rows
        elif name in other_file.batch.codes:
            column, row_indices = other_file.columns[name], donors
        else:
            column, row_indices = TextColumn.from_cells([""]), np.zeros_like(rows)
        texts.append(column.texts)
        index_dtype = np.min_scalar_type(offset + len(column.texts))
        indices.append(column.index.astype(index_dtype).take(row_indices) + offset)
        offset += len(column.texts)
    return TextColumn(np.concatenate(texts), np.concatenate(indices))
