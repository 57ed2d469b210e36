import pickle

import pytest

from duobayes.cli.formatting.reports import format_add_report
from duobayes.cli.main import build_parser
from duobayes.core.errors import InputError, UnavailableError
from duobayes.core.site.audit import AUDIT_FILE, AuditLog
from duobayes.party.commands.add_batch import add_batch
from duobayes.party.commands.erase import drop_batch, forget_batch
from duobayes.party.config.holder_config import CONFIG_FILE, load_config
from duobayes.party.store.holder_store import Store
from duobayes.party.store.inspection import find_stale_columns
from support.corruption import limit_file_size
from support.holders import (
    COLUMNS,
    add_statistics,
    edit_config,
    make_holder,
    read_all_bytes,
    write_people,
)


@pytest.fixture
def holder_directory(tmp_path):
    return make_holder(tmp_path)


@pytest.fixture
def write_csv(tmp_path):
    def write_csv(id_numbers=range(200, 260), **columns):
        return write_people(tmp_path / "later.csv", id_numbers, **(columns or COLUMNS))

    return write_csv


def load_batches(holder_directory):
    with Store(holder_directory) as store:
        return store.list_batches()


def load_states(holder_directory):
    with Store(holder_directory) as store:
        return {name: encoding.states for name, encoding in store.read_encodings().items()}


def load_stale_columns(holder_directory):
    with Store(holder_directory) as store:
        return find_stale_columns(load_config(holder_directory), store)


def test_file_with_fewer_columns_does_not_require_accept(holder_directory, write_csv):
    report = add_batch(holder_directory, write_csv(SMOKE=["yes"]), "spring")
    assert (report.changed, report.absent_columns) == (True, ["age", "town"])
    assert (
        add_batch(
            holder_directory,
            write_csv(range(300, 310), unread=range(999)),
            "x",
        ).ingested.batch.row_count
        == 10
    )
    assert [b.cardinalities for b in load_batches(holder_directory)[1:]] == [{"smoke": 2}, {}]


def test_new_states_and_columns_require_accept(holder_directory, write_csv):
    edit_config(holder_directory, "[policy]", "# Agreed on 3 May\n[policy]")
    source, before = (
        write_csv(town=["Aber", "Cork"], diet=["a", "b"]),
        read_all_bytes(holder_directory),
    )
    preview = add_batch(holder_directory, source, "spring", dry_run=True, offer=["diet"])
    assert (preview.new_states, list(preview.new_columns)) == ({"town": ["Aber"]}, ["diet"])
    assert "--accept" in format_add_report(preview)
    assert not add_batch(holder_directory, source, "spring", dry_run=True, accept=True).changed
    options = build_parser().parse_args(
        ["add", str(holder_directory), str(source), "--batch", "spring", "--offer", "diet"]
    )
    with pytest.raises(InputError, match=r"(?s)--accept.*'diet'.*'Aber'"):
        options.run(options)
    assert read_all_bytes(holder_directory) == before

    add_batch(holder_directory, source, "spring", accept=True, offer=["diet"])
    assert load_states(holder_directory)["town"] == ("Ayr", "Bath", "Cork", "Aber")
    assert [batch.cardinalities["town"] for batch in load_batches(holder_directory)] == [3, 4]
    assert load_config(holder_directory).offer == ("smoke", "age", "town", "diet")
    assert "# Agreed on 3 May" in (holder_directory / CONFIG_FILE).read_text()


def test_explicit_offer_includes_only_listed_columns(tmp_path, write_csv):
    holder_directory = make_holder(tmp_path, ["smoke"])
    edit_config(holder_directory, '"smoke",', '"smoke", "BMI",')
    source = write_csv(**COLUMNS, diet=["a", "b"], bmi=["low", "high"])
    report = add_batch(holder_directory, source, "spring", accept=True, offer=["Diet"])
    assert report.ingested.ignored_columns == ["age", "town"]
    assert list(
        load_config(holder_directory).select_offered_columns(load_states(holder_directory))
    ) == ["smoke", "diet", "bmi"]
    with pytest.raises(InputError, match="no column 'height'"):
        add_batch(holder_directory, source, "summer", offer=["height"])


def test_withdrawn_column_is_not_offered_again_automatically(holder_directory, write_csv):
    edit_config(holder_directory, '"town",', "")
    add_batch(holder_directory, holder_directory.parent / "initial.csv", "initial", replace=True)
    assert add_batch(
        holder_directory, write_csv(), "spring", accept=True
    ).ingested.ignored_columns == ["town"]
    assert b"Bath" not in read_all_bytes(holder_directory)


def test_offered_column_that_becomes_unusable_has_no_exact_codes(holder_directory, write_csv):
    before = load_states(holder_directory)
    report = add_batch(holder_directory, write_csv(age=["old", "young"]), "spring")
    assert "until they are fixed and read again:\n  'age'" in format_add_report(report)
    batch = load_batches(holder_directory)[1]
    assert (batch.cardinalities, batch.unread_columns) == ({}, ["age"])
    assert load_states(holder_directory) == before


def test_adding_same_records_is_idempotent(holder_directory, write_csv):
    add_batch(holder_directory, write_csv(range(500, 560), town=["Aber"]), "spring", accept=True)
    add_statistics(holder_directory)
    reordered_path = write_csv(reversed(range(120)), **dict(reversed(COLUMNS.items())))
    for _ in range(2):
        before = read_all_bytes(holder_directory)
        for name in ("initial", "other"):
            assert "'initial' already" in format_add_report(
                add_batch(holder_directory, reordered_path, name)
            )
        assert read_all_bytes(holder_directory) == before
        forget_batch(holder_directory, "initial", confirmed=True)


def test_returning_ids_are_rejected_skipped_or_added_as_configured(holder_directory, write_csv):
    source = write_csv(range(110, 130), town=["Aber"] * 120 + ["Ayr"] * 10)
    with pytest.raises(InputError, match=r"'person-00110'.*counted twice"):
        add_batch(holder_directory, source, "spring", accept=True)
    report = add_batch(holder_directory, source, "spring", returning="skip")
    assert (
        report.ingested.batch.row_count,
        report.ingested.skipped_row_count,
        len(load_states(holder_directory)["town"]),
    ) == (
        10,
        10,
        3,
    )
    assert not add_batch(holder_directory, source, "spring", returning="skip").changed
    # Whether a batch appears must not show that all of its IDs were known.
    add_batch(holder_directory, source, "again", returning="skip")
    with Store(holder_directory) as store:
        row_counts = [store.get_batch_by_name("again", v).row_count for v in ("exact", "private")]
    assert row_counts == [0, 20]
    report = add_batch(holder_directory, source, "summer", returning="new", accept=True)
    assert (report.ingested.batch.row_count, report.ingested.returning_id_count) == (20, 20)


def test_pickled_error_contains_no_records(holder_directory, write_csv):
    with pytest.raises(InputError) as refusal:
        add_batch(holder_directory, write_csv(range(110, 130)), "spring")
    pickled = pickle.dumps(refusal.value)
    assert str(pickle.loads(pickled)) == str(refusal.value)
    assert b"person-00129" not in pickled


def test_id_that_shares_prefix_with_stored_id_is_new(holder_directory, tmp_path):
    (tmp_path / "b.csv").write_text("id,smoke\nperson-000010,no\nperson-0001,no\nz,no\n")
    assert (
        add_batch(holder_directory, tmp_path / "b.csv", "spring").ingested.returning_id_count == 0
    )


def test_changed_content_requires_replace_and_keeps_batch_index(holder_directory, write_csv):
    add_batch(holder_directory, write_csv(), "spring")
    add_statistics(holder_directory)
    old_batch = load_batches(holder_directory)[0]
    with pytest.raises(InputError, match="--replace"):
        add_batch(holder_directory, write_csv(range(110)), "initial")
    with pytest.raises(InputError, match="no batch 'intial' to replace"):
        add_batch(holder_directory, write_csv(range(110)), "intial", replace=True)
    add_batch(holder_directory, write_csv(range(110)), "initial", replace=True)
    new_batch = load_batches(holder_directory)[0]
    assert (new_batch.name, new_batch.row_count, new_batch.uid != old_batch.uid) == (
        "initial",
        110,
        True,
    )
    with Store(holder_directory) as store:
        assert store.list_statistics_tags(new_batch.uid) == []


def test_replacing_with_records_of_other_batch_warns_of_double_counting(
    holder_directory, write_csv
):
    add_batch(holder_directory, write_csv(), "spring")
    preview = format_add_report(
        add_batch(holder_directory, write_csv(), "initial", replace=True, dry_run=True)
    )
    assert preview.startswith("Would store 60 rows in place of")
    assert "counted twice" in preview


def test_replace_applies_edited_settings(holder_directory, write_csv):
    source = holder_directory.parent / "initial.csv"
    edit_config(holder_directory, "[columns.age]", "[columns.age]\nedges = [40]")
    assert load_stale_columns(holder_directory) == ["age"]
    assert list(add_batch(holder_directory, source, "initial", replace=True).reencoded) == ["age"]
    assert (load_stale_columns(holder_directory), len(load_states(holder_directory)["age"])) == (
        [],
        2,
    )
    assert "declared bins" in (holder_directory / CONFIG_FILE).read_text()

    add_batch(holder_directory, write_csv(), "spring")
    edit_config(holder_directory, "edges = [40]", "edges = [50]")
    with pytest.raises(InputError, match="drop"):
        add_batch(holder_directory, source, "initial", replace=True)


def test_mapping_may_be_extended_but_not_remap_stored_label(holder_directory, write_csv):
    edit_config(holder_directory, "[columns.town]", '[columns.town]\nmapping = { Bath = "Ayr" }')
    with pytest.raises(InputError, match="drop 'initial'"):
        add_batch(holder_directory, write_csv(), "spring", accept=True)
    edit_config(holder_directory, "{ Bath =", "{ Air =")
    with pytest.raises(InputError, match="--accept"):
        add_batch(holder_directory, write_csv(town=["Air"]), "spring")
    add_batch(holder_directory, write_csv(town=["Air"]), "spring", accept=True)
    assert (load_stale_columns(holder_directory), load_states(holder_directory)["town"]) == (
        [],
        ("Ayr", "Bath", "Cork"),
    )


def test_former_name_resolves_to_stored_column(holder_directory, write_csv):
    edit_config(holder_directory, "[columns.town]", '[columns.city]\nformer_names = ["town"]')
    edit_config(holder_directory, '"town",', '"city",')
    assert load_stale_columns(holder_directory) == []
    add_batch(holder_directory, write_csv(city=["Ayr"]), "spring")
    assert load_batches(holder_directory)[1].cardinalities == {"town": 3}
    assert "town" in load_config(holder_directory).select_offered_columns(
        load_states(holder_directory)
    )


def test_failed_add_leaves_store_and_offer_unchanged(holder_directory, write_csv):
    source, before = write_csv(range(200, 20_000), diet=["a", "b"]), load_batches(holder_directory)
    size = (holder_directory / "store.sqlite").stat().st_size
    with limit_file_size(size), pytest.raises(UnavailableError, match="disk"):
        add_batch(holder_directory, source, "spring", accept=True, offer=["diet"])
    assert (load_batches(holder_directory), load_config(holder_directory).offer) == (
        before,
        tuple(COLUMNS),
    )
    assert AuditLog(holder_directory).read_entries()[-1].event == "change_failed"


def test_forget_requires_confirmed_statistics(holder_directory):
    add_statistics(holder_directory, confirmed=False)
    with pytest.raises(InputError, match="confirmed"):
        forget_batch(holder_directory, "initial", confirmed=True)


@pytest.mark.parametrize("row_count", [60, 20_000])
def test_forget_removes_ids_from_every_file(tmp_path, write_csv, row_count):
    holder_directory = make_holder(tmp_path, row_count=row_count)
    add_statistics(holder_directory)
    preview = forget_batch(holder_directory, "initial", confirmed=False)
    assert (preview.variable_set_count, preview.lost_columns) == (2, ["age", "town"])
    markers = [b"person-", b"\0\1\2" * 15, b"\xaa" * 7]  # IDs, town codes, match mask
    assert all(marker in read_all_bytes(holder_directory) for marker in markers)
    with Store(holder_directory) as daemon_store:
        forget_batch(holder_directory, "initial", confirmed=True)
        add_statistics(holder_directory, "a run that was under way")
        assert not any(marker in read_all_bytes(holder_directory) for marker in markers)
        (batch,) = daemon_store.list_batches()
        assert daemon_store.read_moments(batch.uid, "run")["smoke",] == [7]
        with pytest.raises(UnavailableError, match="forgotten"):
            daemon_store.read_ids(batch.uid)
    assert "could not be checked" in format_add_report(
        add_batch(holder_directory, write_csv(range(5)), "spring")
    )
    with pytest.raises(InputError, match="counted twice"):
        add_batch(holder_directory, write_csv(range(row_count), smoke=["no"]), "summer")


def test_drop_removes_labels_and_columns_of_batch(holder_directory, write_csv):
    before = load_states(holder_directory)
    # No label is frequent enough for the private codebook, which outlasts its batch.
    source = write_csv(range(200, 204), town=["Aber"], diet=["vegan", "other"])
    add_batch(holder_directory, source, "spring", accept=True, offer=["diet"])
    preview = drop_batch(holder_directory, "spring", confirmed=False)
    assert (preview.lost_columns, preview.lost_states) == (["diet"], {"town": ["Aber"]})
    assert len(load_batches(holder_directory)) == 2
    drop_batch(holder_directory, "spring", confirmed=True)
    assert load_states(holder_directory) == before
    assert not any(
        text in read_all_bytes(holder_directory) for text in (b"Aber", b"vegan", b"person-002")
    )


def test_changes_are_audited_without_data(holder_directory, write_csv):
    add_batch(holder_directory, write_csv(town=["Aber"]), "spring", accept=True)
    add_batch(holder_directory, write_csv(town=["Ayr"]), "spring", replace=True)
    add_statistics(holder_directory)
    forget_batch(holder_directory, "initial", confirmed=True)
    drop_batch(holder_directory, "spring", confirmed=True)
    events = [entry.event for entry in AuditLog(holder_directory).read_entries()]
    assert events[:2] + events[3::2] == ["init", "add", "add", "replace", "forget", "drop"]
    assert events[2::2] == ["intent"] * 4
    assert not any(
        text in (holder_directory / AUDIT_FILE).read_text() for text in ("person", "Aber", "Ayr")
    )
