import itertools

import pytest

from support.tables import encode_column, get_labels

ICD9 = ["493", "493.0", "493.00", "296.2", "296.20", "401.9"]
MANY_CODES = [f"{n}.{end}" for n in range(400, 410) for end in ("0", "00")]
MULTI_SELECT_CELLS = [*"12345", *map(",".join, itertools.combinations("12345", 2))]


@pytest.mark.parametrize("codes", [ICD9, MANY_CODES * 2, [*ICD9, "V58.6"]])
def test_codes_that_differ_in_trailing_zeros_stay_distinct(codes):
    ingested_batch = encode_column(codes)
    assert get_labels(ingested_batch) == codes
    assert 'type = "number"' in ingested_batch.notes[0]
    assert get_labels(encode_column(["401.90"], ingested_batch)) == ["401.90"]


def test_number_type_parses_codes_as_numbers():
    assert encode_column(ICD9, type="number").batch.cardinalities == {"x": 3}
    codes = [f"{n}.{end}" for n in range(150, 200) for end in ("5", "50")] * 2
    assert 'type = "number"' in encode_column(codes).unusable_columns["x"]


@pytest.mark.parametrize("cells", [["1.1", "1.10"], ["493", "493.0"], ["1E3", "1000"]])
def test_merging_two_spellings_of_a_number_is_noted(cells):
    ingested_batch = encode_column(cells)
    assert ingested_batch.batch.cardinalities == {"x": 1}
    assert 'type = "category"' in ingested_batch.notes[0]


@pytest.mark.parametrize(
    "cells",
    [
        MULTI_SELECT_CELLS,
        ["1", "2", "10", "1,2", "2,10"],
        [*MULTI_SELECT_CELLS, "3,1,2", "-9"],
        ["1,2", "10,11,12"],
    ],
)
def test_multi_select_cells_are_not_parsed_as_decimals(cells):
    ingested_batch = encode_column(cells)
    assert get_labels(ingested_batch) == cells
    assert 'set decimal = ","' in ingested_batch.notes[0]


def test_decimal_commas_are_parsed_as_numbers():
    assert encode_column(MULTI_SELECT_CELLS, decimal=",").encodings["x"].kind == "bins"
    for cells in (["1,3", "2,3", "3,3"], ["0,5", "1,5"], ["1,0", "1,7"]):
        ingested_batch = encode_column(cells)
        assert (ingested_batch.encodings["x"].kind, ingested_batch.notes) == ("number", [])
    for cells in (["1", "1,5", "2,5"], ["2,1", "1,2"]):
        ingested_batch = encode_column(cells)
        assert ingested_batch.encodings["x"].kind == "number"
        assert 'set type = "category"' in ingested_batch.notes[0]


def test_multi_select_cells_in_a_later_file_exclude_a_numeric_column():
    assert (
        "may list options"
        in encode_column(MULTI_SELECT_CELLS, encode_column("123")).unusable_columns["x"]
    )


@pytest.mark.parametrize("marker", [".", ".a", ".z", ".A", "._", "#NULL!"])
@pytest.mark.parametrize("numbers", [[1, 2], [n / 2 for n in range(40)]])
def test_missing_markers_of_statistical_packages_are_empty_cells(marker, numbers):
    marker_batch, expected = encode_column([*numbers, marker]), encode_column([*numbers, ""])
    assert (marker_batch.encodings, get_labels(marker_batch)) == (
        expected.encodings,
        get_labels(expected),
    )


@pytest.mark.parametrize("marker", ["(null)", "[NULL]", "<null>"])
def test_database_null_markers_are_missing_in_numeric_columns(marker):
    assert get_labels(encode_column([*range(20), 0, marker]))[-1] == "missing"


def test_ambiguous_missing_marker_is_kept_and_noted():
    for cells in (["yes", ".a"], ["yes", "."], ["1", "NULL"]):
        ingested_batch = encode_column(cells)
        assert get_labels(ingested_batch) == cells
        assert "under missing" in ingested_batch.notes[0]
    assert get_labels(encode_column(["yes", "#NULL!"])) == ["yes", "missing"]
    assert get_labels(encode_column([1, ".a"], mapping={".a": "refused"})) == ["1", "refused"]
