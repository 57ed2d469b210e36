import numpy as np
import pytest

from duobayes.core.errors import RefusedError, UnavailableError
from duobayes.core.mpc.packing import unpack_values
from duobayes.core.mpc.psi import parameters
from duobayes.core.mpc.psi.intersection import reveal_intersection
from duobayes.core.mpc.psi.parameters import PsiParameters
from support.pair import RevealReason, run_pair


def make_ids(*values):
    return np.sort(np.array([str(value) for value in values], "S"))


def run_intersection(id_sets, approve=lambda count: None):
    """Run PSI on `id_sets`. Return each party's common IDs and sent messages."""

    def run_party(session):
        local_ids, start = id_sets[session.party_id], len(session.channel.sent)
        is_common = reveal_intersection(
            session, local_ids, len(id_sets[1 - session.party_id]), approve, *RevealReason
        )
        return local_ids[is_common].tolist(), session.channel.sent[start:]

    return run_pair(run_party)


@pytest.mark.parametrize(
    "id_sets",
    [
        (make_ids("007", "7", "7.0"), make_ids("7", "a much longer ID", "007")),
        (make_ids(1, 2), make_ids(3, 4)),
        (make_ids(), make_ids(1)),
        (make_ids(*range(100)), make_ids(*range(90, 110))),
        (make_ids(5), make_ids(*range(50))),
        (make_ids(*range(300)), make_ids(*range(300))),
    ],
)
def test_both_parties_find_the_common_ids(id_sets):
    expected, counts = sorted(set(id_sets[0]) & set(id_sets[1])), []
    assert [common for common, _ in run_intersection(id_sets, counts.append)] == [expected] * 2
    assert counts == [len(expected)] * 2


def test_intersection_is_correct_with_several_partitions(monkeypatch):
    monkeypatch.setattr(parameters, "IDS_PER_PARTITION", 500)
    (first, _), (second, _) = run_intersection(
        (make_ids(*range(2100)), make_ids(*range(0, 3000, 10)))
    )
    assert first == second == make_ids(*range(0, 2100, 10)).tolist()


def test_message_sizes_depend_on_the_row_counts_alone():
    def measure_message_sizes(*id_sets):
        return [[len(message) for message in messages] for _, messages in run_intersection(id_sets)]

    assert measure_message_sizes(make_ids(1, 2, 3), make_ids(1, 2)) == measure_message_sizes(
        make_ids("x" * 99, "y", "z"), make_ids(8, 9)
    )


@pytest.mark.parametrize("refusing_party", [0, 1])
def test_refusal_reveals_the_cardinality_but_no_common_ids(refusing_party):
    def run_party(session):
        def approve_count(count):
            if session.party_id == refusing_party:
                raise RefusedError("min_overlap", "too few")

        disclosures = []
        session.on_reveal = disclosures.append
        with pytest.raises((RefusedError, UnavailableError)):
            reveal_intersection(
                session,
                make_ids(*range(session.party_id, 40)),
                39 + session.party_id,
                approve_count,
                *RevealReason,
            )
        return disclosures, [message for message in session.channel.sent if message][-1]

    disclosures, last_messages = zip(*run_pair(run_party), strict=True)
    assert disclosures == ([RevealReason.FIRST], [RevealReason.FIRST])
    bit_width = PsiParameters.from_set_sizes(40, 39).row_count.bit_length()
    assert (
        sum(unpack_values(share, 1, bit_width)[0] for share in last_messages) % 2**bit_width == 39
    )
