import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from duobayes.core.data.columns.bins import compute_quantile_edges
from duobayes.core.data.columns.encoding import UnusableColumnError
from duobayes.core.data.columns.numbers import make_decimal_detector, parse_numbers
from support.tables import encode_column, get_labels

ONE_TO_TWENTY = [*range(1, 21)] * 2


def parse_with_inferred_mark(texts):
    return parse_numbers(texts, make_decimal_detector(None, is_first_file=True))


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1.5", "-.5", "+2", "1e3", "−4", "NA", "?"], [1.5, -0.5, 2, 1000, -4, np.nan, np.nan]),
        (["1,5", "1,234", "1.000,25"], [1.5, 1.234, 1000.25]),
        (["1,234", "1,234,567", "12,34,567"], [1234, 1234567, 1234567]),
        (["1,234.5", "1'000", "2\u202f000"], [1234.5, 1000, 2000]),
        (["1.234", "2.500", "0"], [1.234, 2.5, 0]),
        (["0,123", "7"], [0.123, 7]),
    ],
)
def test_number_formats_are_parsed(texts, values):
    np.testing.assert_array_equal(parse_with_inferred_mark(texts), values)


@pytest.mark.parametrize(
    ("texts", "reason"),
    [
        (["1,234", "5,678"], "'1,234' could have three decimals"),
        (["1.234", "567"], "'1.234' could have three decimals"),
        (["1.5", "2,5"], "'2,5' does not agree with that of '1.5'"),
        (["1", "<5", "1_0", "inf"], "'<5', '1_0', 'inf'"),
        (["1e999"], "too large"),
    ],
)
def test_ambiguous_or_invalid_numbers_are_refused(texts, reason):
    with pytest.raises(UnusableColumnError, match=reason):
        parse_with_inferred_mark(texts)


def test_decimal_setting_resolves_ambiguity():
    values = [f"{n},500" for n in ONE_TO_TWENTY]
    assert "decimal" in encode_column(values).unusable_columns["x"]
    assert encode_column(values, decimal=",").encodings["x"].edges == (5.5, 10.5, 15.5)
    assert encode_column(values, decimal=".").encodings["x"].edges == (5500, 10500, 15500)


def test_few_distinct_numbers_become_states_in_any_format():
    ingested_batch = encode_column(["10", "2,0", "2", "0,5", "NA", ""])
    assert ingested_batch.encodings["x"].states == ("0.5", "2", "10", "NA", "missing")
    assert get_labels(encode_column(["2.0", "x"], previous=ingested_batch)) == ["2", "x"]
    assert encode_column(range(12)).batch.cardinalities == {"x": 12}
    assert encode_column(range(13)).batch.cardinalities == {"x": 4}
    assert get_labels(encode_column(["01", "1"])) == ["01", "1"]
    assert encode_column([2**60, 2**60 + 1]).batch.cardinalities == {"x": 2}


def test_bins_are_right_closed_and_frozen():
    first = encode_column(ONE_TO_TWENTY)
    assert first.batch.compute_count_table(("x",)).tolist() == [10, 10, 10, 10]
    assert "'(5, 10]'" in first.notes[0]
    second = encode_column([-1, 5, 5.01, 99, "NA"], previous=first)
    assert get_labels(second) == ["<=5", "<=5", "(5, 10]", ">15", "missing"]
    assert second.encodings["x"].states == (*first.encodings["x"].states, "missing")
    assert not second.encodings["x"].is_declared
    assert encode_column([1], previous=second).batch.cardinalities == {"x": 5}


def test_declared_edges_define_the_states():
    encoding = encode_column([30], edges=[18, 65]).encodings["x"]
    assert encoding.is_declared and encoding.states == ("<=18", "(18, 65]", ">65")


def test_one_non_numeric_cell_does_not_make_a_column_categorical():
    assert "'#DIV/0!'" in encode_column([*ONE_TO_TWENTY, "#DIV/0!"]).unusable_columns["x"]
    assert (
        get_labels(encode_column([*ONE_TO_TWENTY, "#DIV/0!"], missing=["#DIV/0!"]))[-1] == "missing"
    )
    assert encode_column([*ONE_TO_TWENTY, "X"], type="category").batch.cardinalities == {"x": 21}


@given(st.lists(st.integers(1, 9), min_size=13, max_size=30), st.integers(0, 12), st.booleans())
def test_no_bin_is_empty_and_a_dominant_value_has_a_separate_bin(
    counts, dominant_index, has_dominant
):
    counts[dominant_index] += sum(counts) * has_dominant
    values = np.arange(len(counts), dtype=float)
    edges = compute_quantile_edges(values, np.array(counts))
    bins = np.searchsorted(edges, values)
    assert 1 <= len(edges) <= 3
    assert set(bins) == set(range(len(edges) + 1))
    assert not has_dominant or (bins == bins[dominant_index]).sum() == 1


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=5), st.sampled_from(".,")
)
def test_floats_round_trip(values, decimal_mark):
    assert (
        parse_numbers([repr(v).replace(".", decimal_mark) for v in values], decimal_mark).tolist()
        == values
    )


@given(st.lists(st.text("0019.,-+−e '\n٣²", max_size=7), max_size=3))
def test_arbitrary_text_is_parsed_or_reported_as_unusable(texts):
    with contextlib.suppress(UnusableColumnError):
        assert len(parse_with_inferred_mark(texts)) == len(texts)
