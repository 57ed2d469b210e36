"""Set up two holders and a driver with the command line, then learn from Python.

This example runs on one machine. In production, each directory is at its own site.
"""

import contextlib
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import duobayes

COMMAND = [sys.executable, "-m", "duobayes.cli"]


def run_command(line: str) -> None:
    subprocess.run([*COMMAND, *line.split()], check=True, stdout=subprocess.DEVNULL)


def start_daemon(name: str, stack: contextlib.ExitStack) -> str:
    """Start a daemon, and return the address that its first log line ends with."""
    command = [*COMMAND, "serve", name]
    daemon = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
    stack.callback(daemon.terminate)
    return daemon.stderr.readline().split()[-1]


with contextlib.ExitStack() as stack:
    stack.enter_context(contextlib.chdir(stack.enter_context(tempfile.TemporaryDirectory())))
    smoker = [random.random() < 0.3 for _ in range(5000)]
    lung = [random.random() < (0.2 if smokes else 0.01) for smokes in smoker]

    run_command("init driver --name driver")
    for name, column, values in (("hospital", "lung", lung), ("insurer", "smoker", smoker)):
        rows = "".join(f"{record_id},{value}\n" for record_id, value in enumerate(values))
        Path(f"{name}.csv").write_text(f"id,{column}\n{rows}")
        run_command(
            f"init {name} --name {name} --data {name}.csv --id id --listen 127.0.0.1:0 --offer-all"
        )
    for name, peer in (("hospital", "insurer"), ("insurer", "hospital")):
        address = start_daemon(name, stack)
        run_command(f"trust {name} driver/driver.crt --as driver")
        run_command(f"trust {peer} {name}/{name}.crt --as peer --address {address}")
        run_command(f"trust driver {name}/{name}.crt --as party --address {address}")

    driver = duobayes.connect("driver")
    plan = {"order": ["smoker", "lung"]}
    print("With noise:", driver.learn("smoking", **plan).parents)

    print(driver.learn("smoking", structure="exact", dry_run=True, **plan))
    for name in ("hospital", "insurer"):
        (request,) = duobayes.approve(name)
        print(request)
        duobayes.approve(name, request.study, yes=True)
    print("Exact:", driver.learn("smoking", structure="exact", **plan).parents)
