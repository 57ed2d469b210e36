"""Two parties in two threads, joined by queues that record every message."""

import enum
import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from duobayes.core.errors import ProtocolError, UnavailableError
from duobayes.core.mpc.channel import Channel
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.shares import ArithmeticShares, BooleanShares
from duobayes.core.mpc.symmetric import Prg, derive_key

RevealReason = enum.Enum("RevealReason", ["FIRST", "SECOND"])
"""Reasons to open a value."""


class QueueChannel(Channel):
    def __init__(self, inbox, outbox):
        super().__init__()
        self.inbox, self.outbox, self.sent = inbox, outbox, []

    def send_bytes(self, message):
        self.sent.append(message)
        self.outbox.put(message)

    def receive_bytes(self, max_bytes):
        message = self.inbox.get(timeout=300)
        if message is None:
            raise UnavailableError("the other party stopped")
        if len(message) > max_bytes:
            raise ProtocolError("the message is too long")
        return message


def run_channels(protocol):
    """Call `protocol(channel, party_id)` at both ends, and return both results."""
    queues = queue.SimpleQueue(), queue.SimpleQueue()

    def run_party(party_id):
        try:
            return protocol(QueueChannel(queues[party_id], queues[1 - party_id]), party_id)
        finally:
            queues[1 - party_id].put(None)

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(run_party, party_id) for party_id in (0, 1)]
    errors = [future.exception() for future in futures if future.exception()]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, UnavailableError))
    return [future.result() for future in futures]


def run_pair(protocol, seed=0, **options):
    """Call `protocol(session)` at both parties, with randomness derived from `seed`."""

    def run_party(channel, party_id):
        return protocol(
            Session(channel, party_id, _prg=Prg(derive_key("test", seed, party_id)), **options)
        )

    return run_channels(run_party)


def share_values(values, share_type=ArithmeticShares, bit_width=64, seed=0):
    """Secret-share `values`, indexed by party ID. Only the low `bit_width` bits are masked."""
    values = np.asarray(values).astype(np.uint64)
    mask = np.random.default_rng([seed, bit_width]).integers(
        0, 2**bit_width, values.shape, np.uint64
    )
    return share_type(mask), share_type(share_type.subtract(values, mask))


def share_bits(bits):
    return share_values(bits, BooleanShares, bit_width=1)


def reconstruct_values(shares, bit_width=64):
    """Combine both parties' `shares`, modulo 2^`bit_width`."""
    first, second = shares
    combined = first + second if isinstance(first, ArithmeticShares) else first ^ second
    return combined.words % 2**bit_width if bit_width < 64 else combined.words


def decompose_bits(values, bit_width):
    """Return a plaintext matrix whose row i holds bit i of each of `values`."""
    return np.array([np.asarray(values, np.uint64) >> bit & 1 for bit in range(bit_width)])
