"""Child processes that fork from a server with preloaded imports, so that each starts quickly."""

import importlib.util
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from duobayes.cli.main import main

_PRELOADED_MODULES = [
    *(f"duobayes.party.commands.{name}" for name in ("init_holder", "erase", "approve")),
    *(f"duobayes.cli.{name}_commands" for name in ("batch", "file", "learning", "site")),
    "duobayes.party.config.config_writer",
    "duobayes.cli.diagnostics",
    "duobayes.cli.main",
    "duobayes.coordinator.driver",
    "duobayes.coordinator.report.rendering",
    "duobayes.local_learning",
    "duobayes.simulation",
    "duckdb",
    # Each child imports `support`, which imports this.
    "pytest",
]
# The fork server ignores a module that it cannot import.
assert all(map(importlib.util.find_spec, _PRELOADED_MODULES))

FORK_CONTEXT = multiprocessing.get_context("forkserver")
FORK_CONTEXT.set_forkserver_preload(_PRELOADED_MODULES)


def run_forked_command(arguments, cwd):
    """Run the `duobayes` command in `cwd`, with the current environment, and capture its output."""
    with tempfile.TemporaryDirectory() as directory:
        output_paths = [Path(directory, name) for name in ("stdout", "stderr")]
        process = FORK_CONTEXT.Process(
            target=_run_child, args=(arguments, cwd, dict(os.environ), output_paths)
        )
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        stdout, stderr = (path.read_text() for path in output_paths)
    return subprocess.CompletedProcess(arguments, process.exitcode, stdout, stderr)


def _run_child(arguments, cwd, environment, output_paths):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for stream, path in zip((sys.stdout, sys.stderr), output_paths, strict=True):
        with path.open("w") as file:
            os.dup2(file.fileno(), stream.fileno())
    sys.exit(main(arguments))
