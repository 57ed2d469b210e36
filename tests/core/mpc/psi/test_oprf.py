import numpy as np
import pytest

from duobayes.core.mpc.psi.oprf import run_oprf_receiver, run_oprf_sender
from duobayes.core.mpc.symmetric import Prg, derive_key
from support.pair import run_pair


@pytest.mark.parametrize("sender", [0, 1])
@pytest.mark.parametrize("bin_count", [1, 65, 200])
def test_oprf_receiver_output_matches_sender_only_at_its_input(bin_count, sender):
    digests = Prg(derive_key("test")).generate_words(2, bin_count)

    def run_party(session):
        if session.party_id != sender:
            return run_oprf_receiver(session, digests)
        return run_oprf_sender(session, bin_count)(
            digests, np.tile(np.arange(bin_count)[:, None], bin_count)
        )

    results = run_pair(run_party)
    receiver_outputs, sender_outputs = results[1 - sender], results[sender]
    assert np.array_equal(receiver_outputs, sender_outputs.diagonal(axis1=1, axis2=2))
    assert len(np.unique(sender_outputs)) == 2 * bin_count**2
