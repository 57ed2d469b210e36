import pytest

from duobayes.core.errors import ProtocolError
from support.pair import run_channels


def transfer_message(channel, party_id, sender):
    if sender is None:
        assert channel.exchange_messages(b"both") == b"both"
    elif sender == party_id:
        channel.send_message(b"one")
    else:
        assert channel.receive_message(3) == b"one"


@pytest.mark.parametrize(
    ("senders", "expected_rounds", "expected_rounds_after_reply"),
    [
        ([], 0, 1),
        ([None], 1, 1),
        ([0, 0], 1, 2),
        ([0, 1], 2, 2),
        ([0, 1, 1, 0], 3, 3),
        ([1, None, None, 1], 4, 4),
    ],
)
def test_round_trips_count_changes_of_message_direction(
    senders, expected_rounds, expected_rounds_after_reply
):
    def run_party(channel, party_id):
        collect_reply = channel.start_exchange(b"a" * party_id, 1 - party_id)
        for sender in senders:
            transfer_message(channel, party_id, sender)
        initial_rounds = channel.round_trips
        assert collect_reply() == collect_reply() == b"a" * (1 - party_id)
        return initial_rounds, channel.round_trips

    assert run_channels(run_party) == [(expected_rounds, expected_rounds_after_reply)] * 2


@pytest.mark.parametrize(
    "receive",
    [
        lambda c: c.receive_message(4),
        lambda c: c.start_exchange(b"", 4)(),
        lambda c: c.exchange_messages(b"1234"),
    ],
)
def test_a_short_message_is_refused(receive):
    def run_party(channel, party_id):
        if party_id == 0:
            receive(channel)
        channel.send_message(b"123")

    with pytest.raises(ProtocolError, match="3 bytes, expected 4"):
        run_channels(run_party)
