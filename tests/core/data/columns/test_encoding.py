import dataclasses
import json

import pytest

from duobayes.core.data.columns.encoding import Encoding
from duobayes.core.data.files.read_table import read_table
from duobayes.core.data.ingestion import IngestOptions, ingest_table
from duobayes.core.errors import InputError
from support import SHARED_DIRECTORY, requires_shared_data
from support.tables import encode_column, get_labels, make_table


def test_none_and_na_are_ordinary_states():
    ingested_batch = encode_column(["None", "NA", "low", "?", ""])
    assert ingested_batch.encodings["x"].states == ("?", "NA", "None", "low", "missing")
    assert get_labels(ingested_batch) == ["None", "NA", "low", "?", "missing"]
    assert ingested_batch.notes == []


def test_literal_missing_merges_with_empty_cells_unless_mapped():
    ingested_batch = encode_column(["missing", ""])
    assert ingested_batch.batch.cardinalities == {"x": 1}
    assert "mapping" in ingested_batch.notes[0]
    mapped_batch = encode_column(["missing", ""], mapping={"missing": "lost"})
    assert (get_labels(mapped_batch), mapped_batch.notes) == (["lost", "missing"], [])


@pytest.mark.parametrize(
    "settings",
    [{}, {"edges": [1]}, {"prefix": 1}, {"states": ["Missing", "1", "2"], "case": "ignore"}],
)
def test_the_missing_state_is_that_of_empty_cells(settings):
    ingested_batch = encode_column([1, "", 2], **settings)
    assert ingested_batch.encodings["x"].missing_state == ingested_batch.batch.codes["x"][1]
    assert encode_column(["Missing", "NA"]).encodings["x"].missing_state is None


def test_new_states_are_appended_after_existing_states():
    first = encode_column(["m", "b"])
    second = encode_column(["z", "a", "m"], previous=first)
    assert second.encodings["x"].states == ("b", "m", "a", "z")
    assert second.batch.codes["x"].tolist() == [3, 2, 1]
    assert dataclasses.replace(second.encodings["x"], states=("b", "m")) == first.encodings["x"]


def test_declared_states_count_even_if_they_never_occur():
    first = encode_column(["a", "b"], states=["never", "b", "a"])
    assert first.batch.compute_count_table(("x",)).tolist() == [0, 1, 1]
    assert first.encodings["x"].is_declared
    assert not encode_column(["a", "b"]).encodings["x"].is_declared
    assert "'c', 'missing'" in encode_column(["c", ""], previous=first).unusable_columns["x"]
    second = encode_column(["c"], previous=first, states=["c", "never", "b", "a"])
    assert second.encodings["x"].states == ("never", "b", "a", "c")


def test_case_variants_are_kept_and_noted_unless_case_is_set():
    values = ["AA", "Aa", "aa", "b"]
    assert get_labels(encode_column(values)) == values
    assert "'AA', 'Aa', 'aa' differ only in case" in encode_column(values).notes[0]
    assert encode_column(values, case="keep").notes == []
    assert get_labels(encode_column(values, case="ignore")) == ["aa", "aa", "aa", "b"]
    assert get_labels(encode_column(["YES"], case="ignore", states=["Yes"])) == ["Yes"]


def test_unicode_punctuation_and_boolean_variants_are_merged_or_noted():
    assert encode_column(["é", "e\u0301"]).batch.cardinalities == {"x": 1}
    assert "look alike" in encode_column(["York", "York."]).notes[0]
    assert get_labels(encode_column(["true"], previous=encode_column(["TRUE", "FALSE"]))) == [
        "TRUE"
    ]


def test_missing_mapping_and_prefix_apply_in_that_order():
    values = ["E11.9", "E11", "250.0", "-99", "V1"]
    ingested_batch = encode_column(values, prefix=3, missing=[-99], mapping={"250.0": "diabetes"})
    assert get_labels(ingested_batch) == ["E11", "E11", "diabetes", "missing", "V1"]


def test_a_pooled_value_stays_pooled():
    first = encode_column([*"aaabc", ""], pool_below=2)
    assert get_labels(first) == [*"aaa", "other", "other", "missing"]
    assert get_labels(encode_column("bbba", previous=first)) == ["other"] * 3 + ["a"]


def test_column_with_more_than_64_states_is_excluded():
    full_batch = encode_column([f"s{n}" for n in range(64)] * 2)
    assert full_batch.batch.cardinalities == {"x": 64}
    assert (
        "65 different values and the limit is 64"
        in encode_column("a", full_batch).unusable_columns["x"]
    )


@pytest.mark.parametrize(
    "change", [{"prefix": 1}, {"edges": [1]}, {"type": "number"}, {"pool_below": 2}]
)
def test_settings_that_define_states_are_frozen_after_the_first_batch(change):
    first = encode_column(["ab"])
    assert (
        "fixed when it first arrived"
        in encode_column(["ab"], first, **change).unusable_columns["x"]
    )


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (range(1, 101), "looks like an ID"),
        (range(10**7, 2 * 10**7, 10**5), "looks like an ID"),
        ([f"{n:05}" for n in range(100)] * 2, "leading zeros"),
        ([f"seen by nurse {n}" for n in range(30)], "free text"),
        ([f"code{n}" for n in range(100)] * 2, "prefix"),
        ([f"{year}-01-01" for year in range(1900, 2000)], "date_unit"),
        (["", ""], "every cell is empty"),
    ],
)
def test_unusable_column_is_excluded_or_refused_if_named(values, reason):
    ingested_batch = encode_column(values)
    assert reason in ingested_batch.unusable_columns["x"]
    assert (ingested_batch.batch.codes, ingested_batch.encodings) == ({}, {})
    with pytest.raises(InputError, match=f"column 'x' .*{reason}"):
        ingest_table(make_table(x=values), IngestOptions(optional_columns=["X"]))


def test_serialized_encoding_is_stable():
    encoding = encode_column([1, -9], edges=[1.5], missing=["-9"]).encodings["x"]
    expected_json = """{"name": "x", "states": ["<=1.5", ">1.5", "missing"], "kind": "bins",
        "settings": {"edges": [1.5], "missing": ["-9"]}, "edges": [1.5]}"""
    assert json.loads(json.dumps(encoding.to_dict())) == json.loads(expected_json)
    assert Encoding.from_dict(json.loads(expected_json)) == encoding
    assert (
        encoding.format_summary()
        == "numbers in declared bins; 3 states: '<=1.5', '>1.5', 'missing'"
    )


@requires_shared_data
def test_adult_data_set_is_encoded_without_settings():
    ingested_batch = ingest_table(
        read_table(SHARED_DIRECTORY / "data" / "adult.csv.gz"), IngestOptions()
    )
    assert (
        ingested_batch.batch.row_count,
        len(ingested_batch.encodings),
        ingested_batch.unusable_columns,
    ) == (32561, 15, {})
    assert ingested_batch.encodings["age"].edges == (28, 37, 48)
    assert ingested_batch.batch.compute_count_table(("capital-gain",))[0] == 29849
    assert "(39, 40]" in ingested_batch.encodings["hours-per-week"].states
    assert "?" in ingested_batch.encodings["workclass"].states
