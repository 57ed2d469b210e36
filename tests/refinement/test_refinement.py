"""Refinement end to end: the commands, their output, and changes to the batches."""

import json

import pytest
import tomlkit

import duobayes
from duobayes import InputError, RefusedError, Result
from duobayes.party.commands.add_batch import add_batch
from duobayes.party.commands.erase import drop_batch
from support.marks import mark_slow
from support.refinement import (
    FAMILIES,
    ORDER,
    add_batch_files,
    assert_same_result,
    drop_columns,
    learn_in_plaintext,
    open_sites,
    sample_table,
)
from support.sites import HOLDERS, run_cli

K2_SETTINGS = {"order": ORDER, "parameters": "exact"}


def test_simulate_equals_local_for_successive_batches(tmp_path, write_batch):
    tables = (
        drop_columns(sample_table(500, 1), "d"),
        drop_columns(sample_table(400, 2), "a"),
        drop_columns(sample_table(300, 3), "bdf"),
    )
    batches = [write_batch(table) for table in tables]
    options = "--id", "id", "--order", ",".join(ORDER), "--parameters", "exact", "--out"
    file_options = [argument for b in batches for argument in ("--alice", b.alice, "--bob", b.bob)]
    private = run_cli("simulate", *file_options, *options, tmp_path / "private")
    plaintext = run_cli("local", *(b.joined for b in batches), *options, tmp_path / "clear")
    assert_same_result(Result.load(tmp_path / "private"), Result.load(tmp_path / "clear"))
    for name, completed_process in {"private": private, "clear": plaintext}.items():
        result = json.loads((tmp_path / name / "result.json").read_text())
        assert [(r["rows"], r["dropped_rows"]) for r in result["runs"]] == [
            (500, 0),
            (900, 0),
            (1200, 0),
        ]
        assert "Never seen together in one batch:\n  a and d\n" in completed_process.stdout


def test_refine_reports_added_and_removed_variables_and_arcs(tmp_path, write_batch, run_command):
    old_batch, new_batch = (
        write_batch(drop_columns(sample_table(400, 1), "c")),
        write_batch(drop_columns(sample_table(2000, 2), "f")),
    )
    with open_sites(tmp_path, old_batch) as sites:
        driver = sites.root / "driver", "--study", "s", "--force", "--out", tmp_path / "out"
        run_command(
            "learn", *driver, "--order", "a,b,d,e,f", "--require", "a", "f", "--structure", "exact"
        )
        for holder in HOLDERS:
            file = getattr(new_batch, holder)
            offer = ["--offer", "c"] if holder == "alice" else []
            run_command("add", sites.root / holder, file, "--batch", "new", "--accept", *offer)
        output = run_command("refine", *driver, "--order", "a,b,c,d,e,f")
        for line in ("new variable   c", "new arc        b → c", "arc gone       b → d", "c and f"):
            assert f"  {line}\n" in output
        for holder in HOLDERS:
            run_command("drop", sites.root / holder, "--batch", "initial", "--yes")
        output = run_command("refine", *driver)
        assert "  variable gone  f\n" in output
        assert "  arc gone       a → f\n" in output
    assert (
        Result.load(tmp_path / "out").parents
        == learn_in_plaintext(new_batch, order=ORDER[:-1]).parents
    )


def test_refine_without_new_data_is_no_op(sites, old_batch, multiplied_row_counts):
    first = sites.driver.learn("study", **K2_SETTINGS)
    add_batch_files(sites, "again", old_batch)
    multiplied_row_counts.clear()
    files = [*sites.root.glob("*/store.sqlite"), *sites.root.glob("driver/studies/*")]
    before = [file.read_bytes() for file in files]
    refined = sites.driver.refine("study")
    assert_same_result(refined, first)
    assert refined.runs == first.runs
    assert "Nothing is new" in refined.warnings[-1]
    assert not multiplied_row_counts
    assert [file.read_bytes() for file in files] == before


def test_local_counts_duplicate_file_once(old_batch):
    assert_same_result(learn_in_plaintext(old_batch, old_batch), learn_in_plaintext(old_batch))


@pytest.mark.parametrize(
    ("setting", "suggested_option"), [("order", "--order"), mark_slow("columns", "--columns")]
)
def test_new_column_is_excluded_until_plan_lists_it(
    tmp_path, write_batch, new_batch, setting, suggested_option
):
    old_batch = write_batch(drop_columns(sample_table(600, 1), "c"))
    with open_sites(tmp_path, old_batch) as sites:
        sites.driver.learn("study", **{setting: list("abdef")})
        add_batch_files(sites, "new", new_batch)
        result = sites.driver.refine("study")
        assert_same_result(
            result, learn_in_plaintext(old_batch, new_batch, **{setting: list("abdef")})
        )
        (warning,) = result.warnings
        assert "'c'" in warning
        assert suggested_option in warning
        with pytest.raises(RefusedError, match="'g'"):
            sites.driver.refine("study", **{setting: [*ORDER, "g"]})
        result = sites.driver.refine("study", **{setting: ORDER})
    assert_same_result(result, learn_in_plaintext(old_batch, new_batch, **{setting: ORDER}))
    assert (result.changes.added_variables, result.warnings) == (["c"], [])


def test_forbidden_arc_stays_absent_after_refinement(tmp_path, write_batch):
    tables = [sample_table(300, seed) for seed in (1, 2)]
    old_batch, new_batch = (write_batch({**table, "b": table["a"]}) for table in tables)
    with open_sites(tmp_path, old_batch) as sites:
        sites.driver.learn("study", order=ORDER, forbid=[("a", "b")])
        add_batch_files(sites, "new", new_batch)
        assert sites.driver.refine("study").parents["b"] == []


def test_batch_at_only_one_holder_is_named_in_error(sites, old_batch, new_batch):
    sites.driver.learn("study", **K2_SETTINGS)
    add_batch(sites.root / "bob", new_batch.bob, "spring")
    with pytest.raises(InputError, match="only bob has the batch 'spring'"):
        sites.driver.refine("study")
    add_batch(sites.root / "alice", new_batch.alice, "spring")
    assert_same_result(
        sites.driver.refine("study"), learn_in_plaintext(old_batch, new_batch, **K2_SETTINGS)
    )


@pytest.mark.slow
def test_dropping_batch_removes_its_states_from_scores(sites, old_batch, write_batch):
    sites.driver.learn("study", **K2_SETTINGS)
    add_batch_files(
        sites,
        "odd",
        write_batch(sample_table(900, 2, {**FAMILIES, "f": ["a"]}, dict.fromkeys(ORDER, 4))),
    )
    assert sites.driver.refine("study").parents["f"]
    for holder in HOLDERS:
        drop_batch(sites.root / holder, "odd", confirmed=True)
    result, expected = sites.driver.refine("study"), learn_in_plaintext(old_batch, **K2_SETTINGS)
    assert_same_result(result, expected)
    assert result.states == expected.states


@pytest.mark.parametrize("holder", ["alice", mark_slow("bob")])
def test_replacing_batch_at_one_holder_recomputes_its_statistics(
    sites, new_batch, write_batch, multiplied_row_counts, holder
):
    add_batch_files(sites, "new", new_batch)
    sites.driver.learn("study", **K2_SETTINGS)
    table, ids = sample_table(600, seed=1), [f"p0-{row:05}" for row in range(600)]
    column = {"alice": "a", "bob": "f"}[holder]
    corrected = write_batch({**table, column: sample_table(600, seed=3)[column]}, ids=ids)
    add_batch(sites.root / holder, getattr(corrected, holder), "initial", replace=True)
    multiplied_row_counts.clear()
    assert_same_result(
        sites.driver.refine("study"), learn_in_plaintext(corrected, new_batch, **K2_SETTINGS)
    )
    assert 600 in multiplied_row_counts


@pytest.mark.slow
def test_column_that_changes_owner_is_recounted(tmp_path, write_batch):
    table, ids = sample_table(500, seed=1), [f"p{row}" for row in range(500)]
    # Both holders have a column f, and only Alice's depends on b.
    versions = {
        "alice": write_batch({**table, "f": table["b"]}, "acef", ids),
        "bob": write_batch(table, ids=ids),
    }
    with open_sites(tmp_path, versions["alice"]._replace(bob=versions["bob"].bob)) as sites:
        for run_index, owner in enumerate(("alice", "bob", "alice")):
            for holder, names in {"alice": "ace", "bob": "bd"}.items():
                path = sites.root / holder / "config.toml"
                config = tomlkit.parse(path.read_text())
                config["offer"] = list(names + "f" * (holder == owner))
                path.write_text(tomlkit.dumps(config))
            run = sites.driver.refine if run_index else sites.driver.learn
            assert_same_result(
                run("study", **K2_SETTINGS), learn_in_plaintext(versions[owner], **K2_SETTINGS)
            )


@pytest.mark.parametrize(("returning", "row_count"), [("skip", 900), mark_slow("new", 1000)])
def test_returning_ids_are_handled_as_in_plaintext(
    sites, old_batch, write_batch, returning, row_count
):
    overlapping = write_batch(
        sample_table(400, seed=2), ids=[f"p0-{row:05}" for row in range(500, 900)]
    )
    sites.driver.learn("study", **K2_SETTINGS)
    with pytest.raises(InputError, match="counted twice"):
        add_batch_files(sites, "new", overlapping)
    with pytest.raises(InputError, match="counted twice"):
        learn_in_plaintext(old_batch, overlapping)
    add_batch_files(sites, "new", overlapping, returning=returning)
    result = sites.driver.refine("study")
    assert result.runs[-1].rows == row_count
    assert_same_result(
        result, learn_in_plaintext(old_batch, overlapping, returning=returning, **K2_SETTINGS)
    )


@pytest.mark.slow
def test_simulate_accepts_first_batch_with_only_ids_at_one_holder(write_batch, new_batch):
    old_batch = write_batch(drop_columns(sample_table(300, seed=1), "bdf"))
    holder_files = [old_batch.alice, new_batch.alice], [old_batch.bob, new_batch.bob]
    assert_same_result(
        duobayes.simulate(*holder_files, id="id", **K2_SETTINGS),
        learn_in_plaintext(old_batch, new_batch, **K2_SETTINGS),
    )
