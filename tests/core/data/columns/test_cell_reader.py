"""Under a private codebook, the state of a cell depends on no other cell."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from privacy.checks import assert_no_leak, expect_leak

from duobayes.core.data.columns.cell_reader import CellReader
from duobayes.core.data.columns.encoding import MISSING, OTHER, Encoding
from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.core.data.ingestion import IngestOptions, ingest_table
from duobayes.core.data.private_records import PrivateOptions
from support.tables import make_table

CELL_TEXTS = [
    *("", ".", "NA", "#NULL!", "missing", "other", "<5", "1e999", "-0", "007", "7", "2", "1,2"),
    *("1,5", "1.5", "1.234", "1,234", "1234", "1.234,5", "1,234.5", "1 234"),
    *("100", "100.0", "100.00", "200.0", "493.0", "493.00", "yes", "Yes", "TRUE", "true"),
    *("é", "e\u0301", "E11.9", "01/02/2020", "13/02/2020", "02/13/2020", "2020-02-01 10:00"),
]
CELLS = st.sampled_from(CELL_TEXTS) | st.text("0123456789.,-e/ a", max_size=6).map(str.strip)
MONTHS = ("2020-01", "2020-02")
DECLARED_SETTINGS = {
    "edges": {"edges": [1.3, 150]},
    "large edges": {"edges": [1000, 1300]},
    "edges and decimal": {"edges": [1.3, 150], "decimal": ","},
    "edges and mapping": {"edges": [3, 150], "mapping": {"<5": "2", "1234": "2"}, "missing": ["7"]},
    "numeric states": {"states": ["100.0", "200.0", "1234", "1.234"]},
    "number type": {"type": "number", "states": ["1.5", "100", "1234", "1.234"]},
    "codes": {"states": ["493.0", "493.00", "007", "rest"], "otherwise": "rest"},
    "case": {"states": ["yes", "true", "é"], "case": "ignore"},
    "prefix": {"states": ["E11", "493", "100"], "prefix": 3},
    "years": {"states": ["2020"], "date_unit": "year"},
    "months": {"states": MONTHS, "date_unit": "month", "date_format": "%d/%m/%Y"},
}
SELECTED_ENCODINGS = {
    "text": Encoding("x", ("100.0", "yes", "1,234", OTHER, MISSING)),
    "numbers": Encoding("x", ("1.234", "100", "1234", MISSING), kind="number", decimal=","),
    **{
        f"bins with {name}": Encoding(
            "x",
            ("<=1.3", "(1.3, 150]", ">150", MISSING),
            kind="bins",
            edges=(1.3, 150),
            decimal=mark,
        )
        for name, mark in (("point", "."), ("comma", ","))
    },
    "dates": Encoding(
        "x", (*MONTHS, MISSING), ColumnSettings(date_unit="month"), "date", date_format="%m/%d/%Y"
    ),
}


def read_private_states(cells, name):
    """Ingest `cells` without any budget, under the declared or the frozen codebook `name`."""
    if known_encoding := SELECTED_ENCODINGS.get(name):
        settings, known_encodings = known_encoding.settings, {"x": known_encoding}
    else:
        settings, known_encodings = ColumnSettings.from_dict("x", DECLARED_SETTINGS[name]), {}
    options = IngestOptions(
        settings={"x": settings}, required_columns=["x"], private=PrivateOptions(0, known_encodings)
    )
    private = ingest_table(make_table(x=cells), options).private
    return private.encodings["x"], private.batch.codes["x"].tolist()


def check_cells_are_independent(cells, name):
    encoding, states = read_private_states(cells, name)
    for cell, state in zip(cells, states, strict=True):
        assert_no_leak(
            read_private_states([cell], name) == (encoding, [state]),
            f"the state of {cell!r} depends on other cells",
        )


@pytest.mark.parametrize("name", [*DECLARED_SETTINGS, *SELECTED_ENCODINGS])
@given(cells=st.lists(CELLS, min_size=2, max_size=6))
@example(cells=CELL_TEXTS)
@example(cells=["1.234", "1,5"])
@example(cells=["1,234", "1.5"])
@example(cells=["100", "100.0", "100.00", "200.0"])
@example(cells=["01/02/2020", "13/02/2020"])
def test_cell_has_same_state_alone_and_in_any_column(name, cells):
    check_cells_are_independent(cells, name)


def test_decimal_mark_inferred_from_column_is_detected(monkeypatch):
    original = CellReader.parse_values

    def parse_with_inferred_mark(reader, *_):
        return original(reader, "," if "1,5" in reader.texts else ".")

    monkeypatch.setattr(CellReader, "parse_values", parse_with_inferred_mark)
    with expect_leak("depends on other cells"):
        check_cells_are_independent(["1.234", "1,5"], "edges")


@pytest.mark.parametrize(
    ("name", "expected_labels"),
    [
        ("edges", {"1.234": "<=1.3", "1,5": "(1.3, 150]", "<5": MISSING, "1234": ">150"}),
        ("large edges", {"1.234": "(1000, 1300]", "1,234": "(1000, 1300]", "1.5": "<=1000"}),
        ("numeric states", {"100.00": "100.0", "200": "200.0", "300": MISSING, "": MISSING}),
        ("text", {"yes": "yes", "maybe": OTHER, "": MISSING}),
        ("dates", {"01/02/2020": "2020-01", "13/02/2020": "2020-02", "soon": MISSING}),
    ],
)
def test_cells_get_expected_labels(name, expected_labels):
    encoding, states = read_private_states([*expected_labels], name)
    assert [encoding.states[state] for state in states] == [*expected_labels.values()]
