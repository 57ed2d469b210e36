"""`erase`: the listed IDs are removed from every batch, with all data derived from them."""

import sqlite3
from contextlib import closing

import pytest

from duobayes import InputError, RefusedError
from duobayes.cli.formatting.reports import format_erase_report
from duobayes.cli.main import build_parser
from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.core.learn.privacy.budget import convert_epsilon_to_rho
from duobayes.core.site.audit import AuditLog
from duobayes.party.commands.add_batch import add_batch
from duobayes.party.commands.erase import erase_people, forget_batch
from duobayes.party.commands.init_holder import init_holder
from duobayes.party.config.policy import Policy
from duobayes.party.store.holder_store import Store
from duobayes.party.store.releases import ReleasedBatch
from support.holders import (
    COLUMNS,
    DECLARED_SETTINGS,
    add_statistics,
    charge_batches,
    edit_config,
    get_batch_usage,
    make_holder,
    read_all_bytes,
    write_people,
)
from support.sites import write_table

POLICY = Policy(epsilon_budget=2)


@pytest.fixture
def holder_directory(tmp_path):
    holder_directory = make_holder(tmp_path)
    towns = ["Aber" if n == 207 else "Cork" for n in range(260)]
    add_records(holder_directory, "spring", range(200, 260), town=towns)
    return holder_directory


def add_records(
    holder_directory,
    name,
    id_numbers,
    other_people=False,
    replace=False,
    returning="refuse",
    readmit=False,
    **columns,
):
    file = write_people(holder_directory.parent / "new.csv", id_numbers, **COLUMNS | columns)
    options = {"other_people": other_people, "replace": replace, "returning": returning}
    add_batch(holder_directory, file, name, accept=True, readmit=readmit, **options)


def erase_ids(holder_directory, id_numbers, yes=True):
    return erase_people(
        holder_directory, write_people(holder_directory.parent / "request.csv", id_numbers), yes
    )


def load_batches(holder_directory):
    with Store(holder_directory) as store:
        return {batch.name: batch for batch in store.list_batches()}


def record_exact_release(holder_directory):
    with Store(holder_directory) as store:
        released_batches = [
            ReleasedBatch(b.uid, "p", b.row_count, frozenset(b.cardinalities))
            for b in store.list_batches()
        ]
        store.record_release(released_batches, POLICY)


def test_erase_preview_reports_matches_and_what_peer_sees(holder_directory, capsys):
    request_path, before = (
        write_people(holder_directory.parent / "ids.csv", [3, 207, 207, 999]),
        read_all_bytes(holder_directory),
    )
    options = build_parser().parse_args(
        ["erase", str(holder_directory), "--ids", str(request_path)]
    )
    with pytest.raises(InputError, match="nothing was erased; add --yes"):
        options.run(options)
    output = capsys.readouterr().out
    assert "Found 2 IDs of the 3" in output and "1 of the batch 'spring', which leaves 59" in output
    assert "cannot tell whether you held these people" in output and "'Aber'" in output
    assert read_all_bytes(holder_directory) == before


def test_erase_removes_id_label_digests_and_shares(holder_directory):
    add_records(
        holder_directory, "spring", range(200, 261), replace=True, town=["Aber"] + ["Cork"] * 206
    )
    add_statistics(holder_directory)
    with Store(holder_directory) as store:
        charge_batches(store, ["initial", "spring"], "run", 1, POLICY)
    record_exact_release(holder_directory)
    superseded_batch = load_batches(holder_directory)["spring"]
    add_records(
        holder_directory, "spring", range(200, 262), replace=True, town=["Aber"] + ["Cork"] * 206
    )
    add_statistics(holder_directory, "second")
    old_batches = load_batches(holder_directory)
    markers = ["person-00207", "Aber"]
    markers += [
        d
        for b in (superseded_batch, old_batches["spring"])
        for d in (b.ids_digest, b.content_digest)
    ]
    assert all(marker.encode() in read_all_bytes(holder_directory) for marker in markers)

    erase_ids(holder_directory, [207])
    assert [
        marker for marker in markers if marker.encode() in read_all_bytes(holder_directory)
    ] == []
    new_batches = load_batches(holder_directory)
    assert (
        new_batches["initial"] == old_batches["initial"]
        and new_batches["spring"].uid != old_batches["spring"].uid
    )
    with (
        Store(holder_directory) as store,
        closing(sqlite3.connect(holder_directory / "store.sqlite")) as database,
    ):
        assert store.read_ids(new_batches["spring"].uid).tolist() == [
            b"person-%05d" % n for n in range(200, 262) if n != 207
        ]
        shares = database.execute("SELECT DISTINCT uid FROM blobs WHERE kind = 'moments'")
        assert shares.fetchall() == [(old_batches["initial"].uid,)]
    last_entry = AuditLog(holder_directory).read_entries()[-1]
    assert (last_entry.event, last_entry.details["rows"]) == ("erase", {"spring": 1})


def test_erase_removes_id_from_every_batch_and_preserves_other_records(holder_directory):
    add_records(holder_directory, "again", range(100, 160), returning="new")
    report = erase_ids(holder_directory, [110, 130])
    assert [erased_batch[:3] for erased_batch in report.batches] == [
        ("initial", 1, 119),
        ("again", 2, 58),
    ]
    remaining_path = write_people(
        holder_directory.parent / "rest.csv", {*range(120)} - {110}, **COLUMNS
    )
    assert add_batch(holder_directory, remaining_path, "initial").ingested.duplicate_of == "initial"


def test_erase_removes_cell_quoted_in_config_and_shrinks_id_width(tmp_path):
    ids = [*map(str, range(99)), "1234567890"]
    file = write_table(tmp_path / "a.csv", {"x": [*"abc" * 33, "secret"]}, ids)
    init_holder(holder_directory := tmp_path / "alice", "alice", file, "id", "127.0.0.1:1", None)
    assert "'secret'" in (holder_directory / "config.toml").read_text()
    erase_people(holder_directory, write_table(tmp_path / "ids.csv", {}, ids[-1:]), confirmed=True)
    assert b"secret" not in read_all_bytes(holder_directory)
    with Store(holder_directory) as store:
        assert store.read_ids(store.list_batches()[0].uid).itemsize == 2


def test_erase_parses_composite_ids_like_stored_batch(tmp_path):
    table = {"name": ["Zoë O'Neil", "Al Bo"], "born": ["1980-03-31", "1975-01-13"], "x": "ab"}
    file, holder_directory = write_table(tmp_path / "a.csv", table), tmp_path / "alice"
    init_holder(holder_directory, "alice", file, ["name:text", "born:date"], "127.0.0.1:1", None)
    request_path = write_table(tmp_path / "ids.csv", {"born": ["31MAR1980"], "name": ["ZOE ONEIL"]})
    assert erase_people(holder_directory, request_path, confirmed=False).matched_id_count == 1
    edit_config(holder_directory, '= ["name:text"', '= ["name"')
    with pytest.raises(InputError, match="another id_column"):
        erase_people(holder_directory, request_path, confirmed=True)


@pytest.mark.parametrize("other_people", [False, True])
def test_budget_usage_persists_for_remaining_and_readded_people(tmp_path, other_people):
    holder_directory = make_holder(tmp_path, settings=DECLARED_SETTINGS)
    add_records(holder_directory, "spring", range(200, 300), other_people=other_people)
    with Store(holder_directory) as store:
        charge_batches(store, ["spring"], "run", 2, POLICY)
    erase_ids(holder_directory, range(200, 250))
    add_records(holder_directory, "back", range(200, 250), readmit=True)
    with Store(holder_directory) as store:
        spent_rho = {b.name: get_batch_usage(store, b.name).rho for b in store.list_batches()}
    run_rho = convert_epsilon_to_rho(2)
    assert spent_rho == {"initial": 0, "spring": run_rho, "back": run_rho}


def test_differencing_guard_refuses_exact_release_after_small_erasure(holder_directory):
    record_exact_release(holder_directory)
    for id_numbers in ([0], range(1, 49)):
        erase_ids(holder_directory, id_numbers)
        with pytest.raises(RefusedError, match="subtracting"):
            record_exact_release(holder_directory)
    erase_ids(holder_directory, [49])
    record_exact_release(holder_directory)


def test_erase_reports_forgotten_batch_as_unchecked(holder_directory):
    add_statistics(holder_directory)
    forget_batch(holder_directory, "initial", confirmed=True)
    before = load_batches(holder_directory)
    output = format_erase_report(erase_ids(holder_directory, [3]))
    assert "Found 0 IDs" in output and "NOT erased from the forgotten 'initial'" in output
    assert load_batches(holder_directory) == before
    assert AuditLog(holder_directory).read_entries()[-1].details["unchecked"] == ["initial"]


def test_erase_keeps_empty_batch_and_warns_below_min_rows(holder_directory):
    def get_row_counts():
        return {name: batch.row_count for name, batch in load_batches(holder_directory).items()}

    output = format_erase_report(erase_ids(holder_directory, [*range(80), *range(200, 260)]))
    assert "which leaves 0. Exact runs need" in output and "40. That is below min_rows" in output
    assert get_row_counts() == {"initial": 40, "spring": 0}
    assert b"Aber" not in read_all_bytes(holder_directory)
    assert erase_ids(holder_directory, range(120)).lost_columns == list(COLUMNS)
    assert get_row_counts() == {"initial": 0, "spring": 0}
    assert not any(text in read_all_bytes(holder_directory) for text in (b"Bath", b"person-"))


def test_erase_keeps_and_reports_declared_state(tmp_path):
    towns = ["Ayr", "Bath", "Cork", "Nowhere"]
    holder_directory = make_holder(tmp_path, settings={"town": ColumnSettings(states=towns)})
    report = erase_ids(holder_directory, range(0, 120, 3))
    assert (report.lost_states, report.declared_states) == ({}, {"town": ["Ayr"]})
    assert load_batches(holder_directory)["initial"].cardinalities["town"] == 4
