import contextlib
import dataclasses
import datetime
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from duobayes.core.data.columns.encoding import Encoding
from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.core.errors import InputError
from support import ROOT
from support.marks import scale_examples
from support.tables import encode_column, get_labels

SETTING_NAMES = [field.name for field in dataclasses.fields(ColumnSettings)]


def test_only_non_default_settings_are_serialized():
    table = {"prefix": 3, "mapping": {"a": "b"}, "former_names": ["y"]}
    assert ColumnSettings.from_dict("x", {**table, "type": "auto"}).to_dict() == table


def test_texts_are_trimmed_and_may_be_whole_numbers():
    column_settings = ColumnSettings.from_dict(
        "x", {"missing": [-9, " NA"], "mapping": {1: 2, "a ": "b"}}
    )
    assert column_settings == ColumnSettings(missing=("-9", "NA"), mapping={"1": "2", "a": "b"})


def test_non_text_values_are_formatted_like_table_cells():
    column_settings = ColumnSettings(
        missing=[-9.0, 1.5, True, datetime.date(1900, 1, 1), np.int8(7)]
    )
    assert column_settings.missing == ("-9", "1.5", "true", "1900-01-01", "7")


def test_manual_documents_every_setting():
    manual = (ROOT / "docs" / "data.md").read_text(encoding="utf-8")
    assert [key for key in SETTING_NAMES if f"| `{key}` |" not in manual] == []


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"edge": [1]}, "'edge'; the settings are .*'edges'"),
        ({"edges": [2, 1]}, "rising"),
        ({"edges": [float("nan")]}, "rising"),
        ({"edges": [10**400]}, "rising"),
        ({"states": ["a", "a"]}, "different labels"),
        ({"states": ["a", " a"]}, "different labels"),
        ({"states": []}, "different labels"),
        ({"missing": "NA"}, "missing must be a list of texts, .* not 'NA'"),
        ({"missing": [None]}, "a list of texts"),
        ({"mapping": {None: "a"}}, "a table of texts"),
        ({"mapping": {(1,): "a"}}, "a table of texts"),
        ({"case": "fold"}, "one of 'auto', 'keep', 'ignore', not 'fold'"),
        ({"prefix": True}, "whole number"),
        ({"type": "date"}, "date_unit"),
        ({"edges": [1], "prefix": 1}, "prefix does not apply to a number"),
        ({"states": ["a"], "pool_below": 2}, "remove one"),
        ({"states": ["a"], "edges": [2]}, "remove one"),
        ({"states": ["a"], "otherwise": "b"}, "one of the states"),
        ("number", "must be a table"),
    ],
)
def test_invalid_settings_error_names_the_column(table, message):
    with pytest.raises(InputError, match=f"column 'age'.*{message}"):
        ColumnSettings.from_dict("age", table)


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
setting_values = (
    scalars | st.lists(scalars, max_size=3) | st.dictionaries(st.text(max_size=2), scalars)
)


@given(st.dictionaries(st.sampled_from(SETTING_NAMES), setting_values, max_size=2))
def test_arbitrary_settings_round_trip_or_raise_input_error(table):
    with contextlib.suppress(InputError):
        column_settings = ColumnSettings.from_dict("x", table)
        assert ColumnSettings.from_dict("x", column_settings.to_dict()) == column_settings


cell_texts = st.one_of(
    st.sampled_from(["", "NA", "missing", "other", "a", "A", "1,234", "1e999", "1/2/2024"]),
    st.text("019.,-/e", max_size=6),
    st.floats().map(str),
    st.dates().map(str),
)
cell_lists = st.one_of(
    st.lists(cell_texts, min_size=1, max_size=4),
    st.lists(st.floats(allow_infinity=False).map(str), min_size=13, max_size=22),
)
setting_items = st.one_of(
    st.tuples(st.just("type"), st.sampled_from(["number", "category"])),
    st.tuples(st.sampled_from(["states", "missing"]), st.lists(cell_texts, max_size=3)),
    st.tuples(st.just("mapping"), st.dictionaries(cell_texts, cell_texts, max_size=2)),
    st.tuples(st.sampled_from(["prefix", "pool_below"]), st.integers(1, 3)),
    st.tuples(st.just("date_format"), st.text("%YmdH/-(", max_size=6)),
    st.sampled_from([("date_unit", "month"), ("decimal", ","), ("case", "ignore"), ("edges", [0])]),
)


@scale_examples(300)
@given(cell_lists, cell_lists, st.lists(setting_items, max_size=3).map(dict))
def test_encoding_of_arbitrary_batches_is_stable_or_refused(earlier_cells, later_cells, table):
    try:
        first = encode_column(earlier_cells, **table)
    except InputError:
        return
    if first.unusable_columns:
        return
    encoding = first.encodings["x"]
    assert len(set(encoding.states)) == len(encoding.states)
    assert Encoding.from_dict(json.loads(json.dumps(encoding.to_dict()))) == encoding
    assert get_labels(encode_column(earlier_cells, previous=first)) == get_labels(first)
    second = encode_column(later_cells, previous=first)
    if not second.unusable_columns:
        extended_encoding = second.encodings["x"]
        truncated_encoding = dataclasses.replace(
            extended_encoding, states=extended_encoding.states[: len(encoding.states)]
        )
        assert (
            dataclasses.replace(
                truncated_encoding, **{"decimal": None, "date_format": None} | encoding.formats
            )
            == encoding
        )


@scale_examples(300)
@given(cell_lists, cell_lists, cell_texts, st.lists(setting_items, max_size=3).map(dict))
def test_records_are_encoded_independently_under_one_codebook(
    earlier_cells, later_cells, extra_cell, table
):
    try:
        first = encode_column(earlier_cells, **table)
    except InputError:
        return
    pair = [
        encode_column(batch, previous=first) for batch in (later_cells, [*later_cells, extra_cell])
    ]
    if any(ingested_batch.unusable_columns for ingested_batch in (first, *pair)):
        return
    if all(
        ingested_batch.encodings["x"].is_compatible_with(first.encodings["x"])
        for ingested_batch in pair
    ):
        assert get_labels(pair[0]) == get_labels(pair[1])[:-1]


@scale_examples(300)
@given(cell_lists, st.integers(1, 12), st.lists(setting_items, max_size=3).map(dict))
def test_declaration_reproduces_the_original_encoding(cells, repeat_count, table):
    values = [*cells, *cells[:2] * repeat_count]
    try:
        first = encode_column(values, **table)
    except InputError:
        return
    if not first.unusable_columns:
        second = encode_column(values, **first.encodings["x"].declaration.to_dict())
        assert get_labels(second) == get_labels(first)
        assert second.encodings["x"].is_declared
        assert second.encodings["x"].states == first.encodings["x"].states
