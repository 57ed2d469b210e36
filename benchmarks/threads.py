"""One party's computation time on one thread and on two.

The parties first run together. Then one repeats its part alone, against a recording of what the
other sent, so that it has every core to itself.
"""

import argparse
import queue
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from threadpoolctl import threadpool_limits

from duobayes.core.batch import Batch
from duobayes.core.learn.catalog import BatchMetadata, Catalog
from duobayes.core.learn.counts.shared_moments import SharedMoments
from duobayes.core.learn.operator_selector import OperatorSelector
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.scores.score import Score
from duobayes.core.learn.search.structure_search import StructureSearch
from duobayes.core.learn.shared_arithmetic import SharedArithmetic
from duobayes.core.mpc.channel import Channel
from duobayes.core.mpc.products.rlwe import RlweProducts
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.symmetric import Prg, derive_key
from duobayes.core.network.formats.read_network import read_network
from duobayes.core.network.sampling import sample_records


class RecordingChannel(Channel):
    def __init__(self) -> None:
        super().__init__()
        self.inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.received: list[bytes] = []
        self.peer: RecordingChannel | None = None

    def send_bytes(self, message: bytes) -> None:
        if self.peer:
            self.peer.inbox.put(message)

    def receive_bytes(self, max_bytes: int) -> bytes:
        self.received.append(self.inbox.get())
        return self.received[-1]


def time_party(batch: Batch, party_id: int, channel: Channel, thread_count: int = 1) -> float:
    start_time, order = time.perf_counter(), list(batch.codes)
    session = Session(
        channel, party_id, thread_count=thread_count, _prg=Prg(derive_key("benchmark", party_id))
    )
    local_batch, peer_batch = (
        batch.select_columns(order[party_id::2]),
        batch.select_columns(order[1 - party_id :: 2]),
    )
    count_provider = SharedMoments(
        session, local_batch, peer_batch.cardinalities, RlweProducts(session, local_batch)
    ).make_count_provider()
    catalog = Catalog([BatchMetadata("all", batch.row_count, batch.cardinalities)])
    selector = OperatorSelector(Score("k2"), catalog, [count_provider], SharedArithmetic(session))
    StructureSearch(Plan(order=order, max_parents=4), catalog).run_search(selector.select_operators)
    return time.perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    network = read_network(options.network)
    cardinalities = {name: len(states) for name, states in network.states.items()}
    batch = Batch(options.rows, sample_records(network, options.rows, seed=1), cardinalities)
    threadpool_limits(1)

    alice, bob = RecordingChannel(), RecordingChannel()
    alice.peer, bob.peer = bob, alice
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(time_party, [batch] * 2, (0, 1), (alice, bob)))
    for thread_count in (1, 2, 1, 2):
        replay = RecordingChannel()
        for message in alice.received:
            replay.inbox.put(message)
        print(
            f"{thread_count} thread(s): {time_party(batch, 0, replay, thread_count):.2f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
