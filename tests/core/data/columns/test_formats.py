import pytest

from duobayes.core.data.columns.encoding import Encoding
from support.tables import encode_column, get_labels

DECIMAL_POINT_CELLS, DECIMAL_COMMA_CELLS = ["0.5", "2"], ["0,5", "2"]
DAY_FIRST_DATES, AMBIGUOUS_DATES = ["13/01/2024"], ["01/03/2024", "01/04/2024"]


def get_formats(ingested_batch):
    return ingested_batch.encodings["x"].formats


def test_first_file_freezes_formats_and_the_description_lists_them():
    for first, expected_text in (
        (encode_column(DECIMAL_COMMA_CELLS), 'decimal = ","'),
        (encode_column(DAY_FIRST_DATES, date_unit="month"), 'date_format = "%d/%m/%Y"'),
    ):
        encoding = first.encodings["x"]
        assert expected_text in encoding.format_summary()
        assert Encoding.from_dict(encoding.to_dict()) == encoding


def test_later_file_is_parsed_with_the_frozen_formats():
    assert get_labels(encode_column(["1,234"], encode_column(DECIMAL_POINT_CELLS))) == ["1234"]
    assert get_labels(encode_column(["1.234"], encode_column(DECIMAL_COMMA_CELLS))) == ["1234"]
    first = encode_column(DAY_FIRST_DATES, date_unit="month")
    assert get_labels(encode_column(AMBIGUOUS_DATES, first)) == ["2024-03", "2024-04"]


def test_one_nonconforming_cell_cannot_change_how_others_are_parsed():
    reason = encode_column(["1,234", "0,5"], encode_column(DECIMAL_POINT_CELLS)).unusable_columns[
        "x"
    ]
    assert "'0,5' does not fit decimal = \".\"" in reason
    first = encode_column(DAY_FIRST_DATES, date_unit="month")
    reason = encode_column([*AMBIGUOUS_DATES, "01/13/2024"], first).unusable_columns["x"]
    assert "'01/13/2024' does not fit date_format" in reason
    declared_batch = encode_column(
        AMBIGUOUS_DATES, first, date_unit="month", date_format="%m/%d/%Y"
    )
    assert (get_labels(declared_batch), get_formats(declared_batch)) == (["2024-01"] * 2, {})


@pytest.mark.parametrize(
    "later_cells", [["2024-03-31"], [f"03/{day:02}/2024" for day in range(1, 31)]]
)
def test_file_in_an_unambiguously_different_format_changes_the_codebook(later_cells):
    first = encode_column(DAY_FIRST_DATES, date_unit="month")
    second = encode_column(later_cells, first)
    assert set(get_labels(second)) == {"2024-03"}
    assert not second.encodings["x"].is_compatible_with(first.encodings["x"])


def test_unset_format_is_frozen_when_one_cell_disambiguates_another():
    first = encode_column([1, 2])
    assert get_formats(first) == get_formats(encode_column(DECIMAL_COMMA_CELLS, first)) == {}
    assert "decimal" in encode_column(["1,234"], first).unusable_columns["x"]
    assert get_formats(encode_column(["1,234", "0,5"], first)) == {"decimal": ","}
    first = encode_column(["01/01/2024"], date_unit="month")
    assert get_formats(first) == get_formats(encode_column(DAY_FIRST_DATES, first)) == {}
    assert get_formats(encode_column(DAY_FIRST_DATES + AMBIGUOUS_DATES, first)) == {
        "date_format": "%d/%m/%Y"
    }
