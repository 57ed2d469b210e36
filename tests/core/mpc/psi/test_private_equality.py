import numpy as np
import pytest

from duobayes.core.mpc.psi.private_equality import compute_tag_equality
from support.pair import reconstruct_values, run_pair


@pytest.mark.parametrize("bit_width", [2, 47, 63, 64, 66])
def test_tags_are_equal_only_if_no_bit_differs(rng, bit_width):
    """Covers every Hamming distance and every single-bit difference."""
    differences = np.hstack(
        [np.tri(bit_width, bit_width + 1), np.eye(bit_width), np.zeros((bit_width, 50))]
    )
    first = rng.integers(0, 2, differences.shape, np.uint64)
    tags = first, first ^ differences.astype(np.uint64)
    shares = run_pair(lambda session: compute_tag_equality(session, tags[session.party_id]))
    assert np.array_equal(reconstruct_values(shares), (tags[0] == tags[1]).all(axis=0))
