import numpy as np
import pytest

from duobayes.core.errors import ProtocolError
from duobayes.core.mpc.circuits.comparison import join_bits
from duobayes.core.mpc.circuits.reusable_ot import AuthenticatedRandomBits
from duobayes.core.mpc.oblivious.dpf import expand_dpf
from duobayes.core.mpc.oblivious.lookup import look_up_counts
from support.mpc_inputs import RandomTable
from support.pair import reconstruct_values, run_pair, share_values


@pytest.mark.parametrize("bit_width", [8, 9, 10, 11, 13])
def test_dpf_expands_to_a_unit_vector_at_the_random_index(bit_width):
    def run_party(session):
        indices = AuthenticatedRandomBits(session, bit_width, 300)
        return (
            expand_dpf(session, indices),
            join_bits(indices.shares),
            indices.convert_to_arithmetic(session),
        )

    words, indices, arithmetic_indices = map(
        reconstruct_values, zip(*run_pair(run_party), strict=True)
    )
    vectors = np.unpackbits(words.T.copy().view(np.uint8), axis=1, bitorder="little")
    assert (vectors == (np.arange(2**bit_width) == indices[:, None])).all()
    assert (arithmetic_indices % 2**bit_width == indices).all()


def assert_lookup_matches(tables, counts, **options):
    shares = [share_values(table_counts, bit_width=32) for table_counts in counts]

    def run_party(session):
        return look_up_counts(
            session, [(t, x[session.party_id]) for t, x in zip(tables, shares, strict=True)]
        )

    for table, table_counts, *values in zip(
        tables, counts, *run_pair(run_party, **options), strict=True
    ):
        assert reconstruct_values(values).tolist() == [
            table(count) for count in table_counts.tolist()
        ]


@pytest.mark.parametrize("domain", [(8, 0), (9, 0), (14, 0), (12, 3), (15, 6)])
def test_lookup_matches_the_plaintext_table(rng, domain):
    domain_size = 1 << sum(domain)
    edge_values = [x for k in range(25) for x in (2**k - 1, 2**k, 2**k + 1) if x < domain_size]
    counts = np.array([*edge_values, *rng.integers(0, domain_size, 700)])
    # Short and long inputs use different code paths to sum the table rows.
    assert_lookup_matches([RandomTable(*domain, seed) for seed in range(2)], [counts[:100], counts])


def test_lookup_is_correct_across_several_chunks(rng):
    counts, reports = [rng.integers(0, 1000, size) for size in (3, 70_000, 700)], []
    tables = [RandomTable(10, seed=seed) for seed in range(3)]
    assert_lookup_matches(tables, counts, progress=reports.append)
    assert any(report.done for report in reports)


def test_mismatched_tables_raise_protocol_error():
    def run_party(session):
        table = RandomTable(8)
        table.rows[-1] += session.party_id
        return look_up_counts(session, [(table, share_values([0])[session.party_id])])

    with pytest.raises(ProtocolError, match="tables differ"):
        run_pair(run_party)


@pytest.mark.parametrize(("domain", "max_rounds"), [((13, 0), 8), ((14, 0), 9), ((13, 4), 11)])
def test_lookup_round_count_is_bounded(domain, max_rounds):
    def run_party(session):
        # OTs are prefetched in proportion to their use, so this warm-up leaves enough.
        for _ in range(2):
            session.ots.take_ots(10_000, 10_000)
        initial_rounds = session.channel.round_trips
        look_up_counts(
            session,
            [(RandomTable(*domain, seed), share_values([5])[session.party_id]) for seed in (0, 1)],
        )
        return session.channel.round_trips - initial_rounds

    assert max(run_pair(run_party)) <= max_rounds
