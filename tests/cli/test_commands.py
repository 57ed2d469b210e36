"""The single-machine commands, run as subprocesses."""

import json
import math
import os
import pty
import shutil
import subprocess
import sys
import termios

import pytest

from duobayes.core.network.asia import ASIA
from duobayes.core.network.formats.bif import to_bif
from support import ROOT
from support.marks import mark_slow, mark_slow_except
from support.sites import COMMAND, run_cli, write_table

ORDER = ",".join(ASIA.sort_topologically())
EXAMPLE_SCRIPTS = sorted(path.name for path in ROOT.glob("examples/*.py"))


@pytest.fixture(scope="module")
def sample_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sample")
    (directory / "asia.bif").write_text(to_bif(ASIA))
    run_cli("sample", "asia.bif", "--rows", 3000, "--seed", 1, "--out", "all.csv", cwd=directory)
    run_cli("split", "all.csv", "--alice", "a.csv", "--bob", "b.csv", cwd=directory)
    return directory


@pytest.fixture
def data_directory(sample_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(sample_directory, tmp_path, dirs_exist_ok=True)


def read_result(directory):
    return json.loads((directory / "result.json").read_text())


def test_demo_learns_asia_and_exported_model_answers_query(tmp_path):
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader

    assert (
        "equivalence classes: 0" in run_cli("demo", "--out", tmp_path, new_interpreter=True).stdout
    )
    assert {c: set(p) for c, p in read_result(tmp_path)["parents"].items()} == {
        c: set(p) for c, p in ASIA.parents.items()
    }
    model = BIFReader(str(tmp_path / "network.bif")).get_model()
    posterior = VariableElimination(model).query(["lung"], {"smoke": "yes", "dysp": "yes"})
    # 0.1483 in the true network; about 14,000 rows match, so the standard error is 0.003.
    assert posterior.get_value(lung="yes") == pytest.approx(0.1483, abs=0.01)


def test_simulate_and_local_agree_under_score_and_compare(data_directory):
    process = run_cli(
        *f"simulate --alice a.csv --bob b.csv --id ID --order {ORDER} --out p".split()
    )
    run_cli("local", "all.csv", "--order", ORDER, "--out", "c")
    private, plaintext = read_result(data_directory / "p"), read_result(data_directory / "c")
    assert private["format"] == 2 and private["parents"] == plaintext["parents"]
    (run,) = private["runs"]
    assert (run["rows"], run["dropped_rows"]) == (3000, 0)
    assert run["bytes"] > 10_000 and run["round_trips"] > 10 and run["seconds"] > 0
    assert "either" in process.stdout and process.stderr == ""
    assert sorted(path.name for path in (data_directory / "p").iterdir()) == [
        "arcs.csv",
        "evidence.csv",
        "network.dot",
        "network.svg",
        "report.html",
        "result.json",
    ]
    assert (data_directory / "c/network.bif").exists()
    assert (
        "equivalence classes: 0" in run_cli("compare", "p/result.json", "c/network.xmlbif").stdout
    )
    scores = [
        run_cli("score", "all.csv", n).stdout.split()[-1] for n in ("p/result.json", "asia.bif")
    ]
    assert -7500 < float(scores[1]) <= float(scores[0]) < -6000


def test_options_override_and_extend_plan_file(data_directory):
    (data_directory / "plan.toml").write_text(
        'max_parents = 1\nscore = "bdeu"\n'
        'tiers = [["dysp"], ["bronc"]]\nforbid = [["lung", "either"]]'
    )
    run_cli(
        *["local", "all.csv", "--plan", "plan.toml", "--score", "k2", "--out", "c"],
        "--forbid",
        "either",
        "lung",
    )
    result = read_result(data_directory / "c")
    parents = result["parents"]
    assert result["settings"]["score"] == "k2" and max(map(len, parents.values())) == 1
    assert "lung" not in parents["either"] and "either" not in parents["lung"]
    assert "bronc" not in parents["dysp"]


def test_column_settings_apply_to_local_and_simulate(tmp_path):
    columns = {"n": range(200), "big": [n >= 150 for n in range(200)]}
    run_cli(
        "split",
        write_table(tmp_path / "x.csv", columns),
        "--alice",
        "a",
        "--bob",
        "b",
        cwd=tmp_path,
    )
    (tmp_path / "s.toml").write_text("[columns.n]\nedges = [149]")
    common_options = [
        "--column-settings",
        "s.toml",
        "--parameters",
        "exact",
        "--force",
        "--out",
        ".",
    ]
    for command in ("local x.csv", "simulate --alice a --bob b --id id"):
        run_cli(*command.split(), *common_options, cwd=tmp_path)
        assert read_result(tmp_path)["states"]["n"] == ["<=149", ">149"]


def test_different_id_sets_require_intersect(data_directory):
    lines = (data_directory / "b.csv").read_text().splitlines()
    (data_directory / "b.csv").write_text("\n".join(lines[:-500]))
    command = f"simulate --alice a.csv --bob b.csv --id id --order {ORDER} --out p".split()
    assert "add --intersect" in run_cli(*command, check=False).stderr
    output = run_cli(*command, "--intersect").stdout
    assert read_result(data_directory / "p")["runs"][0]["rows"] == 2500
    assert "2,500 IDs in common, of 3,000 at alice and 2,500 at bob" in output


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        (
            "simulate --alice nowhere.csv --bob b.csv --id id --out new",
            "nowhere.csv does not exist",
        ),
        mark_slow("simulate --alice a.csv --bob b.csv --id key --out new", "no column 'key'"),
        ("simulate --alice a.csv --bob a.csv --id id --out new", "both holders offer 'asia'"),
        mark_slow(
            "simulate --alice a.csv --bob b.csv --id id --order asia,tb --out new", "no column 'tb'"
        ),
        ("simulate --alice a.csv --bob b.csv --id id --order id,tub --out new", "'id'"),
        ("simulate --alice a.csv --alice a.csv --bob b.csv --id id --out new", "same number"),
        ("local a.csv b.csv --id id --out new", "counted twice"),
        ("local all.csv --plan all.csv --out new", "not valid TOML"),
        ("local all.csv --out asia.bif", "cannot write"),
        ("split all.csv --alice all.csv --bob new", "would overwrite all.csv"),
        ("split all.csv --alice new --bob new --force", "would overwrite new"),
        ("split all.csv --alice new --bob absent/b.csv", "cannot write absent/b.csv"),
        ("split all.csv --alice new --bob b.xlsx", "the output is CSV"),
        ("split all.csv --alice new --bob .", "name a regular file"),
        ("sample asia.bif --rows 1 --out ./asia.bif", "would overwrite"),
        ("local all.csv --order asia,tb --out new", "did you mean 'tub'"),
        ("local all.csv --order tb --out new", "did you mean 'tub'"),
        mark_slow(
            "simulate --alice a.csv --bob b.csv --id id --order tb --out new", "did you mean 'tub'"
        ),
        ("score a.csv asia.bif", "no column 'tub'"),
        ("compare all.csv asia.bif", "all.csv"),
        ("learn . --study s --out new", "not a directory that"),
        ("init new --name x --data a.csv", "also needs --id"),
    ],
)
def test_invalid_input_prints_one_error_line_and_writes_nothing(
    data_directory, command, expected_message
):
    process = run_cli(*command.split(), check=False)
    assert process.returncode == 2 and expected_message in process.stderr
    assert len(process.stderr.splitlines()) == 1 and not (data_directory / "new").exists()


@pytest.mark.parametrize("create_special_file", [os.mkfifo, lambda path: path.symlink_to("a.csv")])
def test_output_does_not_replace_fifo_or_symlink(data_directory, create_special_file):
    create_special_file(data_directory / "special")
    original_stat = (data_directory / "special").lstat()
    process = run_cli("sample", "asia.bif", "--rows", 1, "--out", "special", check=False)
    assert process.returncode == 2 and "name a regular file" in process.stderr
    assert (data_directory / "special").lstat().st_ino == original_stat.st_ino


def test_split_rejects_duplicate_ids(tmp_path):
    write_table(tmp_path / "x.csv", {"x": "ab"}, ids="11")
    process = run_cli("split", "x.csv", "--alice", "a", "--bob", "b", check=False, cwd=tmp_path)
    assert process.returncode == 2 and "rename the column" in process.stderr


def test_duplicate_file_without_ids_counts_once_unless_returning_is_new(data_directory):
    (data_directory / "copy.csv").write_bytes((data_directory / "all.csv").read_bytes())
    for returning, expected_row_count in (("refuse", 3000), ("new", 6000)):
        run_cli("local", "all.csv", "copy.csv", "--returning", returning, "--out", returning)
        assert read_result(data_directory / returning)["runs"][-1]["rows"] == expected_row_count
    assert run_cli("compare", "new", "new/result.json").stdout.endswith(": 0\n")


@pytest.mark.parametrize(
    "command",
    [
        "local all.csv --out new",
        mark_slow("simulate --alice a.csv --bob b.csv --id id --order asia,tub --out new"),
        "score all.csv asia.bif",
        "merge a.csv all.csv --out new",
        "init new --name x --data a.csv --id id --listen 127.0.0.1:7001 --offer-all",
    ],
)
def test_settings_for_unknown_column_are_reported(data_directory, command):
    (data_directory / "s.toml").write_text(
        '[columns.asai]\nprefix = 1\n[columns.SMOKE]\ncase = "keep"\n'
    )
    process = run_cli(*command.split(), "--column-settings", "s.toml")
    assert "'asai'" in process.stdout + process.stderr and "SMOKE" not in process.stderr


def test_score_applies_column_settings(tmp_path):
    write_table(tmp_path / "x.csv", {"x": ["a1", "a2", "b1"]})
    (tmp_path / "s.toml").write_text("[columns.x]\nprefix = 1\n")
    run_cli("local", "x.csv", "--out", "r", cwd=tmp_path)
    process = run_cli("score", "x.csv", "r", "--column-settings", "s.toml", cwd=tmp_path)
    assert float(process.stdout.split()[-1]) == pytest.approx(math.log(2 / 24))


def test_existing_result_is_replaced_only_with_force(data_directory):
    run_cli("local", "all.csv", "--max-parents", 0, "--out", "c")
    assert "--force" in run_cli("local", "all.csv", "--out", "c", check=False).stderr
    assert not any(read_result(data_directory / "c")["parents"].values())
    run_cli("local", "all.csv", "--out", "c", "--force")
    assert any(read_result(data_directory / "c")["parents"].values())


def test_progress_bar_is_shown_on_terminal(data_directory):
    master_fd, slave_fd = pty.openpty()
    termios.tcsetwinsize(slave_fd, (24, 80))
    arguments = f"simulate --alice a.csv --bob b.csv --id id --order {ORDER} --out p".split()
    subprocess.run([*COMMAND, *arguments], stderr=slave_fd, check=True)
    os.close(slave_fd)
    assert "step 1 of at most 3" in os.read(master_fd, 1 << 16).decode()


def test_help_does_not_import_numpy_grpc_or_duckdb():
    script = (
        "import sys; from duobayes.cli.main import build_parser; build_parser().format_help();"
        "sys.exit(str({'numpy', 'grpc', 'duckdb'} & set(sys.modules) or 0) != '0')"
    )
    subprocess.run([sys.executable, "-P", "-c", script], check=True)


@pytest.mark.parametrize(
    "script_name", mark_slow_except(EXAMPLE_SCRIPTS, ["refine_with_a_new_column.py"])
)
def test_example_scripts_succeed(script_name, tmp_path):
    script = ROOT / "examples" / script_name
    process = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "lung" in process.stdout
