"""Invalid option combinations and unsupported platforms."""

import subprocess
import sys

import pytest

from duobayes import InputError
from duobayes.cli.main import build_parser
from support.operations import (
    CHAIN_PARENTS,
    ORDER,
    learn_chain,
    make_chain_sites,
    write_chain_table,
)


def run_command(*arguments):
    options = build_parser().parse_args(list(map(str, arguments)))
    options.run(options)


@pytest.mark.slow
def test_ess_option_requires_bdeu_but_stored_ess_is_accepted(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    write_chain_table(tmp_path / "all.csv", ORDER)
    (tmp_path / "plan.toml").write_text("ess = 5")
    run_command(*["local", "all.csv", "--id", "id", "--plan", "plan.toml", "--out", "clear"])
    assert "ess = 5 has no effect" in caplog.text
    with make_chain_sites(tmp_path) as sites:
        learn_chain(sites, "old", ess=5)
        learn_chain(sites, "bdeu", score="bdeu")
        for command in [
            "local all.csv --out x",
            "simulate --alice a.csv --bob b.csv --id id --score bic --out x",
            "learn driver --study new --dry-run",
            "refine driver --study old --out x",
            "refine driver --study bdeu --score k2 --out x",
            "score all.csv clear",
        ]:
            with pytest.raises(InputError, match="--ess applies only to the score bdeu"):
                run_command(*command.split(), "--ess", 2)
        run_command(*["refine", "driver", "--study", "bdeu", "--ess", "2", "--out", "x"])
        run_command(*["score", "all.csv", "clear", "--score", "bdeu", "--ess", "2"])
        assert sites.driver.refine("old", max_parents=1).parents == CHAIN_PARENTS


@pytest.mark.parametrize(
    "program",
    [
        "from duobayes.cli.main import main; sys.exit(main(['demo']))",
        "import duobayes\ntry: duobayes.local\n"
        "except duobayes.DuobayesError as error: sys.exit(f'error: {error}')",
    ],
)
def test_windows_fails_with_one_line_error(program):
    windows_prelude = "import signal, sys; sys.modules['fcntl'] = None; del signal.SIGHUP\n"
    command = [sys.executable, "-P", "-c", windows_prelude + program]
    process = subprocess.run(command, capture_output=True, text=True)
    (line,) = process.stderr.splitlines()
    assert process.returncode == 1 and line.startswith("error: ") and "run it in WSL" in line
