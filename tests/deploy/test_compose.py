"""docker-compose.yml as Compose reads it, and its commands run as plain processes."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from duobayes.core.site.identity import Certificate
from duobayes.core.site.site_directory import init_driver
from support import ROOT, require_dependency
from support.operations import EXAMPLE_DIRECTORY, learn_example_in_plaintext
from support.sites import HOLDERS, find_free_port


def find_compose():
    for command in (["docker-compose"], ["docker", "compose"]):
        executable = shutil.which(command[0])
        if executable and not subprocess.run([*command, "version"], capture_output=True).returncode:
            return command
    return None


PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
COMPOSE = find_compose()
requires_compose = require_dependency("docker-compose", bool(COMPOSE))


def load_services(**variables):
    process = subprocess.run(
        [*COMPOSE, "--file", ROOT / "docker-compose.yml", "config", "--format", "json"],
        env={"PATH": os.environ["PATH"], "HOME": os.environ.get("HOME", "/"), **variables},
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, "")
    return json.loads(process.stdout)["services"]


@requires_compose
def test_services_are_unprivileged_and_share_only_certificates():
    services = load_services()
    assert services.keys() == {*HOLDERS, "driver"}
    mounts_by_source = {}
    for name, service in services.items():
        assert (service["user"], service["read_only"]) == ("10001:10001", True)
        assert "ports" not in service
        for mount in service["volumes"]:
            mounts_by_source.setdefault(mount["source"], {})[name] = not mount.get("read_only")
    for source, is_writable in mounts_by_source.items():
        if len(is_writable) > 1:
            (writer,) = (name for name in is_writable if is_writable[name])
            assert source == f"{writer}-certificate"
    for name in HOLDERS:
        assert mounts_by_source[str(EXAMPLE_DIRECTORY / f"{name}.csv")] == {name: False}


@requires_compose
def test_relative_data_path_is_mounted_as_read_only_file():
    (mount,) = (
        m for m in load_services(ALICE_DATA="a.csv")["alice"]["volumes"] if m["type"] == "bind"
    )
    assert (mount["source"], mount["read_only"]) == (str(ROOT / "a.csv"), True)
    assert not mount["bind"].get("create_host_path")


def test_dockerfile_uses_no_buildkit_flags():
    assert set(re.findall(r"(?m)^[A-Z]+ (--\w+)", (ROOT / "Dockerfile").read_text())) == {"--from"}


def test_autocrlf_checkout_preserves_lf_in_scripts(tmp_path):
    for name in (".gitattributes", "deploy/site.sh"):
        shutil.copy(ROOT / name, tmp_path)
    for command in ("init --quiet", "add .", "checkout-index --prefix=clone/ site.sh"):
        git = ["git", "-c", "core.autocrlf=true", *command.split()]
        subprocess.run(git, cwd=tmp_path, check=True)
    assert b"\r" not in (tmp_path / "clone" / "site.sh").read_bytes()


def test_driver_reports_connection_failure_immediately(tmp_path):
    for name in (*HOLDERS, "driver"):
        init_driver(tmp_path / "certificates" / name, name)
    address = f"127.0.0.1:{find_free_port()}"
    command = [ROOT / "deploy" / "site.sh", "driver", address, address]
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": PATH}, "text": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as driver:
        try:
            assert any(line.startswith("Waiting for the holders") for line in driver.stdout)
            assert f"cannot connect to alice at {address}" in next(driver.stdout)
        finally:
            driver.terminate()


@requires_compose
def test_restart_reuses_certificates_and_reproduces_result(tmp_path, capfd):
    """Sets an unreachable proxy, as Docker may, and uses addresses that are not exempt from it."""
    proxy, variables = {"https_proxy": f"http://127.0.0.1:{find_free_port()}"}, {}
    for name, port in ((name.upper(), find_free_port()) for name in HOLDERS):
        variables[f"{name}_LISTEN"] = f"127.0.0.1:{port}"
        variables[f"{name}_ADDRESS"] = f"[::ffff:127.0.0.1]:{port}"
    services = load_services(**variables)
    for name, service in services.items():
        for mount in service["volumes"]:
            source = tmp_path / "volumes" / mount["source"]
            if mount["type"] == "volume":
                source.mkdir(parents=True, exist_ok=True)
            target = tmp_path / name / Path(mount["target"]).relative_to("/site")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(source)
    (tmp_path / "duobayes-site").symlink_to(ROOT / "deploy" / "site.sh")

    def start_service(name, command):
        service_environment = {
            "PATH": f"{tmp_path}{os.pathsep}{PATH}",
            **proxy,
            **services[name]["environment"],
        }
        return subprocess.Popen(command, cwd=tmp_path / name, env=os.environ | service_environment)

    def run_services():
        processes = {
            name: start_service(name, service["command"]) for name, service in services.items()
        }
        try:
            assert processes["driver"].wait(120) == 0
            for name in HOLDERS:
                assert start_service(name, services[name]["healthcheck"]["test"][1:]).wait() == 0
                processes[name].terminate()
                assert processes[name].wait(30) == 0
        finally:
            for process in processes.values():
                process.kill()
        certificate_paths = (tmp_path / "volumes").glob("*-certificate/*.crt")
        result = json.loads((tmp_path / "volumes/results/example/result.json").read_text())
        return {file.name: Certificate.from_file(file) for file in certificate_paths}, result

    (certificates, first), (second_certificates, second) = run_services(), run_services()
    assert certificates.keys() == {"alice.crt", "bob.crt", "driver.crt"}
    assert second_certificates == certificates
    assert first["runs"][0]["run_id"] != second["runs"][0]["run_id"]
    assert (
        first["parents"]
        == second["parents"]
        == learn_example_in_plaintext(tmp_path, order=first["settings"]["order"])
    )
    assert first["settings"]["order"] and first["privacy"]["structure"] == "exact"
    log = capfd.readouterr().out
    steps = ["exact results need", *["Approved: the study 'example'"] * 2, "bob would accept"]
    assert re.search(".*".join([*steps, "K2 search, K2 score"]), log, re.DOTALL)
