import pytest

from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.core.data.ingestion import IngestOptions, ingest_table
from duobayes.core.errors import InputError
from support.tables import get_labels, make_table


@pytest.mark.parametrize("prefix", ["", "patient-number-"])
def test_ids_are_text_and_order_the_rows(prefix):
    ids = [prefix + text for text in ("7.0", "é", "7", "007", "Z")]
    ingested_batch = ingest_table(make_table(ID=ids, x="abcde"), IngestOptions("id"))
    assert ingested_batch.ids.tolist() == sorted(text.encode() for text in ids)
    assert get_labels(ingested_batch) == list("dcaeb")
    assert list(ingested_batch.encodings) == ["x"]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["b", "a", "a"], "ID 'a' is repeated .* records 2 and 3"),
        (["a", ""], "record 2 has an empty ID"),
        (["a", "b" * 129], "longer than 128 bytes"),
        (["a", "é" * 65], "longer than 128 bytes"),
    ],
)
def test_duplicate_empty_or_overlong_ids_are_refused(ids, message):
    with pytest.raises(InputError, match=message):
        ingest_table(make_table(id=ids), IngestOptions("id"))


def test_id_column_must_exist_and_cannot_be_a_variable():
    with pytest.raises(InputError, match="no column 'key'"):
        ingest_table(make_table(id="ab"), IngestOptions("key"))
    with pytest.raises(InputError, match="'id' holds the IDs"):
        ingest_table(make_table(id="ab"), IngestOptions("id", optional_columns=["id"]))


@pytest.mark.parametrize(
    ("selection", "expected_columns"),
    [
        ({}, "cbA"),
        ({"optional_columns": ["a", "absent", "c"], "new_columns": []}, "cA"),
        ({"excluded_columns": ["C", "b"], "required_columns": ["b"]}, "bA"),
        ({"excluded_columns": ["c"], "new_columns": ["a", "c", "id", "absent"]}, "A"),
        ({"new_columns": []}, ""),
    ],
)
def test_selected_columns_are_read_in_file_order(selection, expected_columns):
    ingested_batch = ingest_table(
        make_table(id="12", c="ab", b="ab", A="ab"), IngestOptions("id", **selection)
    )
    assert (ingested_batch.batch.row_count, list(ingested_batch.batch.codes)) == (
        2,
        list(expected_columns),
    )
    assert ingested_batch.ignored_columns == [
        name for name in "cbA" if name not in expected_columns
    ]


def test_absent_required_column_is_refused():
    with pytest.raises(InputError, match=r"no column 'hieght' in test\.csv; did you mean"):
        ingest_table(make_table(height="ab"), IngestOptions(required_columns=["hieght"]))


def test_a_known_column_keeps_its_name():
    known_encodings = ingest_table(make_table(Sex="fm"), IngestOptions()).encodings
    rename_settings = {"gender": ColumnSettings(former_names=("sex",))}
    for header, settings in [("SEX", {}), ("Gender", rename_settings), ("sex", rename_settings)]:
        options = IngestOptions(
            settings=settings, optional_columns=settings or known_encodings, new_columns=[]
        )
        codes = ingest_table(make_table(**{header: "m"}), options, known_encodings).batch.codes
        assert {name: column.tolist() for name, column in codes.items()} == {"Sex": [1]}
    with pytest.raises(InputError, match="both the column 'Sex'"):
        ingest_table(
            make_table(Sex="f", gender="f"),
            IngestOptions(settings=rename_settings),
            known_encodings,
        )


def test_a_new_column_takes_the_files_spelling_or_its_current_name():
    settings = {"code": ColumnSettings(prefix=1), "new": ColumnSettings(former_names=("old",))}
    ingested_batch = ingest_table(
        make_table(CODE=["ab"], old="x"), IngestOptions(settings=settings)
    )
    assert (list(ingested_batch.encodings), get_labels(ingested_batch, "CODE")) == (
        ["CODE", "new"],
        ["a"],
    )


def test_names_that_differ_only_in_case_are_distinct_columns():
    known_encodings = ingest_table(make_table(a="x", A="y"), IngestOptions()).encodings
    assert (
        ingest_table(make_table(a="x"), IngestOptions(new_columns=["A"]), known_encodings).encodings
        == {}
    )
    assert (
        ingest_table(
            make_table(a="x", A="y"), IngestOptions(), {"a": known_encodings["a"]}
        ).encodings
        == known_encodings
    )
    with pytest.raises(InputError, match="exact case"):
        ingest_table(make_table(ab="x", AB="y"), IngestOptions(new_columns=["Ab"]))


def ingest_second_batch(returning, **cells):
    first = ingest_table(make_table(id="12", x="ab"), IngestOptions("id"))
    options = IngestOptions("id", returning=returning)
    return ingest_table(make_table(**cells), options, first.encodings, {"first": first})


def test_returning_ids_are_refused_unless_counted_as_new():
    refused_batch, accepted_batch = (
        ingest_second_batch(mode, id="32", x="ab") for mode in ("refuse", "new")
    )
    assert (
        refused_batch.returning_id_count,
        accepted_batch.returning_id_count,
        accepted_batch.rejection_reason,
    ) == (1, 1, None)
    assert "IDs such as '2'" in refused_batch.rejection_reason


def test_skipped_rows_add_no_states():
    ingested_batch = ingest_second_batch("skip", id="423", x="czb")
    assert (
        ingested_batch.skipped_row_count,
        ingested_batch.returning_id_count,
        ingested_batch.ids.tolist(),
    ) == (1, 0, [b"3", b"4"])
    assert (ingested_batch.encodings["x"].states, get_labels(ingested_batch)) == (
        ("a", "b", "c"),
        ["b", "c"],
    )
    empty_batch = ingest_second_batch("skip", id="21", x="yz")
    assert (empty_batch.skipped_row_count, empty_batch.batch.row_count, empty_batch.encodings) == (
        2,
        0,
        {},
    )


def test_duplicate_batch_is_detected_in_any_row_order():
    assert ingest_second_batch("refuse", x="ba", id="21").duplicate_of == "first"
    assert ingest_second_batch("refuse", x="ab", id="21").duplicate_of is None
    assert ingest_second_batch("new", x="ab", id="12").duplicate_of is None


def test_stored_content_digest_is_stable():
    ingested_batch = ingest_table(
        make_table(id=["b", "aé"], y="qp", x=[1, ""]), IngestOptions("id")
    )
    digest = "cf42b8be776d7c9b95a0ed50fae7be1456d207c2c16104fc3b1648aeb39599c1"
    assert ingested_batch.content_digest == digest
