"""Hidden matching between two processes, and a third-party PSI tool on the same IDs.

The time runs from the start of the session, base OTs included, until both parties' rows align.
The peer is run as `COMMAND ALICE.csv BOB.csv`. Its last line is JSON with `common` and `seconds`.
"""

import argparse
import json
import multiprocessing
import resource
import shlex
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from measurement import HEADER, Measurement, measure_command

from duobayes.core.mpc.channel import Channel
from duobayes.core.mpc.psi.circuit_psi import build_row_alignment
from duobayes.core.mpc.session import Session

OVERLAP_FRACTION = 0.6


class PipeChannel(Channel):
    def __init__(self, pipe: Connection) -> None:
        super().__init__()
        self._pipe, self.sender = pipe, ThreadPoolExecutor(1)

    def send_bytes(self, message: bytes) -> None:
        self.sender.submit(self._pipe.send_bytes, message)

    def receive_bytes(self, max_bytes: int) -> bytes:
        return self._pipe.recv_bytes(max_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = ["100000,100000", "1000000,1000000", "1000000,5000"]
    parser.add_argument("sizes", nargs="*", default=sizes, metavar="ALICE_ROWS,BOB_ROWS")
    parser.add_argument("--peer", metavar="COMMAND")
    parser.add_argument("--repeat", type=int, default=3, help="the run of median time counts")
    options = parser.parse_args()

    print(HEADER)
    for pair in options.sizes:
        row_counts = [int(count) for count in pair.split(",")]
        measurements = [measure_matching(row_counts) for _ in range(options.repeat)]
        duobayes_measurement = sorted(measurements, key=lambda measurement: measurement.seconds)[
            options.repeat // 2
        ]
        print(
            duobayes_measurement.format_row(
                f"{row_counts[0]:,} and {row_counts[1]:,} IDs, {duobayes_measurement.output}"
            ),
            flush=True,
        )
        if options.peer:
            peer_measurement = measure_peer(shlex.split(options.peer), row_counts, options.repeat)
            print(
                peer_measurement.format_row(
                    "peer; ours takes "
                    f"{duobayes_measurement.seconds / peer_measurement.seconds:.1f} times as long"
                )
            )


def compute_intersection_size(row_counts: list[int]) -> int:
    return int(OVERLAP_FRACTION * min(row_counts))


def generate_ids(row_counts: list[int], party_id: int) -> np.ndarray:
    """Return the sorted IDs of `party_id`. Alice's last IDs are Bob's first."""
    first_id = 10**9 + party_id * (row_counts[0] - compute_intersection_size(row_counts))
    return np.strings.add(
        b"person-", np.arange(first_id, first_id + row_counts[party_id]).astype("S10")
    )


def measure_matching(row_counts: list[int]) -> Measurement:
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        results = pool.map(run_party, multiprocessing.Pipe(), (0, 1), [row_counts] * 2)
        measurements, cpu_seconds, (alice, bob) = zip(*results, strict=True)
    intersection_size = compute_intersection_size(row_counts)
    intersection = np.intersect1d(alice, bob, assume_unique=True)
    if len(intersection) != intersection_size or not np.array_equal(
        alice[row_counts[0] - intersection_size :], bob[:intersection_size]
    ):
        sys.exit(f"the row alignment does not match the {intersection_size} common IDs")
    return Measurement(
        max(measurement.seconds for measurement in measurements),
        max(measurement.peak_bytes for measurement in measurements),
        f"{cpu_seconds[0]:.2f} and {cpu_seconds[1]:.2f} CPU seconds",
        sum(measurement.bytes for measurement in measurements),
        measurements[0].round_trips,
    )


def run_party(
    pipe: Connection, party_id: int, row_counts: list[int]
) -> tuple[Measurement, float, np.ndarray]:
    ids, channel = generate_ids(row_counts, party_id), PipeChannel(pipe)
    channel.exchange_messages(b"")
    start_time, cpu_start_time, initial_round_trips = (
        time.perf_counter(),
        time.process_time(),
        channel.round_trips,
    )
    alignment = build_row_alignment(Session(channel, party_id), ids, row_counts[1 - party_id])
    channel.sender.shutdown()
    seconds, cpu_seconds = time.perf_counter() - start_time, time.process_time() - cpu_start_time
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    measurement = Measurement(
        seconds, peak_bytes, "", channel.bytes_sent, channel.round_trips - initial_round_trips
    )
    return measurement, cpu_seconds, alignment.row_indices


def measure_peer(command: list[str], row_counts: list[int], repeat_count: int) -> Measurement:
    with tempfile.TemporaryDirectory() as directory:
        files = [Path(directory, name) for name in ("alice.csv", "bob.csv")]
        for party_id, file in enumerate(files):
            file.write_bytes(b"\n".join([b"id", *generate_ids(row_counts, party_id).tolist(), b""]))
        measurements = [measure_command([*command, *files]) for _ in range(repeat_count)]
    reports = [json.loads(measurement.output.splitlines()[-1]) for measurement in measurements]
    if any(report["common"] != compute_intersection_size(row_counts) for report in reports):
        sys.exit(f"the peer's intersection size is not {compute_intersection_size(row_counts)}")
    seconds = sorted(report["seconds"] for report in reports)[repeat_count // 2]
    return Measurement(seconds, max(measurement.peak_bytes for measurement in measurements))


if __name__ == "__main__":
    main()
