"""`score FILE RESULT` reads the file by the result's bins."""

import pytest

from support.commands import run_in_process
from support.sites import write_table


def write_ages(path, ages):
    return write_table(path, {"age": ages, "retired": [int(age > 60) for age in ages]})


@pytest.mark.parametrize("network_file", ["result.json", "network.bif"])
def test_score_uses_edges_of_result_and_not_quartiles_of_file(tmp_path, network_file):
    training_path = write_ages(tmp_path / "training.csv", [*range(1, 81)] * 5)
    run_in_process("local", training_path, "--order", "age,retired", "--out", tmp_path / "out")
    settings_path = tmp_path / "settings.toml"
    settings_path.write_text("[columns.age]\nedges = [20, 40, 60]\n")
    test_path = write_ages(tmp_path / "test.csv", [*range(1, 81), *[*range(55, 75)] * 10])
    output, expected_output = (
        run_in_process("score", test_path, tmp_path / "out" / network_file, *options).stdout
        for options in ([], ["--column-settings", settings_path])
    )
    assert output == expected_output
