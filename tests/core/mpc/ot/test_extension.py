import numpy as np
import pytest

from duobayes.core.mpc.ot import extension
from duobayes.core.mpc.ot.soft_spoken import SoftSpokenOt
from support.pair import run_pair


@pytest.mark.parametrize(
    "sizes",
    [
        [(5, 70), (0, 30_000), (0, 0), (1000, 1), (64, 64)],
        # Crosses the switch from SoftSpoken to Ferret, and reaches Ferret's third instance.
        [(9000, 9000), (3, 70_000), (1_200_000, 10), (0, 0), (50, 400_000), (1_100_000, 64)],
    ],
)
def test_ots_are_correlated_by_sender_delta_and_never_repeat(sizes):
    def run_party(session):
        ot_batches = [session.ots.take_ots(*(s[::-1] if session.party_id else s)) for s in sizes]
        return session.ots.delta, [
            np.concatenate(p, axis=-1) for p in zip(*ot_batches, strict=True)
        ]

    results = run_pair(run_party)
    for (_, (choices, receiver_blocks, _)), (delta, (_, _, sender_blocks)) in (
        results,
        results[::-1],
    ):
        assert (receiver_blocks == sender_blocks ^ delta[:, None] * choices).all()
        assert abs(choices.mean() - 0.5) < 2.5 / len(choices) ** 0.5
        assert np.diff(np.sort(receiver_blocks[1])).all()


def test_session_setup_takes_one_round_and_few_ots_take_under_40_kb():
    def run_party(session):
        rounds = session.channel.round_trips
        session.ots.take_ots(1000, 1000)
        return rounds, session.channel.bytes_sent < 40_000

    assert run_pair(run_party) == [(1, True)] * 2


def test_steady_demand_costs_no_rounds_and_under_three_bits_per_ot():
    def run_party(session):
        channel, step_count, ot_count = session.channel, 30, 100_000
        session.ots.take_ots(1 << 20, 1 << 20)
        rounds, initial_bytes = channel.round_trips, channel.bytes_sent
        for _ in range(step_count):
            session.ots.take_ots(ot_count, ot_count)
            session.wait_at_barrier()
        return channel.round_trips - rounds - step_count, 8 * (
            channel.bytes_sent - initial_bytes
        ) / step_count / ot_count

    for rounds, bits_per_ot in run_pair(run_party):
        assert rounds == 0 and bits_per_ot < 3


def test_salts_are_distinct_per_run_and_direction(monkeypatch):
    recorded_salts = []

    class RecordingSoftSpoken(SoftSpokenOt):
        def __init__(self, channel, salts, *args):
            recorded_salts.append(salts)
            super().__init__(channel, salts, *args)

    monkeypatch.setattr(extension, "SoftSpokenOt", RecordingSoftSpoken)
    for seed in (0, 1):
        run_pair(lambda _: None, seed)
    assert recorded_salts[0] == recorded_salts[1][::-1]
    assert len({*recorded_salts[0], *recorded_salts[2]}) == 4
