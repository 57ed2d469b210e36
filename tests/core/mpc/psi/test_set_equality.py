import numpy as np

from duobayes.core.mpc.psi.set_equality import reveal_set_equality
from support.pair import RevealReason, run_pair


def test_equality_test_accepts_only_identical_id_lists():
    alice = [[b"007", b"7"], [b"1", b"23"], [b"a"]]
    bob = [np.array([b"007", b"7"], "S9"), [b"12", b"3"], [b"a", b"b"]]
    results = run_pair(
        lambda s: [
            reveal_set_equality(s, np.array(ids), RevealReason.FIRST)
            for ids in (alice, bob)[s.party_id]
        ]
    )
    assert results == [[True, False, False]] * 2
