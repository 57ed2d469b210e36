import numpy as np

from duobayes.core.mpc.products import ring
from duobayes.core.mpc.products.rlwe import MAX_SEGMENT_ROWS
from duobayes.core.mpc.symmetric import Prg


def test_fft_products_equal_integer_products_at_the_largest_modulus():
    modulus_bits = ring.RlweParameters.from_row_count(MAX_SEGMENT_ROWS).modulus_bits
    a = ring.sample_uniform(Prg(bytes(16)), 1, modulus_bits)[0]
    # With a factor of all ones, coefficient j is (terms up to j) − (terms after j).
    coefficients = a.astype(np.int64).reshape(-1, 2).T.ravel()
    expected = (2 * np.cumsum(coefficients) - coefficients.sum()).reshape(2, -1).T.ravel()
    spectra = ring.to_spectra(a) * ring.to_spectra(np.ones(ring.RING_DEGREE))
    assert (ring.from_spectra(spectra) == expected).all()


def test_secrets_and_noise_have_the_stated_distributions():
    prg = Prg(bytes(16))
    values, counts = np.unique(ring.sample_ternary(prg, 100), return_counts=True)
    assert values.tolist() == [-1, 0, 1] and counts.min() > 0.98 * counts.max()
    assert 3.25 < ring.sample_binomial_noise(prg, 200_000).std() < 3.31
