"""Many states in many batches, under the default limits: traffic, the store, and memory."""

import tempfile
import time
from pathlib import Path

import numpy as np
from deployment import start_deployment
from measurement import Workload

from duobayes.party.store.holder_store import Store

BATCH_COUNT, ROW_COUNT, STATE_COUNT = 24, 1000, 50
COLUMNS = [f"a{index}" for index in range(19)]


def write_batch(directory: Path, index: int) -> Workload:
    """Each of Alice's columns usually copies the previous one. Bob has one binary column."""
    rng = np.random.default_rng(index)
    steps = rng.integers(STATE_COUNT, size=(ROW_COUNT, len(COLUMNS)))
    steps[:, 1:] *= rng.random((ROW_COUNT, len(COLUMNS) - 1)) < 0.3
    codes = steps.cumsum(axis=1) % STATE_COUNT
    alice, bob = directory / f"alice-{index}.csv", directory / f"bob-{index}.csv"
    for path, names, table in ((alice, COLUMNS, codes), (bob, ["b"], codes[:, :1] % 2)):
        rows = np.column_stack([ROW_COUNT * index + np.arange(ROW_COUNT), table])
        formats, header = ["%d", *["s%d"] * len(names)], ",".join(["id", *names])
        np.savetxt(path, rows, formats, ",", header=header, comments="")
    return Workload(str(index), alice, alice, bob, ",".join([*COLUMNS, "b"]))


def main() -> None:
    print("| Run | Seconds | MB sent | MB stored | Peak MB a process | A daemon's MB when idle |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        first, *remaining = (
            write_batch(Path(temporary_directory), index) for index in range(BATCH_COUNT)
        )
        with start_deployment(Path(temporary_directory), first) as sites:
            for workload in remaining:
                sites.add_batch(workload, workload.name)
            for name in ("First", "Again"):
                measurement = sites.run_study(
                    "learn", *first.get_k2_options(3), "--structure", "exact"
                )
                time.sleep(3)
                with Store(sites.directory / "alice") as store:
                    sizes = (
                        measurement.bytes,
                        store.get_statistics_bytes("bob", "exact"),
                        measurement.peak_bytes,
                        sites.read_memory_bytes("RSS"),
                    )
                megabytes = (f"{size / 1e6:,.0f}" for size in sizes)
                print(
                    f"| {name} | {measurement.seconds:.0f} | {' | '.join(megabytes)} |", flush=True
                )


if __name__ == "__main__":
    main()
