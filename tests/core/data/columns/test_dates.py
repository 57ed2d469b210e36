import pytest

from support.tables import encode_column, get_labels


@pytest.mark.parametrize(
    ("unit", "label"),
    [
        ("year", "2024"),
        ("quarter", "2024-Q1"),
        ("month", "2024-03"),
        ("day", "2024-03-31"),
        ("month_of_year", "03"),
        ("weekday", "7-Sun"),
    ],
)
def test_date_unit_determines_the_label(unit, label):
    assert get_labels(encode_column(["2024-03-31", "NA"], date_unit=unit)) == [label, "missing"]


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-31T23:59:01.5+02:00",
        "31mar2024 13:45:00.000",
        "31MAR2024:13:45:00",
        "31MAR2024:13:45:00.25",
        "20240331",
        "Sunday, March 31, 2024",
        "31-MAR-2024 13:45:00.00",
        "31-MAR-2024 01.45.00.000000 PM",
        "2024-03-31 13:45:00.0000000 +02:00",
        "Mar 31 2024  1:45PM",
        "2024-03-31 13:45:00 CEST",
        "3/31/2024, 1:05 PM",
        "31.03.2024",
        "3/31/2024 1:05 PM",
        "31MAR2024",
        "Mar 31, 2024",
    ],
)
def test_date_formats_are_parsed(text):
    assert get_labels(encode_column([text], date_unit="day")) == ["2024-03-31"]


@pytest.mark.parametrize("marker", [".", ".a", "#NULL!", "NaT", "0000-00-00 00:00:00"])
def test_missing_date_markers_become_the_missing_state(marker):
    assert get_labels(encode_column(["31mar2024", marker], date_unit="year")) == ["2024", "missing"]


def test_two_digit_years_need_a_format_and_serial_dates_are_refused():
    sas_cells = ["31MAR24:13:45:00"]
    assert "date_format" in encode_column(sas_cells, date_unit="year").unusable_columns["x"]
    assert get_labels(encode_column(sas_cells, date_unit="year", date_format="%d%b%y")) == ["2024"]
    for serial_date in ("23466", "13931222400"):
        assert (
            "count days or seconds"
            in encode_column([serial_date], date_unit="year").unusable_columns["x"]
        )


def test_ambiguous_day_month_order_is_never_inferred():
    assert "date_format" in encode_column(["01/02/2024"], date_unit="month").unusable_columns["x"]
    assert get_labels(encode_column(["01/02/2024"], date_unit="year")) == ["2024"]
    assert (
        get_labels(encode_column(["01/02/2024", "13/02/2024"], date_unit="day"))[0] == "2024-02-01"
    )
    declared_batch = encode_column(["01/02/24"], date_unit="month", date_format="%m/%d/%y")
    assert get_labels(declared_batch) == ["2024-01"]


@pytest.mark.parametrize("invalid_cell", ["2024-02-30", "13/02/2024", "soon"])
def test_invalid_date_is_named_in_the_error(invalid_cell):
    assert (
        repr(invalid_cell)
        in encode_column(["2024-01-01", invalid_cell], date_unit="year").unusable_columns["x"]
    )
