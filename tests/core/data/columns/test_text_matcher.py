import pytest

from support.tables import encode_column, get_labels

ICD9 = ["493", "493.0", "493.00", "296.2", "296.20", "401.9"]


@pytest.mark.parametrize("template", ["{}", "{}.0", "{}.00", "{},0", "{}.000", "{}.", "{}e+00"])
def test_settings_match_a_number_in_any_format(template):
    hours, sex = ([template.format(n) for n in numbers] for numbers in ([-9, 5, 45], [9, 1, 2]))
    assert get_labels(encode_column(hours, missing=["-9"], edges=[10])) == [
        "missing",
        "<=10",
        ">10",
    ]
    mapped_batch = encode_column(sex, missing=["9.0"], mapping={"1": "male", "2": "female"})
    assert (get_labels(mapped_batch), mapped_batch.notes) == (["missing", "male", "female"], [])
    assert get_labels(encode_column(sex, states=["1", "2", "9"])) == ["9", "1", "2"]


def test_decimal_mark_determines_whether_a_grouped_number_matches_a_setting():
    settings = {"missing": ["9999"], "edges": [10]}
    assert get_labels(encode_column(["9,999", "1.5"], **settings))[0] == "missing"
    assert get_labels(encode_column(["9,999", "1,5"], **settings))[0] == "<=10"
    assert "set decimal" in encode_column(["9,999", "1"], **settings).unusable_columns["x"]


@pytest.mark.parametrize("cell", ["true", "True", "TRUE"])
def test_settings_match_booleans_in_any_case(cell):
    assert get_labels(encode_column([cell], mapping={"True": "yes"})) == ["yes"]


@pytest.mark.parametrize(
    "cells",
    [["1900-01-01 00:00:00", "2024-03-31"], ["01JAN1900", "31MAR2024"], ["1/1/1900", "3/31/2024"]],
)
def test_settings_match_dates(cells):
    ingested_batch = encode_column(cells, missing=["1900-01-01", -9], date_unit="year")
    assert get_labels(ingested_batch) == ["missing", "2024"]


def test_settings_match_codes_only_literally():
    assert get_labels(encode_column(["09", "9"], missing=["9"])) == ["09", "missing"]
    assert get_labels(encode_column([2**60 + 1], missing=[2**60])) == [str(2**60 + 1)]
    assert get_labels(encode_column(ICD9, mapping={"493": "asthma"})) == ["asthma", *ICD9[1:]]
    truncated_batch = encode_column(["250.00", "401.9"], prefix=3, mapping={"250.0": "diabetes"})
    assert get_labels(truncated_batch) == ["250", "401"]
    categorical_batch = encode_column(
        ["1.0", "1"], type="category", mapping={"1": "a", "1.0": "1.0"}
    )
    assert get_labels(categorical_batch) == ["1.0", "a"]


def test_float_formatted_integers_in_a_later_file_match_existing_states():
    first = encode_column([1, 2], type="category")
    assert get_labels(encode_column(["1.0", "2.0", ""], first)) == ["1", "2", "missing"]
    first = encode_column(["1.1", "2"], type="category")
    assert get_labels(encode_column(["1.10", "2.0"], first)) == ["1.10", "2.0"]


def test_a_setting_that_matches_nothing_is_noted_once():
    first = encode_column(["Refused", "a"], missing=["refused"], mapping={"a": "b"})
    assert "no cell of this file is 'refused', which" in first.notes[0]
    assert encode_column(["Refused"], first).notes == []
