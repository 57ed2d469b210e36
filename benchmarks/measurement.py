"""Measurement of whole commands, and generation of their input files."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

DUOBAYES_COMMAND = [sys.executable, "-P", "-m", "duobayes.cli"]
HEADER = (
    "| Run | Seconds | MB sent (predicted) | Round trips (predicted) | Peak MB a process |\n"
    "|---|--:|--:|--:|--:|"
)


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    output: str = ""
    bytes: int = 0
    round_trips: int = 0
    predicted_cost: tuple[str, ...] = ()
    """The megabytes and round trips that a dry run predicted."""

    def load_traffic(self, output_directory: Path) -> "Measurement":
        run = json.loads((output_directory / "result.json").read_text())["runs"][-1]
        return replace(self, bytes=run["bytes"], round_trips=run["round_trips"])

    def format_row(self, name: str) -> str:
        traffic = [f"{self.bytes / 1e6:,.1f}", f"{self.round_trips:,}"] if self.bytes else ["", ""]
        for index, prediction in enumerate(self.predicted_cost):
            traffic[index] += f" ({prediction})"
        cells = name, f"{self.seconds:.2f}", *traffic, f"{self.peak_bytes / 1e6:,.0f}"
        return f"| {' | '.join(cells)} |"


def measure_command(command: Sequence[object]) -> Measurement:
    """Wall time, and the peak memory of the largest process that the command started (Linux)."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start_time = time.perf_counter()
        process = subprocess.Popen(
            [str(argument) for argument in command], stdout=output, stderr=errors
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{command[:5]} failed:\n{errors.read()}")
        return Measurement(seconds, usage.ru_maxrss * 1024, output.read())


def measure_duobayes(*arguments: object) -> Measurement:
    return measure_command([*DUOBAYES_COMMAND, *arguments])


def measure_learning(
    output_directory: Path, *arguments: object, repeat_count: int = 1
) -> Measurement:
    """Run a learning command `repeat_count` times; return the measurement of median time."""
    measurements = [
        measure_duobayes(*arguments, "--out", output_directory, "--force").load_traffic(
            output_directory
        )
        for _ in range(repeat_count)
    ]
    return sorted(measurements, key=lambda measurement: measurement.seconds)[repeat_count // 2]


def write_binary_table(directory: Path, column_count: int, row_count: int) -> Path:
    """Each column copies one of two earlier columns in 80% of rows, and is otherwise uniform."""
    rng, path = random.Random(1), directory / f"{column_count:,} binary columns.csv"
    sources = [rng.sample(range(column), 2) for column in range(2, column_count)]
    with path.open("w") as file:
        print(*(f"c{column:04}" for column in range(column_count)), sep=",", file=file)
        for _ in range(row_count):
            row = [rng.getrandbits(1) for _ in range(column_count)]
            for column, pair in enumerate(sources, start=2):
                if rng.random() < 0.8:
                    row[column] = row[rng.choice(pair)]
            print(*row, sep=",", file=file)
    return path


@dataclass(frozen=True)
class Workload:
    """One table, both joined and split between the holders by alternate columns of `order`."""

    name: str
    joined: Path
    alice: Path
    bob: Path
    order: str
    equal_ids: bool = True

    @classmethod
    def from_source(
        cls, directory: Path, source: Path, row_count: int, seed: int = 1, first_id: int = 1
    ) -> "Workload":
        """`source` is a network to sample `row_count` rows from, or a CSV file to use as is."""
        name, joined = source.name.split(".")[0], source
        stem = directory / f"{name}-{row_count}-{seed}"
        if source.suffix == ".bif":
            name, joined = f"{name} {row_count:,}", stem.with_suffix(".csv")
            measure_duobayes(
                "sample", source, "--rows", row_count, "--seed", seed, "--out", joined, "--force"
            )
        alice, bob = stem.with_suffix(".alice.csv"), stem.with_suffix(".bob.csv")
        measure_duobayes(
            "split", joined, "--alice", alice, "--bob", bob, "--first-id", first_id, "--force"
        )
        headers = []
        for path in (alice, bob):
            with path.open(encoding="utf-8") as file:
                headers.append(file.readline().strip().split(",")[1:])
        order = [headers[index % 2][index // 2] for index in range(sum(map(len, headers)))]
        return cls(name, joined, alice, bob, ",".join(order))

    def reduce_overlap(self, overlap_fraction: float) -> "Workload":
        """Change Bob's IDs so that only `overlap_fraction` of his rows match Alice's."""
        bob = self.bob.with_suffix(".overlapping.csv")
        with self.bob.open() as rows, bob.open("w") as file:
            file.write(next(rows))
            file.writelines(
                "other" * (n % 100 >= 100 * overlap_fraction) + row for n, row in enumerate(rows)
            )
        return replace(
            self, name=f"{self.name}, {overlap_fraction:.0%} common", bob=bob, equal_ids=False
        )

    @property
    def simulate_arguments(self) -> list[object]:
        files = ["--alice", self.alice, "--bob", self.bob, "--id", "id"]
        return ["simulate", *files, *["--intersect"] * (not self.equal_ids)]

    def get_k2_options(self, max_parents: int = 4) -> list[object]:
        return ["--order", self.order, "--max-parents", max_parents]
