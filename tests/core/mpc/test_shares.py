"""Valid operations preserve the share type, and mypy rejects invalid ones."""

import re
import subprocess
import sys

import numpy as np
import pytest

from duobayes.core.mpc.shares import ArithmeticShares, BooleanShares
from support.pair import RevealReason, reconstruct_values, run_pair, share_values

VALUES = np.random.default_rng(0).integers(0, 2**64, (3, 4), np.uint64)


@pytest.mark.parametrize(
    ("share_type", "operation"),
    [
        (ArithmeticShares, lambda x: x[0] + x[1] * 3 - (x[2, ::-1] << 5)),
        (BooleanShares, lambda x: x[0] ^ x[1] >> 3 & 0xFF0 ^ x[2, ::-1] << 5),
    ],
)
def test_linear_operations_on_shares_match_plaintext(share_type, operation):
    results = [operation(shares) for shares in share_values(VALUES, share_type)]
    assert [type(shares) for shares in results] == [share_type] * 2
    assert (reconstruct_values(results) == operation(VALUES)).all()


@pytest.mark.parametrize(
    ("share_type", "add"), [(ArithmeticShares, np.add), (BooleanShares, np.bitwise_xor)]
)
def test_share_type_determines_summation_and_reconstruction(share_type, add):
    def run_party(session):
        rows = share_type.concatenate(
            [
                share_values(VALUES, share_type)[session.party_id],
                session.share_public_values(share_type, [[7] * 4]),
            ]
        )
        return session.reveal_shares(RevealReason.FIRST, rows.sum(), 20).tolist()

    assert run_pair(run_party) == [(add(add.reduce(VALUES), 7) % 2**20).tolist()] * 2


def test_adding_shares_to_a_plaintext_array_raises_type_error():
    with pytest.raises(TypeError):
        VALUES + ArithmeticShares(VALUES)


PREAMBLE = """\
from typing import assert_type

from duobayes.core.mpc.circuits.conversions import convert_to_arithmetic, convert_to_boolean
from duobayes.core.mpc.circuits.gates import and_bits, multiply_by_bit
from duobayes.core.mpc.oblivious.gather import gather_rows
from duobayes.core.mpc.oblivious.shuffle import SharedColumn, SharedPermutation
from duobayes.core.mpc.session import RevealReason, Session
from duobayes.core.mpc.shares import ArithmeticShares, BooleanShares, Words

def use_shares(
    session: Session,
    reason: RevealReason,
    numbers: ArithmeticShares,
    bits: BooleanShares,
    plaintext: Words,
) -> None:
    session.reveal_shares(reason, multiply_by_bit(session, bits, numbers))
    assert_type(ArithmeticShares.concatenate([numbers[1:] - numbers * 2]).sum(), ArithmeticShares)
    assert_type(bits[0] ^ bits >> 1 & 1, BooleanShares)
"""
EXPECTED_TYPE_ERRORS = {
    "session.reveal_shares(reason, plaintext)": "arg-type",
    "session.reveal_masked_shares(numbers.words)": "arg-type",
    "multiply_by_bit(session, bits, plaintext)": "arg-type",
    "multiply_by_bit(session, numbers[0], numbers)": "arg-type",
    "and_bits(session, bits, numbers + numbers)": "arg-type",
    "convert_to_boolean(session, bits << 1, 8)": "arg-type",
    "convert_to_arithmetic(session, numbers)": "arg-type",
    "gather_rows(session, [SharedColumn(numbers, 1)], numbers)": "arg-type",
    "SharedPermutation(session, numbers, [SharedColumn(plaintext, 1)])": "list-item",
    "BooleanShares.concatenate([bits, numbers])": "list-item",
    "numbers[0] = bits": "assignment",
    "numbers + bits": "operator",
    "numbers + 1": "operator",
    "numbers * numbers": "operator",
    "numbers >> 1": "operator",
    "bits ^ numbers": "operator",
    "bits & bits": "operator",
}


def test_mypy_rejects_plaintext_arrays_and_wrong_share_types(tmp_path, cache):
    program = PREAMBLE + "".join(f"    {statement}\n" for statement in EXPECTED_TYPE_ERRORS)
    command = [sys.executable, "-m", "mypy", "--strict", "--command", program]
    command += ["--cache-dir", cache.mkdir("mypy")]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    errors = re.findall(r"^<string>:(\d+): error: .*\[([a-z-]+)\]$", report, re.MULTILINE)
    lines = program.splitlines()
    assert {
        lines[int(line_number) - 1].strip(): code for line_number, code in errors
    } == EXPECTED_TYPE_ERRORS, report
