"""Secure argmax and top-k: results against plaintext references, revealed values and cost."""

import itertools

import numpy as np
import pytest

from duobayes.core.errors import ProtocolError
from duobayes.core.mpc.circuits.argmax import compute_argmax, reveal_top_k
from duobayes.core.mpc.session import Session
from support.marks import mark_slow
from support.pair import RevealReason, reconstruct_values, run_pair, share_values

K2_STEP_SIZES = range(1, 38)


def compute_plaintext_top_k(values, top_k):
    return [*itertools.takewhile(bool, np.argsort(-values, kind="stable").tolist())][:top_k]


def run_on_shares(vectors, protocol):
    shares = [share_values(values, seed=seed) for seed, values in enumerate(vectors)]
    return run_pair(lambda session: protocol(session, [pair[session.party_id] for pair in shares]))


def measure_cost(sizes, protocol):
    """Return the rounds and total bytes of `protocol` on vectors of `sizes`, after OT warm-up."""

    def run_and_measure(session, vectors):
        session.ots.take_ots(1 << 20, 1 << 20)
        channel = session.channel
        initial_cost = np.array([channel.round_trips, channel.bytes_sent])
        protocol(session, vectors)
        return [channel.round_trips, channel.bytes_sent] - initial_cost

    first, second = run_on_shares([np.zeros(size) for size in sizes], run_and_measure)
    assert first[0] == second[0]
    return first[0], first[1] + second[1]


@pytest.mark.parametrize(
    "sizes", [[1], [1, 1], [2], K2_STEP_SIZES, [1500, 1, 70], mark_slow([5] * 8000)]
)
def test_argmax_returns_the_first_maximum(rng, sizes):
    vectors = [rng.integers(-4, 3, size) for size in sizes]
    values, indices = zip(
        *run_on_shares(vectors, lambda s, local_shares: compute_argmax(s, local_shares, 3)),
        strict=True,
    )
    assert reconstruct_values(values).view(np.int64).tolist() == [
        vector.max() for vector in vectors
    ]
    assert reconstruct_values(indices).tolist() == [vector.argmax() for vector in vectors]


@pytest.mark.parametrize("bit_width", [1, 5, 6, 20, 21, 40, 63, 64])
def test_argmax_is_correct_over_the_full_bit_width(rng, bit_width):
    limit = 2 ** min(62, bit_width - 1)
    edge_values = np.array([-limit + (bit_width > 62), -1, 0, limit - 1])
    vectors = [
        *map(np.array, itertools.product(edge_values, repeat=3)),
        rng.integers(-limit, limit, 99),
    ]
    indices = run_on_shares(
        vectors, lambda s, local_shares: compute_argmax(s, local_shares, bit_width)[1]
    )
    assert reconstruct_values(indices).tolist() == [values.argmax() for values in vectors]


@pytest.mark.parametrize(
    ("sizes", "top_k"),
    [
        ([1], [3]),
        ([9, 1, 9, 2], [0, 1, 20, 1]),
        (range(2, 60), [1, 2, 3, 7, 16, 40, 0] * 8 + [5, 5]),
        mark_slow([1000, 33], [36, 4]),
        mark_slow([150], [150]),
    ],
)
@pytest.mark.parametrize("magnitude_bound", [3, 2**61])
def test_top_k_is_descending_and_stops_at_the_no_change_option(rng, sizes, top_k, magnitude_bound):
    vectors = [rng.integers(-magnitude_bound, magnitude_bound, size) for size in sizes]
    vectors[0][0] = -magnitude_bound
    expected = [
        compute_plaintext_top_k(*arguments) for arguments in zip(vectors, top_k, strict=True)
    ]
    assert (
        run_on_shares(
            vectors,
            lambda s, local_shares: reveal_top_k(s, local_shares, top_k, RevealReason.FIRST),
        )
        == [expected] * 2
    )


def test_top_k_reveals_nothing_ranked_below_the_no_change_option(rng, monkeypatch):
    original_reveal, revealed_values = Session.reveal_masked_shares, []

    def record_reveal(*arguments):
        revealed_values.append(values := original_reveal(*arguments))
        return values

    def run_party(session, vectors):
        indices = reveal_top_k(session, vectors, [6], RevealReason.FIRST)
        return indices, [len(message) for message in session.channel.sent]

    monkeypatch.setattr(Session, "reveal_masked_shares", record_reveal)
    inputs = [np.array([0, 5, 9, *-rng.integers(0, 9, 97)]) for _ in range(2)]
    results = [run_on_shares([values], run_party)[0] for values in (*inputs, np.arange(100))]
    assert [indices for indices, _ in results] == [[[2, 1]], [[2, 1]], [[99, 98, 97, 96, 95, 94]]]
    assert [values.tolist() for values in revealed_values[:4]] == [[4, 2, 0, 0, 0, 0]] * 4
    assert results[0][1] == results[1][1] == results[2][1]


def test_argmax_reveals_nothing(monkeypatch):
    monkeypatch.delattr(Session, "reveal_masked_shares")
    assert reconstruct_values(
        run_on_shares([np.arange(99)], lambda s, local_shares: compute_argmax(s, local_shares)[1])
    ).tolist() == [98]


def test_out_of_range_revealed_index_is_refused(monkeypatch):
    monkeypatch.setattr(Session, "reveal_shares", lambda *_: np.array([6], np.uint64))
    with pytest.raises(ProtocolError, match="repeated or out of range"):
        run_on_shares(
            [np.arange(3)],
            lambda s, local_shares: reveal_top_k(s, local_shares, [1], RevealReason.FIRST),
        )


def test_argmax_of_a_k2_step_takes_12_rounds():
    assert measure_cost(K2_STEP_SIZES, compute_argmax)[0] == 12


@pytest.mark.slow
def test_argmax_traffic_shrinks_with_bit_width_and_is_linear_in_value_count():
    (_, bytes_64_bit), (_, bytes_24_bit), (_, bytes_large_input) = (
        measure_cost(
            [size],
            lambda s, local_shares, bit_width=bit_width: compute_argmax(s, local_shares, bit_width),
        )
        for size, bit_width in [(6000, 64), (6000, 24), (18_000, 64)]
    )
    assert bytes_24_bit < 0.6 * bytes_64_bit
    # OTs are generated in batches, which shifts each byte count by a few percent.
    assert bytes_large_input / 18_000 == pytest.approx(bytes_64_bit / 6000, rel=0.1)
    assert bytes_large_input / 18_000 < 330
