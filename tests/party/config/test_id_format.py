"""Composite IDs and their format, from a holder's configuration to a run."""

import pytest

import duobayes
from duobayes.cli.formatting.reports import format_add_report, format_init_report
from duobayes.core.errors import InputError
from duobayes.party.commands.add_batch import add_batch, read_ids
from duobayes.party.commands.init_holder import init_holder
from duobayes.party.config.holder_config import load_config
from duobayes.party.store.holder_store import Store
from duobayes.party.store.inspection import find_holder_problems
from support.holders import edit_config, write_people
from support.sites import Sites, run_cli, write_table


@pytest.fixture
def write_csv(tmp_path):
    return lambda stem, **columns: write_table(tmp_path / f"{stem}.csv", columns)


@pytest.fixture
def holder_directory(tmp_path, write_csv):
    source = write_csv("a", Name=["Zoë", "Al"], born=["31/03/1980", "01/02/1990"], x="ab")
    init_holder(tmp_path / "h", "h", source, ["name:text", "born:date"], "h:1", None)
    return tmp_path / "h"


def test_date_format_is_frozen_and_excluded_from_id_format(holder_directory, write_csv):
    config = load_config(holder_directory)
    assert (config.id_column, config.offer) == (("Name:text", "born:date:%d/%m/%Y"), ("x",))
    assert config.id_format == ("text", "date")
    for born in ("01/02/1990", "1990-02-01"):
        with pytest.raises(InputError, match="counted twice"):
            add_batch(holder_directory, write_csv("b", name=["AL"], born=[born]), "spring")
    with pytest.raises(InputError, match="'01/13/1990' does not fit"):
        add_batch(
            holder_directory, write_csv("b", name="ab", born=["01/02/1990", "01/13/1990"]), "spring"
        )
    edit_config(holder_directory, "born:date:%d/%m/%Y", "born:date")
    with pytest.raises(InputError, match="as born:date:%m/%d/%Y"):
        add_batch(
            holder_directory, write_csv("b", name="ab", born=["01/02/1990", "01/13/1990"]), "spring"
        )


def test_id_list_is_normalised_like_stored_ids(holder_directory, write_csv):
    request_path = write_csv("erase", why="xyz", born=["01/02/1990"] * 3, name=["al", "A.L.", "Bo"])
    with Store(holder_directory) as store:
        stored_ids = store.read_ids(store.list_batches()[0].uid).tolist()
    assert read_ids(load_config(holder_directory), request_path).tolist() == [
        stored_ids[0],
        b"bo|1990-02-01",
    ]


@pytest.mark.parametrize(
    ("new_id_column", "is_stale"),
    [('["a", "b:text"]', True), ('["b", "a"]', True), ('"a"', True), ('["a", "renamed"]', False)],
)
def test_id_column_edit_marks_stored_ids_stale_unless_only_renamed(
    tmp_path, write_csv, new_id_column, is_stale
):
    init_holder(tmp_path / "h", "h", write_csv("a", a="12", b="34"), ["a", "b"], "h:1", None)
    edit_config(tmp_path / "h", '["a", "b"]', new_id_column)
    assert (
        any("id_column was edited" in str(p) for p in find_holder_problems(tmp_path / "h"))
        == is_stale
    )


def test_run_fails_after_id_column_edit_until_every_batch_is_replaced(tmp_path, write_csv):
    batches = {
        "initial": (write_csv("a", id=["01", "02"], x="ab"), write_csv("b", id="12", y="ab")),
        "spring": (write_csv("c", id="34", x="ab"), write_csv("d", id="34", y="ab")),
    }
    with Sites(tmp_path, *batches["initial"]) as sites:
        sites.add_batch("spring", *batches["spring"])
        for holder in ("alice", "bob"):
            edit_config(tmp_path / holder, 'id_column = "id"', 'id_column = "id:digits"')
        with pytest.raises(InputError, match="another id_column"):
            add_batch(tmp_path / "alice", write_csv("e", id="5"), "summer")
        for name, files in batches.items():
            with pytest.raises(InputError, match="duobayes check"):
                sites.driver.learn("study", parameters="exact")
            sites.add_batch(name, *files, replace=True)
        assert sites.driver.learn("study", parameters="exact").runs[-1].rows == 4


def test_init_add_and_simulate_warn_of_lost_leading_zeros(tmp_path, write_csv, caplog):
    ids = range(9980, 10060)
    source = write_csv("a", id=ids, x="ab" * 40)
    report = init_holder(tmp_path / "h", "h", source, "id", "h:1", None)
    add_report = add_batch(tmp_path / "h", write_csv("b", id=[123, 45678]), "spring")
    duobayes.local(source, id="id")
    assert not caplog.text
    duobayes.simulate(source, write_csv("c", id=ids), id="id")
    for text in (format_init_report(report), format_add_report(add_report), caplog.text):
        assert "lost leading zeros" in text


def test_every_command_accepts_composite_id(tmp_path, write_csv):
    site_numbers, member_numbers = [n % 2 for n in range(40)], [n // 2 for n in range(40)]
    x = ["yes" if n % 3 else "no" for n in range(40)]
    alice = write_csv("a", site=site_numbers, no=member_numbers, x=x)
    bob = write_csv(
        "b", y=x[::-1], member=[f"{n:04}" for n in member_numbers[::-1]], place=site_numbers[::-1]
    )
    pooled_path, output_options = (
        write_csv("p", site=site_numbers, no=member_numbers, x=x, y=x),
        ["--out", tmp_path / "out", "--force"],
    )
    id_options = ["--id", "site", "--id", "no:digits"]
    run_cli(
        "simulate",
        "--alice",
        alice,
        "--bob",
        bob,
        *id_options,
        "--bob-id",
        "place",
        "--bob-id",
        "member:digits",
        *output_options,
    )
    private = duobayes.Result.load(tmp_path / "out")
    run_cli("local", pooled_path, *id_options, *output_options)
    assert (
        private.parents == duobayes.Result.load(tmp_path / "out").parents == {"x": [], "y": ["x"]}
    )

    later_path = write_csv("l", site="10", no=["099", "00"], x=["no", "no"])
    run_cli(
        "merge",
        pooled_path,
        later_path,
        *id_options,
        "--returning",
        "skip",
        "--out",
        tmp_path / "m.csv",
    )
    assert (tmp_path / "m.csv").read_text().splitlines()[-1] == "1,099,no,no"
    run_cli(
        "init",
        tmp_path / "h",
        "--name",
        "h",
        "--data",
        alice,
        *id_options,
        "--listen",
        "h:1",
        "--offer-all",
    )
    assert load_config(tmp_path / "h").id_format == ("exact", "digits")


def test_simulate_requires_same_id_format_for_both_holders(tmp_path):
    source = write_people(tmp_path / "a.csv", range(3))
    with pytest.raises(InputError, match="same kinds"):
        duobayes.simulate(source, source, alice_id="id:text", bob_id="id")
    with pytest.raises(InputError, match="--id, or --alice-id and --bob-id"):
        duobayes.simulate(source, source, alice_id="id")
