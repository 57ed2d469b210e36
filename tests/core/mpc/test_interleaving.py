import pytest

from duobayes.core.errors import ProtocolError
from duobayes.core.mpc.circuits.comparison import compute_is_negative
from duobayes.core.mpc.circuits.conversions import convert_to_boolean
from duobayes.core.mpc.interleaving import run_interleaved
from support.pair import decompose_bits, reconstruct_values, run_pair, share_values


def make_exchange_protocol(payload, round_count):
    """In each of `round_count` exchanges, party 0 sends `payload` once and party 1 twice."""

    def run_protocol(session):
        message, peer_message_size = (
            payload * (1 + session.party_id),
            len(payload) * (2 - session.party_id),
        )
        return [
            session.channel.exchange_messages(message, peer_message_size)
            for _ in range(round_count)
        ]

    return run_protocol


def test_interleaved_protocols_get_their_replies_in_the_rounds_of_the_longest():
    def run_party(session):
        initial_rounds = session.channel.round_trips
        results = run_interleaved(
            session,
            make_exchange_protocol(b"a", 2),
            lambda s: run_interleaved(
                s, make_exchange_protocol(b"bc", 3), make_exchange_protocol(b"d", 0)
            ),
        )
        return results, session.channel.round_trips - initial_rounds

    assert run_pair(run_party) == [
        (([b"aa"] * 2, ([b"bcbc"] * 3, [])), 3),
        (([b"a"] * 2, ([b"bc"] * 3, [])), 3),
    ]


def test_interleaved_ot_protocols_return_correct_results(rng):
    values = rng.integers(-(2**39), 2**39, 200)
    shares = share_values(values)

    def run_party(session):
        local_shares = shares[session.party_id]
        return run_interleaved(
            session,
            lambda s: compute_is_negative(s, local_shares, 40),
            lambda s: convert_to_boolean(s, local_shares, 9),
        )

    signs, bits = map(reconstruct_values, zip(*run_pair(run_party), strict=True))
    assert (signs == (values < 0)).all()
    assert (bits == decompose_bits(values % 512, 9)).all()


def test_interleaved_protocols_derive_distinct_public_seeds():
    def derive_seeds(session):
        return [session.derive_public_seed() for _ in range(3)]

    def run_party(session):
        pairs = [run_interleaved(session, derive_seeds, derive_seeds) for _ in range(2)]
        return sum((seeds for pair in pairs for seeds in pair), derive_seeds(session))

    first, second = run_pair(run_party)
    assert first == second and len(set(first)) == 15


def test_failure_of_one_protocol_aborts_the_other():
    aborted_parties = []

    def run_long_protocol(session):
        try:
            make_exchange_protocol(b"a", 5)(session)
        finally:
            aborted_parties.append(session.party_id)

    def run_failing_protocol(session):
        make_exchange_protocol(b"b", 1)(session)
        raise ProtocolError("no more")

    with pytest.raises(ProtocolError, match="no more"):
        run_pair(lambda session: run_interleaved(session, run_long_protocol, run_failing_protocol))
    assert sorted(aborted_parties) == [0, 1]
