"""Options for reading files, on every command, and files that must not be overwritten."""

import json

import pytest

import duobayes
from support.marks import mark_slow
from support.sites import run_cli

CSV_TEMPLATE = "junk~junk~junk\nid~{0}~{0}2\n~Which town?~Why?\n" + "".join(
    f"{n}~{'Köln' if n % 2 else 'Ulm'}~a\n" for n in range(12)
)
FILE_OPTIONS = "--encoding cp1252 --separator ~ --header-row 2 --odd-rows skip"


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "xy":
        (tmp_path / f"{name}.csv").write_text(CSV_TEMPLATE.format(name), encoding="cp1252")
    (tmp_path / "n.json").write_text(
        json.dumps(
            {"format": 1, "parents": {"x": []}, "states": {"x": ["a"]}, "counts": {"x": [1]}}
        )
    )


@pytest.mark.parametrize(
    "command",
    [
        "local x.csv --id id --out new",
        mark_slow("simulate --alice x.csv --bob y.csv --id id --order x,y --out new"),
        "split x.csv --alice a.csv --bob b.csv",
        "merge x.csv x.csv --returning new --out new",
        "score x.csv n.json",
    ],
)
def test_commands_accept_file_options(command):
    assert "skipped row 3" in run_cli(*command.split(), *FILE_OPTIONS.split()).stderr


def test_init_and_add_take_file_options_per_file():
    init_command = "init h --name h --data x.csv --id id --listen 127.0.0.1:7001 --offer x"
    assert "Köln" in run_cli(*init_command.split(), *FILE_OPTIONS.split()).stdout
    add_arguments = ["add", "h", "x.csv", "--batch", "later", "--returning", "new"]
    assert "--encoding cp1252" in run_cli(*add_arguments, check=False).stderr
    assert "12" in run_cli(*add_arguments, *FILE_OPTIONS.split()).stdout


def test_data_source_options_apply_per_file(tmp_path):
    first = duobayes.DataSource(
        "x.csv", encoding="cp1252", separator="~", header_row=2, odd_rows="skip"
    )
    (tmp_path / "later.csv").write_text("x\nKöln\n", encoding="utf-8")
    result = duobayes.local([first, "later.csv"], order=["x"])
    assert (list(result.states["x"]), result.counts["x"].tolist()) == (["Köln", "Ulm"], [7, 6])


@pytest.mark.parametrize(
    "command",
    [
        "sample n.json --rows 1 --out old",
        f"split x.csv --alice new --bob old {FILE_OPTIONS}",
        f"merge x.csv x.csv --returning new --out old {FILE_OPTIONS}",
    ],
)
def test_existing_file_is_replaced_only_with_force(tmp_path, command):
    (existing_path := tmp_path / "old").write_text("precious")
    process = run_cli(*command.split(), check=False)
    assert (
        process.returncode == 2 and "old exists" in process.stderr and "--force" in process.stderr
    )
    assert existing_path.read_text() == "precious" and not (tmp_path / "new").exists()
    run_cli(*command.split(), "--force")
    assert "x" in existing_path.read_text()


@pytest.mark.parametrize("command", ["split d.csv --alice a --bob b", "merge d.csv d.csv --out a"])
def test_split_and_merge_reject_duplicate_column_names(tmp_path, command):
    (tmp_path / "d.csv").write_text("x,y,y\na,1,2\n")
    assert "has this name twice" in run_cli(*command.split(), check=False).stderr
