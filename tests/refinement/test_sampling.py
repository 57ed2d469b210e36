"""The sampling merge through real daemons, `simulate` and `local`."""

import numpy as np
import pytest

from duobayes import InputError, RefusedError, Result
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.merge import private_merge
from duobayes.core.mpc.session import Session
from support.marks import mark_slow
from support.refinement import (
    ORDER,
    add_batch_files,
    assert_counts_match_file,
    assert_same_result,
    concatenate_tables,
    drop_columns,
    forget_at_holders,
    get_labelled_counts,
    learn_in_plaintext,
    open_sites,
    sample_table,
)
from support.sites import HOLDERS, run_cli

SAMPLING_SETTINGS = {"order": ORDER, "merge": "sample", "parameters": "exact"}


def generate_deterministic_table(row_count, seed):
    """Alice's e and Bob's f are functions of one column of each holder."""
    table = sample_table(row_count, seed)
    table["e"] = np.where((table["a"] == "m") & (table["d"] == "m"), "m", "x")
    table["f"] = np.where((table["b"] == "m") | (table["c"] == "m"), "m", "x")
    return table


def omit_columns(first, second, absent_columns):
    """Return both tables without `absent_columns`, and the true rows that Fig. 1 retains."""
    recorded = drop_columns(first, absent_columns[0]), drop_columns(second, absent_columns[1])
    common = drop_columns(recorded[0], absent_columns[1])
    keys = [list(zip(*(table[name] for name in common), strict=True)) for table in recorded]
    retained_tables = []
    for table_index, table in enumerate((first, second)):
        row_mask = np.array(
            [
                not absent_columns[table_index] or key in keys[1 - table_index]
                for key in keys[table_index]
            ]
        )
        retained_tables.append({name: column[row_mask] for name, column in table.items()})
    return *recorded, concatenate_tables(*retained_tables)


@pytest.mark.parametrize(
    ("absent_columns", "order"),
    [
        mark_slow(("e", ""), ORDER),
        mark_slow(("", "f"), ORDER),
        mark_slow(("ef", ""), []),
        (("e", "f"), ORDER),
    ],
)
def test_sampling_merge_imputes_deterministic_columns_exactly(
    tmp_path, write_batch, absent_columns, order
):
    first, second, true_batch = map(
        write_batch,
        omit_columns(
            generate_deterministic_table(120, 1),
            generate_deterministic_table(45, 2),
            absent_columns,
        ),
    )
    settings = {**SAMPLING_SETTINGS, "order": order}
    with open_sites(tmp_path, first) as sites:
        sites.driver.learn("study")
        add_batch_files(sites, "new", second)
        result = sites.driver.refine("study", **settings)
    expected = learn_in_plaintext(first, second, **settings, score="bic")
    assert_same_result(result, expected)
    assert_counts_match_file(true_batch.joined, result)
    assert result.runs[-1].dropped_rows == 165 - expected.runs[-1].rows > 0
    assert result.never_together == ([("e", "f")] if all(absent_columns) else [])


@pytest.mark.slow
def test_simulate_merges_by_sampling(tmp_path, write_batch):
    first, second, true_batch = map(
        write_batch,
        omit_columns(
            generate_deterministic_table(300, 1), generate_deterministic_table(60, 2), "ef"
        ),
    )
    file_options = [
        argument for b in (first, second) for argument in ("--alice", b.alice, "--bob", b.bob)
    ]
    options = "--order", ",".join(ORDER), "--merge", "sample", "--parameters", "exact"
    output = run_cli(
        "simulate", *file_options, "--id", "id", *options, "--out", tmp_path / "out"
    ).stdout
    expected = learn_in_plaintext(first, second, **SAMPLING_SETTINGS)
    assert_counts_match_file(true_batch.joined, expected)
    assert_same_result(Result.load(tmp_path / "out"), expected)
    assert f"dropped {360 - expected.runs[-1].rows} rows" in output
    assert "Never seen together in one batch:\n  e and f\n" in output


@pytest.fixture
def partial_batch(write_batch):
    """Of its 100 rows, 60 have a state of a that no donor has."""
    table = drop_columns(sample_table(100, seed=2), "f")
    table["a"][40:] = "k"
    return write_batch(table)


def test_dropped_rows_are_audited_before_they_are_opened(sites, partial_batch, monkeypatch):
    last_entries, reveal = {}, Session.reveal_shares

    def reveal_and_record(session, opening, *arguments, **options):
        exchange, holder = session.channel.exchange_messages, HOLDERS[session.party_id]

        def record_and_exchange(*message):
            last_entries[holder] = sites.read_audit_log(holder)[-1]
            session.channel.exchange_messages = exchange
            return exchange(*message)

        if opening is Disclosure.DROPPED_ROWS:
            session.channel.exchange_messages = record_and_exchange
        return reveal(session, opening, *arguments, **options)

    monkeypatch.setattr(Session, "reveal_shares", reveal_and_record)
    add_batch_files(sites, "partial", partial_batch)
    (run,) = sites.driver.learn("study", **SAMPLING_SETTINGS).runs
    assert (run.rows, run.dropped_rows) == (640, 60)
    for holder in HOLDERS:
        entry = last_entries[holder]
        assert (entry.event, entry.run) == ("disclosure", run.run_id)
        assert entry.details["what"] == Disclosure.DROPPED_ROWS.value


@pytest.mark.parametrize("holder", ["alice", mark_slow("bob")])
def test_min_rows_applies_to_retained_rows(tmp_path, write_batch, holder):
    first, second = sample_table(80, seed=1), sample_table(80, seed=2)
    first["a"][20:], second["a"][20:] = "p", "k"
    first, second = (
        write_batch(drop_columns(first, "cde")),
        write_batch(drop_columns(second, "cdf")),
    )
    with open_sites(tmp_path, first) as sites:
        add_batch_files(sites, "new", second)
        retained_row_count = learn_in_plaintext(first, second, merge="sample").runs[-1].rows
        sites.set_policy(holder, min_rows=retained_row_count + 1)
        with pytest.raises(RefusedError, match=f"{holder} refused") as refusal:
            sites.driver.learn("study", merge="sample")
        assert refusal.value.rule == "min_rows"
        assert Disclosure.SELECTIONS.value not in get_logged_disclosures(sites)
        sites.set_policy(holder, min_rows=retained_row_count)
        assert sites.driver.learn("study", merge="sample").runs[-1].rows == retained_row_count


def get_logged_disclosures(sites, start_index=0):
    return {entry.details.get("what") for entry in sites.read_audit_log("alice")[start_index:]}


@pytest.mark.parametrize(
    "expected_error", ["forgotten", mark_slow("3 different sets"), mark_slow("at most 650")]
)
def test_unsupported_sampling_merge_is_refused_before_any_opening(
    sites, partial_batch, write_batch, monkeypatch, expected_error
):
    sites.driver.learn("study", order=ORDER)
    add_batch_files(sites, "partial", partial_batch)
    if expected_error == "forgotten":
        forget_at_holders(sites, "initial", ["bob"])
    elif expected_error == "3 different sets":
        add_batch_files(sites, "third", write_batch(drop_columns(sample_table(100, seed=3), "a")))
    else:
        monkeypatch.setattr(private_merge, "MAX_MERGED_ROWS", 650)
    start_index = len(sites.read_audit_log("alice"))
    with pytest.raises(InputError, match=f"{expected_error}.*use --merge statistics"):
        sites.driver.refine("study", merge="sample")
    manifest_disclosures = {Disclosure.OFFER.value, Disclosure.EXACT_CODEBOOKS.value}
    assert get_logged_disclosures(sites, start_index) - {None} == manifest_disclosures
    assert sites.driver.refine("study").settings.merge == "statistics"


@pytest.mark.slow
def test_equal_columns_need_no_merge_even_if_forgotten(sites, old_batch, new_batch):
    sites.driver.learn("study", **SAMPLING_SETTINGS)
    forget_at_holders(sites, "initial")
    add_batch_files(sites, "new", new_batch)
    assert_same_result(
        sites.driver.refine("study"), learn_in_plaintext(old_batch, new_batch, order=ORDER)
    )


def test_local_sampling_merge_is_reproducible_with_seed(
    tmp_path, old_batch, write_batch, run_command
):
    files = old_batch.joined, write_batch(drop_columns(sample_table(400, seed=2), "ef")).joined

    def compute_counts(seed):
        options = "--id", "id", "--merge", "sample", "--force", "--out", tmp_path / "out"
        run_command("local", *files, *options, "--seed", seed)
        return get_labelled_counts(Result.load(tmp_path / "out"))

    assert compute_counts(1) == compute_counts(1) != compute_counts(2)
