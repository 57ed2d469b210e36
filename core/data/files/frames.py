"""Reading pandas and polars data frames. Each library finds a column's distinct values itself."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from duobayes.core.data.files import table_shape as shape
from duobayes.core.data.files.typed_cells import format_cell
from duobayes.core.data.text_table import Index, TextColumn

_ORIGIN = "the data frame"


def read_frame_grid(frame: Any) -> shape.Grid:
    is_pandas = hasattr(frame, "iloc")
    if is_pandas:
        # A named index is often the ID.
        levels = [name for name in frame.index.names if name not in (None, *frame.columns)]
        frame = frame.reset_index(levels, allow_duplicates=True) if levels else frame
    shape.check_size(_ORIGIN, column_count=len(frame.columns), row_count=len(frame))

    def load_columns(column_indices: Sequence[int]) -> list[TextColumn]:
        if is_pandas:
            return [
                _convert_pandas_series(frame.iloc[:, column_index])
                for column_index in column_indices
            ]
        return [
            _convert_polars_series(frame.to_series(column_index)) for column_index in column_indices
        ]

    return shape.Grid(_ORIGIN, list(map(str, frame.columns)), load_columns)


def _convert_pandas_series(series: Any) -> TextColumn:
    import pandas

    inferred_type = pandas.api.types.infer_dtype(series)
    if series.dtype.kind in "OV" and inferred_type not in (
        "string",
        "categorical",
        "period",
        "interval",
    ):
        # Such cells may not be hashable, and True would compare equal to 1.
        cells = zip(series.tolist(), series.isna().tolist(), strict=True)
        return TextColumn.from_cells(
            "" if is_missing else format_cell(cell) for cell, is_missing in cells
        )
    index, values = series.factorize()
    if is_missing := (index < 0).any():
        index[index < 0] = len(values)
    # Keep the dtype: as Python floats, float16 and float32 values would print extra digits.
    values = values.to_numpy(
        series.head(0).to_numpy().dtype if series.dtype.kind == "f" else object
    )
    return _build_column([*values, None] if is_missing else values, index)


def _convert_polars_series(series: Any) -> TextColumn:
    import polars

    if series.dtype.is_nested() or series.dtype in (polars.Object, polars.Null):
        return TextColumn.from_cells(map(format_cell, series.to_list()))
    if series.dtype in (polars.Categorical, polars.Enum):
        series = series.cast(polars.String)
    values = series.unique().sort()
    index = values.search_sorted(series).to_numpy()
    return _build_column(values.to_numpy() if series.dtype.is_float() else values.to_list(), index)


def _build_column(values: Iterable[object], index: Index) -> TextColumn:
    texts = TextColumn.from_cells(map(format_cell, values))
    return TextColumn(texts.texts, texts.index.astype(np.min_scalar_type(len(texts)))[index])
