import numpy as np
import pytest

from duobayes.core.mpc.products import ring
from duobayes.core.mpc.products.ring import RING_DEGREE, RlweParameters
from duobayes.core.mpc.products.rlwe import MAX_SEGMENT_ROWS
from duobayes.core.mpc.products.rlwe_scheme import RlweScheme
from duobayes.core.mpc.symmetric import Prg, derive_key
from support.mpc_inputs import MatrixBitVectors


def pack_vectors(bits):
    return MatrixBitVectors(bits).get_bit_vectors((), range(len(bits))).view(np.uint8)


@pytest.mark.parametrize("row_count", [2048, 20_000, 100_000, 55 * RING_DEGREE, MAX_SEGMENT_ROWS])
@pytest.mark.parametrize("bit", [0, 1])
def test_noise_is_unbiased_and_within_its_bound(row_count, bit):
    parameters = RlweParameters.from_row_count(row_count)
    scheme, prg = RlweScheme(parameters, derive_key("public")), Prg(derive_key("secret"))
    vectors = pack_vectors(np.full((12, row_count), bit))
    (ciphertexts, s), (hints, u) = (
        scheme.encrypt_vectors(prg, vectors),
        scheme.compute_hints(prg, vectors),
    )
    noisy_products = s.compute_encryptor_shares([hints]) + u.compute_hint_sender_shares(
        vectors, [ciphertexts]
    )
    unused_bits = 64 - parameters.coefficient_bits
    noise = (
        (noisy_products - (bit * row_count << parameters.noise_bits)) << unused_bits >> unused_bits
    )
    # Only 12 ciphertexts are independent, so require 6 sigma instead of the design's 9.5.
    assert 6 * np.sqrt(np.mean(noise**2)) < parameters.noise_bound


def deinterleave_coefficients(polynomials):
    return polynomials.reshape(-1, RING_DEGREE // 2, 2).swapaxes(1, 2).reshape(-1, RING_DEGREE)


def test_hint_with_worst_case_fft_error_matches_integer_arithmetic(monkeypatch):
    """The product is maximal for the vector that is 1 exactly where a_i is positive."""
    parameters = RlweParameters.from_row_count(MAX_SEGMENT_ROWS)
    assert parameters.modulus_bits == 36
    a = ring.sample_uniform(Prg(derive_key("public")), parameters.block_count + 1, 36).astype(
        np.int64
    )
    recorded_polynomials, original_to_samples = [], ring.add_noise_and_round
    monkeypatch.setattr(
        ring,
        "add_noise_and_round",
        lambda s, x: recorded_polynomials.append(x) or original_to_samples(s, x),
    )
    y = a[:-1] > 0
    _, u = RlweScheme(parameters, derive_key("public")).compute_hints(
        Prg(), pack_vectors(y.reshape(1, -1))
    )
    factors = zip(
        deinterleave_coefficients(a),
        deinterleave_coefficients(np.concatenate([y, u.keys])),
        strict=True,
    )
    expected = sum(np.correlate(np.concatenate([-a_i, a_i]), y_i) for a_i, y_i in factors)
    assert (deinterleave_coefficients(recorded_polynomials[0])[0] == expected[:0:-1]).all()
    assert expected[-1] > 2**51
