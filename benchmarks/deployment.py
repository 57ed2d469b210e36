"""Two running daemons and a driver, set up with the commands that a user would type."""

import contextlib
import dataclasses
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from measurement import DUOBAYES_COMMAND, Measurement, Workload, measure_duobayes, measure_learning
from slow_link import start_slow_link

_HOLDERS = ("alice", "bob")
_STUDY_OPTION = ("--study", "benchmark")


@dataclasses.dataclass
class Deployment:
    directory: Path
    init_measurement: Measurement
    daemons: list[subprocess.Popen[bytes]]
    equal_ids: bool

    def add_batch(self, workload: Workload, batch: str = "later") -> Measurement:
        for name, file in zip(_HOLDERS, (workload.alice, workload.bob), strict=True):
            with file.open() as lines:
                columns = [c for c in next(lines).strip().split(",") if c != "id"]
            measurement = measure_duobayes(
                "add",
                self.directory / name,
                file,
                "--batch",
                batch,
                "--accept",
                "--offer",
                ",".join(columns),
            )
        return measurement

    def predict_cost(self, command: str, *search_options: object) -> tuple[str, ...]:
        output = measure_duobayes(
            command, self.directory / "driver", *_STUDY_OPTION, *search_options, "--dry-run"
        ).output
        costs = re.findall(r"(\S+)\s+MB\s+and\s+(\S+)\s+round", output)
        return tuple(costs[0 if self.equal_ids else -1])

    def run_study(self, command: str, *search_options: object) -> Measurement:
        predicted_cost = self.predict_cost(command, *search_options)
        for name in _HOLDERS:
            if _STUDY_OPTION[1] in measure_duobayes("approve", self.directory / name).output:
                measure_duobayes("approve", self.directory / name, *_STUDY_OPTION, "--yes")
        measurement = measure_learning(
            self.directory / "out",
            command,
            self.directory / "driver",
            *_STUDY_OPTION,
            *search_options,
        )
        peak_bytes = max(measurement.peak_bytes, self.read_memory_bytes("HWM"))
        return dataclasses.replace(
            measurement, peak_bytes=peak_bytes, predicted_cost=predicted_cost
        )

    def read_memory_bytes(self, kind: str) -> int:
        """Return the maximum over both daemons of `kind`: "RSS" (current) or "HWM" (peak)."""
        statuses = (Path(f"/proc/{daemon.pid}/status").read_text() for daemon in self.daemons)
        return max(1024 * int(text.split(f"Vm{kind}:")[1].split()[0]) for text in statuses)


@contextlib.contextmanager
def start_deployment(
    directory: Path, workload: Workload, use_slow_link: bool = False
) -> Iterator[Deployment]:
    """With `use_slow_link`, Alice and the driver connect to Bob through `start_slow_link`."""
    measure_duobayes("init", directory / "driver", "--name", "driver")
    for name, file in zip(_HOLDERS, (workload.alice, workload.bob), strict=True):
        holder_options = ["--data", file, "--id", "id", "--listen", "127.0.0.1:0", "--offer-all"]
        init_measurement = measure_duobayes(
            "init", directory / name, "--name", name, *holder_options
        )
    with contextlib.ExitStack() as stack:
        daemons = []
        for name, peer in (_HOLDERS, _HOLDERS[::-1]):
            log = directory / f"{name}.log"
            with log.open("w") as output:
                daemon = subprocess.Popen(
                    [*DUOBAYES_COMMAND, "serve", directory / name], stderr=output
                )
            daemons.append(stack.enter_context(daemon))
            stack.callback(daemon.terminate)
            while not (match := re.search(r"listening on \S+:(\d+)\n", log.read_text())):
                if daemon.poll() is not None:
                    raise SystemExit(log.read_text())
                time.sleep(0.05)
            port = int(match[1])
            if use_slow_link and name == "bob":
                port = stack.enter_context(start_slow_link(port))
            certificate, address = (
                directory / name / f"{name}.crt",
                ["--address", f"127.0.0.1:{port}"],
            )
            measure_duobayes(
                "trust", directory / name, directory / "driver/driver.crt", "--as", "driver"
            )
            measure_duobayes("trust", directory / "driver", certificate, "--as", "party", *address)
            measure_duobayes(
                "trust", directory / peer, certificate, "--as", "peer", *address * (name == "bob")
            )
        yield Deployment(directory, init_measurement, daemons, workload.equal_ids)
