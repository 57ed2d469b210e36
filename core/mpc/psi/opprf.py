"""A batched oblivious programmable PRF (OPPRF), from an OPRF and an OKVS.

Input: the sender's digests, each with its bins and a value per bin; the receiver's digest per bin.
Output, to the receiver: the programmed value where the sender has that digest in that bin, and
pseudorandom bits elsewhere. The sender masks each value with the OPRF and sends them in an OKVS.
The receiver can unmask one value per bin, and cannot tell whether it did, provided that the value
is uniform in its view.
"""

import numpy as np

from duobayes.core.mpc.packing import compute_packed_size, pack_values, unpack_values
from duobayes.core.mpc.permutations import Indices
from duobayes.core.mpc.psi.okvs import decode_okvs, encode_okvs
from duobayes.core.mpc.psi.oprf import run_oprf_receiver, run_oprf_sender
from duobayes.core.mpc.psi.parameters import PsiParameters
from duobayes.core.mpc.session import Session
from duobayes.core.mpc.symmetric import Blocks


def run_opprf_sender(
    session: Session,
    digests: Blocks,
    bin_indices: Indices,
    values: Blocks,
    parameters: PsiParameters,
) -> None:
    """Program the PRFs to output `values` at `digests`.

    `bin_indices` has a column per digest, and `values` a block per entry of `bin_indices`.
    """
    masked_values = (
        values ^ run_oprf_sender(session, parameters.bin_count)(digests, bin_indices)
    ).reshape(2, -1)
    okvs_table = encode_okvs(
        session.derive_public_seed(),
        _make_okvs_keys(digests, bin_indices),
        masked_values,
        parameters.cell_count,
        session.prg,
    )
    for words, bit_width in zip(okvs_table, parameters.value_bits, strict=True):
        session.channel.send_message(pack_values(words, bit_width))


def run_opprf_receiver(session: Session, digests: Blocks, parameters: PsiParameters) -> Blocks:
    """Return the output of bin i's programmed PRF at digest i of `digests`, for every bin.

    Bits of the two words above `parameters.value_bits` are unspecified.
    """
    prf_outputs = run_oprf_receiver(session, digests)
    okvs_table = np.empty((2, parameters.cell_count), np.uint64)
    for words, bit_width in zip(okvs_table, parameters.value_bits, strict=True):
        words[:] = unpack_values(
            session.channel.receive_message(compute_packed_size(parameters.cell_count, bit_width)),
            parameters.cell_count,
            bit_width,
        )
    return prf_outputs ^ decode_okvs(
        session.derive_public_seed(),
        _make_okvs_keys(digests, np.arange(parameters.bin_count)[None]),
        okvs_table,
    )


def _make_okvs_keys(digests: Blocks, bin_indices: Indices) -> Blocks:
    keys = np.tile(digests, len(bin_indices))
    keys[0] ^= bin_indices.ravel().astype(np.uint64)
    return keys
