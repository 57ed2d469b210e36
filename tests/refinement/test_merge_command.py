"""`duobayes merge` matches rows by their encoded states, and writes the cells verbatim."""

import csv

import pytest

from duobayes import InputError
from support.marks import mark_slow
from support.refinement import (
    ORDER,
    assert_counts_match_file,
    drop_columns,
    learn_in_plaintext,
    sample_table,
)
from support.sites import write_table


@pytest.fixture
def run_merge(tmp_path, run_command):
    """Merge two tables or files, and return the written rows and the command's output."""

    def run_merge(first, second, *options):
        files = [
            write_table(tmp_path / f"{name}.csv", table) if isinstance(table, dict) else table
            for name, table in (("first", first), ("second", second))
        ]
        output = run_command("merge", *files, *options, "--force", "--out", tmp_path / "merged.csv")
        with (tmp_path / "merged.csv").open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file)), output

    return run_merge


@pytest.mark.parametrize(
    "absent_columns", [mark_slow(("e", "")), mark_slow(("", "ef")), mark_slow(("c", "f")), ("", "")]
)
def test_merge_samples_same_rows_as_local_for_same_seed(
    tmp_path, write_batch, run_merge, absent_columns
):
    first = write_batch(
        drop_columns(sample_table(300, 1), absent_columns[0]),
        ids=[str(n) for n in range(300, 0, -1)],
    )
    second = write_batch(drop_columns(sample_table(80, 2), absent_columns[1]))
    rows, output = run_merge(first.joined, second.joined, "--seed", 7)
    expected = learn_in_plaintext(first, second, order=ORDER, merge="sample", seed=7)
    assert_counts_match_file(tmp_path / "merged.csv", expected)
    assert f"dropped {expected.runs[-1].dropped_rows} " in output
    assert run_merge(first.joined, second.joined, "--seed", 7)[0] == rows
    assert (run_merge(first.joined, second.joined, "--seed", 8)[0] != rows) == any(absent_columns)


def test_merge_writes_cells_verbatim(run_merge):
    ages = [f"{20 + n % 40}.50" for n in range(80)]
    first = {
        "id": [f"{n:04}" for n in range(80, 0, -1)],
        "age": ages,
        "remark": [f'said "{n}", twice' for n in range(80)],
        "weight": [f"{float(age) + 30:.2f}" for age in ages],
        "smoke": ["", "NA"] * 40,
    }
    second = {
        "AGE": ["21", "58.25", "22"],
        "Smoke": ["NA", "", "never seen"],
        "ID": ["x", "y", "z"],
    }
    rows, output = run_merge(first, second)
    assert list(rows[0]) == list(first)
    assert {name: [row[name] for row in rows[:80]] for name in first} == first
    younger_row, older_row = rows[80:]
    assert [younger_row[name] for name in ("id", "age", "remark", "smoke")] == ["x", "21", "", "NA"]
    # No age is in both files, but their quartile bins are.
    assert younger_row["weight"] in first["weight"][1:10:2]
    assert older_row["weight"] in first["weight"][30:40:2]
    assert "dropped 1 " in output
    assert "not filled in: 'id', 'remark'" in output


def test_merge_does_not_impute_ids(run_merge):
    rows, _ = run_merge({"id": [1, 2], "a": "xy", "b": "uv"}, {"a": "yx", "c": "pq"})
    assert [list(row.values()) for row in rows] == [
        ["1", "x", "u", "q"],
        ["2", "y", "v", "p"],
        ["", "y", "v", "p"],
        ["", "x", "u", "q"],
    ]


def test_column_settings_determine_which_rows_match(tmp_path, run_merge):
    (tmp_path / "settings.toml").write_text("[columns.code]\nprefix = 3\n")
    tables = {"code": ["E11.9", "I10"], "a": "xy"}, {"code": ["E11.2", "J45"], "b": "uv"}
    with pytest.raises(InputError, match="would drop every row"):
        run_merge(*tables)
    assert not (tmp_path / "merged.csv").exists()
    rows, _ = run_merge(*tables, "--column-settings", tmp_path / "settings.toml")
    assert [list(row.values()) for row in rows] == [["E11.9", "x", "u"], ["E11.2", "x", "u"]]


def test_merge_rejects_skips_or_keeps_returning_ids_as_configured(run_merge):
    tables = {"nr": [1, 2], "a": "xy"}, {"nr": [2, 3], "a": "yx"}
    with pytest.raises(InputError, match="counted twice"):
        run_merge(*tables, "--id", "nr")
    rows, output = run_merge(*tables, "--id", "nr", "--returning", "skip")
    assert [row["nr"] for row in rows] == ["1", "2", "3"]
    assert "Skipped 1 " in output
    assert len(run_merge(*tables, "--id", "nr", "--returning", "new")[0]) == 4


def test_merge_never_overwrites_its_input(old_batch, new_batch, run_command):
    with pytest.raises(InputError, match="would overwrite"):
        run_command("merge", old_batch.joined, new_batch.joined, "--out", new_batch.joined)
