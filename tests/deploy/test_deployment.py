"""The commands of docs/deployment.md, run verbatim except for the addresses."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support import ROOT, require_dependency
from support.operations import EXAMPLE_DIRECTORY, learn_example_in_plaintext, wait_until
from support.sites import find_free_port

SITES = ("hospital", "insurer", "analyst")
BIN_DIRECTORY = Path(sys.executable).parent


def iter_documented_commands():
    """Yield each line of the page's `sh` blocks, with the site named in the comment above it."""
    page = (ROOT / "docs" / "deployment.md").read_text()
    ports = {"7001": find_free_port(), "7002": find_free_port()}
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        if line.startswith("# "):
            site = line.removeprefix("# ")
        else:
            yield site, re.sub(r"\S+:(\d+)", lambda match: f"127.0.0.1:{ports[match[1]]}", line)


def test_documented_deployment_produces_expected_results(tmp_path):
    for site in SITES:
        (tmp_path / site).mkdir()
    shutil.copy(EXAMPLE_DIRECTORY / "alice.csv", tmp_path / "hospital" / "patients.csv")
    shutil.copy(EXAMPLE_DIRECTORY / "bob.csv", tmp_path / "insurer" / "claims.csv")
    environment = os.environ | {"PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"}
    daemons, results = [], []
    try:
        for site, command in iter_documented_commands():
            options = {"shell": True, "cwd": tmp_path / site, "env": environment, "text": True}
            if command.startswith("duobayes serve"):
                log = tmp_path / f"{site}.log"
                daemons.append(subprocess.Popen(f"exec {command} 2>../{log.name}", **options))
                wait_until(lambda log=log: log.exists() and "listening" in log.read_text())
                continue
            if certificate_match := re.search(r"(\w+)\.crt", command):
                (certificate,) = (tmp_path / certificate_match[1]).glob(f"*/{certificate_match[0]}")
                shutil.copy(certificate, tmp_path / site)
            process = subprocess.run(command, capture_output=True, **options)
            assert process.returncode == 0, (command, process.stderr)
            if output_match := re.match(r"duobayes learn.*--out (\w+)", command):
                results.append(
                    json.loads((tmp_path / site / output_match[1] / "result.json").read_text())
                )
    finally:
        for daemon in daemons:
            daemon.kill()
            daemon.wait()
    assert [r["privacy"]["structure"] for r in results] == ["noisy", "exact", "exact", "noisy"]
    assert [result["parents"] for result in results[1:3]] == [
        learn_example_in_plaintext(tmp_path)
    ] * 2
    assert (tmp_path / "analyst" / "chest" / "report.html").exists()


@require_dependency("systemd-analyze")
def test_systemd_unit_verifies_and_matches_docs(tmp_path):
    text = (ROOT / "deploy" / "duobayes.service").read_text()
    unit = tmp_path / "duobayes.service"
    unit.write_text(text.replace("/opt/duobayes/bin", str(BIN_DIRECTORY)))
    process = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert unit.name not in process.stderr
    (environment_file,) = re.findall(r"(?m)^EnvironmentFile=-(.*)", text)
    assert f"`{environment_file}`" in (ROOT / "docs" / "deployment.md").read_text()
