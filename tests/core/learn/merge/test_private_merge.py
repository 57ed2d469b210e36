"""The private merge against the plaintext merge. Only the tests reconstruct the shared rows."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2_contingency, chisquare

from duobayes.core.batch import Batch
from duobayes.core.errors import InputError
from duobayes.core.learn.arithmetic import PlaintextArithmetic
from duobayes.core.learn.catalog import BatchMetadata, Catalog
from duobayes.core.learn.counts.moments import make_plaintext_count_provider
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.merge.plaintext_merge import (
    concatenate_batches,
    merge_metadata,
    run_sampling_merge,
)
from duobayes.core.learn.merge.private_merge import (
    MAX_MERGED_ROWS,
    check_merge_size,
    merge_rows,
    run_private_merge,
)
from duobayes.core.learn.operator_selector import OperatorSelector
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.scores.score import Score
from duobayes.core.learn.search.structure_search import StructureSearch
from duobayes.core.learn.shared_arithmetic import SharedArithmetic
from duobayes.core.mpc.products.rlwe import RlweProducts
from support.marks import mark_slow, mark_slow_except, scale_examples
from support.pair import run_pair

# Party 0 holds the columns that start with a capital.
CASES = {
    "new at 0": ("Aa", "AaX"),
    "new at 1": ("Aa", "Aax"),
    "new at both": ("Aa", "AaXx"),
    "partial at 0": ("AaX", "Aa"),
    "partial at 1": ("Aax", "Aa"),
    "partial at both": ("AaXx", "Aa"),
    "third case at 0": ("AaX", "AaY"),
    "third case at 1": ("Aax", "Aay"),
    "third case at both": ("AaXx", "AaYy"),
    "no common column": ("X", "y"),
}


def split_by_party(session, batches):
    """Return this party's columns of `batches`, and the cardinalities of the peer's."""
    local_batches, peer_batches = (
        [
            b.select_columns([name for name in b.codes if name[0].islower() == party_id])
            for b in batches
        ]
        for party_id in (session.party_id, 1 - session.party_id)
    )
    return local_batches, [batch.cardinalities for batch in peer_batches]


def reconstruct_rows(first, second):
    """Return the retained rows from the parties' `SharedRows`, `first` and `second`."""
    cardinalities = {**first.local_batch.cardinalities, **second.local_batch.cardinalities}
    codes = {
        name: (first.local_batch.codes.get(name, 0) + second.local_batch.codes.get(name, 0))
        % cardinality
        for name, cardinality in cardinalities.items()
    }
    is_retained = (
        slice(None)
        if first.validity_shares is None
        else (first.validity_shares ^ second.validity_shares) == 1
    )
    return Batch(first.local_batch.row_count, codes, cardinalities).take_rows(is_retained)


def merge_and_open(batches, seed=0):
    (first, dropped_count), (second, peer_dropped_count) = run_pair(
        lambda s: merge_rows(s, *split_by_party(s, batches)), seed
    )
    assert dropped_count == peer_dropped_count
    assert (first.validity_shares is None) == (dropped_count == 0)
    return reconstruct_rows(first, second), dropped_count


def make_random_batch(rng, row_count, cardinalities):
    codes = {
        name: rng.integers(r, size=row_count, dtype=np.uint8) for name, r in cardinalities.items()
    }
    return Batch(row_count, codes, cardinalities)


def list_rows(batch, columns):
    return [tuple(int(batch.codes[c][row]) for c in columns) for row in range(batch.row_count)]


def assert_merge_matches_plaintext(batches):
    (private_batch, dropped_count), plaintext_batch = (
        merge_and_open(batches),
        run_sampling_merge(*batches, seed=0),
    )
    assert (private_batch.row_count, private_batch.cardinalities) == (
        plaintext_batch.row_count,
        plaintext_batch.cardinalities,
    )
    assert dropped_count == batches[0].row_count + batches[1].row_count - plaintext_batch.row_count
    common_columns = sorted(batches[0].codes.keys() & batches[1].codes.keys())
    has_all_columns = batches[1].codes.keys() <= batches[0].codes.keys()
    donor_keys = set(list_rows(batches[1], common_columns))
    first_retained_count = sum(
        has_all_columns or key in donor_keys for key in list_rows(batches[0], common_columns)
    )
    segments = slice(first_retained_count), slice(first_retained_count, None)
    for recipients, donors, segment in zip(batches, batches[::-1], segments, strict=True):
        assert list_rows(private_batch.take_rows(segment), recipients.codes) == list_rows(
            plaintext_batch.take_rows(segment), recipients.codes
        )
        if donors.codes.keys() - recipients.codes.keys():
            assert set(list_rows(private_batch.take_rows(segment), donors.codes)) <= set(
                list_rows(donors, donors.codes)
            )


column_sets = st.dictionaries(st.sampled_from("ABCabc"), st.sampled_from([1, 2, 3, 5, 64]))


@scale_examples(40)
@given(column_sets, column_sets, st.integers(1, 40), st.integers(1, 40))
def test_private_merge_retains_the_plaintext_rows_and_imputes_from_matching_donors(
    first_columns, second_columns, first_row_count, second_row_count
):
    rng = np.random.default_rng(first_row_count)
    assert_merge_matches_plaintext(
        [
            make_random_batch(rng, first_row_count, first_columns),
            make_random_batch(rng, second_row_count, second_columns),
        ]
    )


@pytest.mark.parametrize("counts", [(0, 5), (5, 0)])
def test_empty_batch_provides_no_donors(counts):
    rng, cardinalities = np.random.default_rng(0), ({"A": 2, "x": 3}, {"A": 2, "y": 2})
    batches = [make_random_batch(rng, *pair) for pair in zip(counts, cardinalities, strict=True)]
    assert merge_and_open(batches)[1] == 5


def test_merge_is_correct_with_keys_of_many_columns():
    rng = np.random.default_rng(0)
    common_columns = [f"{prefix}{index}" for prefix in "Kk" for index in range(14)]
    population = make_random_batch(rng, 150, dict.fromkeys([*common_columns, "X", "y"], 64))
    batches = [
        population.take_rows(rng.integers(150, size=200)).select_columns([*common_columns, v])
        for v in "Xy"
    ]
    assert_merge_matches_plaintext(batches)


def test_merge_is_correct_when_imputed_columns_exceed_one_word():
    rng = np.random.default_rng(0)
    extra_columns = [
        {f"{prefix}{index}": cardinality for prefix in prefixes for index in range(count)}
        for prefixes, count, cardinality in (("Xx", 12, 50), ("Yy", 20, 3))
    ]
    assert_merge_matches_plaintext(
        [make_random_batch(rng, 60, {"A": 3, "a": 2, **columns}) for columns in extra_columns]
    )


@pytest.mark.parametrize("case", mark_slow_except(CASES, ["third case at both"]))
def test_donor_distribution_matches_the_plaintext_merge(case):
    rng = np.random.default_rng(1)
    batches = [
        make_random_batch(rng, count, {name: 3 if name in "Aa" else 5 for name in names})
        for count, names in zip((16, 19), CASES[case], strict=True)
    ]
    # Copies of a row sample donors independently, so one run gives many samples.
    batches = [concatenate_batches([batch] * 40) for batch in batches]
    private_batch = concatenate_batches([merge_and_open(batches, seed)[0] for seed in range(2)])
    plaintext_batch = concatenate_batches(
        [run_sampling_merge(*batches, seed) for seed in range(20)]
    )
    table = np.stack(
        [
            batch.compute_count_table(tuple(plaintext_batch.codes)).ravel()
            for batch in (private_batch, plaintext_batch)
        ]
    )
    assert private_batch.row_count * 10 == plaintext_batch.row_count
    assert not table[0, table[1] == 0].any()
    assert chi2_contingency(table[:, table[1] > 0]).pvalue > 0.001


def test_donors_are_uniform_and_independent_between_rows():
    row_indices = np.arange(6, dtype=np.uint8)
    donors = Batch(6, {"A": row_indices % 2, "x": row_indices}, {"A": 2, "x": 6})
    recipients = Batch(3000, {"A": np.ones(3000, np.uint8)}, {"A": 2})
    donor_indices = merge_and_open([recipients, donors])[0].codes["x"][:3000]
    assert set(donor_indices) == {1, 3, 5}
    assert (
        chisquare(np.bincount(donor_indices[::2] // 2 * 3 + donor_indices[1::2] // 2)).pvalue
        > 0.001
    )


@pytest.mark.parametrize("row_count", [12, mark_slow(300)], ids=["some dropped", "none dropped"])
def test_count_provider_counts_only_retained_rows(row_count):
    rng = np.random.default_rng(0)
    # Some names resemble the provider's internal columns, and one column has a single state.
    batches = [
        make_random_batch(rng, row_count, {"A": 3, "a": 2, "1a": 2, "X": 3, "z": 1}),
        make_random_batch(rng, row_count, {"A": 3, "a": 2, "1a": 2, "y": 5}),
    ]
    names = sorted({*batches[0].codes, *batches[1].codes})
    variable_sets = [v for size in range(4) for v in itertools.combinations(names, size)]

    def run_party(session):
        count_provider, _ = run_private_merge(
            session, *split_by_party(session, batches), lambda batch: RlweProducts(session, batch)
        )
        return zip(
            count_provider.compute_tables(variable_sets),
            map(count_provider.is_local, variable_sets),
            strict=True,
        )

    merged_batch, dropped_count = merge_and_open(batches)
    assert (dropped_count > 0) == (row_count == 12)
    for variables, (first, is_local), (second, _) in zip(
        variable_sets, *run_pair(run_party), strict=True
    ):
        assert np.array_equal(np.add(first, second), merged_batch.compute_count_table(variables)), (
            variables
        )
        is_single_party = set(variables) <= {"A", "1a"} or set(variables) <= {"a", "z"}
        assert is_local == (is_single_party and not dropped_count)
        assert not is_local or not first.any() or not second.any()


@pytest.mark.parametrize(
    "case", [mark_slow("new at 0"), mark_slow("partial at 1"), "third case at both"]
)
@pytest.mark.parametrize("key_cardinality", [2, 5], ids=["none dropped", "some dropped"])
def test_columns_determined_by_both_parties_keys_yield_the_true_network(case, key_cardinality):
    cardinalities = {"A": 3, "a": 3, "B": key_cardinality, "b": key_cardinality}
    population = make_random_batch(np.random.default_rng(0), 600, cardinalities)
    first_key, second_key = population.codes["A"], population.codes["a"]
    derived_columns = {
        "X": np.maximum(first_key, second_key),
        "x": first_key * second_key,
        "Y": first_key // 2 + second_key // 2,
    }
    derived_columns["y"] = first_key // 2 + second_key
    derived_columns = {name: values % 3 for name, values in derived_columns.items()}
    population = Batch(
        600,
        population.codes | derived_columns,
        population.cardinalities | dict.fromkeys(derived_columns, 3),
    )
    partitions = population.take_rows(slice(300)), population.take_rows(slice(300, None))
    batches = [
        partition.select_columns([*names, "B", "b"])
        for partition, names in zip(partitions, CASES[case], strict=True)
    ]
    retained_batches = []
    for partition, recipients, donors in zip(partitions, batches, batches[::-1], strict=True):
        has_all_columns, keys = (
            donors.codes.keys() <= recipients.codes.keys(),
            set(list_rows(donors, "AaBb")),
        )
        retained_batches.append(
            partition.take_rows(
                np.array([has_all_columns or key in keys for key in list_rows(partition, "AaBb")])
            )
        )
    true_batch = concatenate_batches(retained_batches)
    imputed_columns = sorted(batches[0].codes.keys() ^ batches[1].codes.keys())
    plan = Plan(order=[*"AaBb", *imputed_columns], max_parents=2)

    def learn_parents(count_provider, dropped_count, arithmetic):
        metadata = [
            BatchMetadata("batch", batch.row_count, batch.cardinalities) for batch in batches
        ]
        catalog = Catalog([merge_metadata(metadata, dropped_count)])
        selector = OperatorSelector(
            Score(plan.score, plan.ess), catalog, [count_provider], arithmetic
        )
        return StructureSearch(plan, catalog).run_search(selector.select_operators).parents

    def run_party(session):
        merge_result = run_private_merge(
            session, *split_by_party(session, batches), lambda batch: RlweProducts(session, batch)
        )
        return learn_parents(*merge_result, SharedArithmetic(session))

    expected = learn_parents(
        make_plaintext_count_provider(true_batch), 600 - true_batch.row_count, PlaintextArithmetic()
    )
    assert (true_batch.row_count == 600) == (key_cardinality == 2)
    assert set(expected[imputed_columns[0]]) == {"A", "a"}
    assert run_pair(run_party) == [expected] * 2


def record_transcripts(batches, seed=0):
    """Return each party's sent messages and disclosures while merging `batches`."""

    def run_party(session):
        start, disclosures = len(session.channel.sent), []
        session.on_reveal = disclosures.append
        merge_rows(session, *split_by_party(session, batches))
        return session.channel.sent[start:], disclosures

    return run_pair(run_party, seed)


def make_keyed_batches(first_keys, second_keys, fill_value=0):
    return [
        Batch(
            len(keys),
            {
                "A": (keys // 16).astype(np.uint8),
                "a": (keys % 16).astype(np.uint8),
                extra_column: np.full(len(keys), fill_value, np.uint8),
            },
            {"A": 16, "a": 16, extra_column: 4},
        )
        for keys, extra_column in ((first_keys, "X"), (second_keys, "y"))
    ]


def test_message_sizes_depend_on_neither_the_groups_nor_the_shuffles():
    distinct_keys, equal_keys = np.arange(200), np.zeros(200, int)
    key_patterns = [
        (equal_keys, equal_keys),
        (distinct_keys, distinct_keys[::-1]),
        (distinct_keys, equal_keys),
        (equal_keys, distinct_keys),
        (equal_keys, equal_keys + 1),
    ]
    sizes = [
        [
            [len(message) for message in messages]
            for messages, _ in record_transcripts(make_keyed_batches(*keys), seed)
        ]
        for seed, keys in enumerate(key_patterns)
    ]
    assert all(other_sizes == sizes[0] for other_sizes in sizes[1:])


def test_only_the_dropped_row_count_is_revealed():
    for _, disclosures in record_transcripts(make_keyed_batches(np.arange(50), np.arange(50) // 2)):
        assert disclosures == [Disclosure.DROPPED_ROWS]


@pytest.mark.parametrize(("key", "fill_value"), [(0, 0), mark_slow(255, 3)])
def test_long_messages_look_uniform_for_constant_data(key, fill_value):
    keys = np.full(2048, key)
    for messages, _ in record_transcripts(make_keyed_batches(keys, keys, fill_value)):
        # Exclude short messages: the zero padding of their last words would bias the test.
        long_messages = [
            np.frombuffer(message, np.uint8) for message in messages if len(message) >= 1 << 14
        ]
        p_values = [
            chisquare(np.bincount(message, minlength=256)).pvalue for message in long_messages
        ]
        assert sum(map(len, long_messages)) > 0.9 * sum(map(len, messages))
        assert min(p_values) > 1e-4 / len(long_messages)


def test_oversized_merge_is_refused_with_the_alternative():
    def make_metadata(row_count, extra_column_count):
        extra_columns = {f"x{index}": 2 for index in range(extra_column_count)}
        return [
            BatchMetadata("old", row_count - 1, {"a": 2}),
            BatchMetadata("new", 1, {"a": 2, **extra_columns}),
        ]

    check_merge_size(make_metadata(MAX_MERGED_ROWS, 4))
    check_merge_size(make_metadata(10 * MAX_MERGED_ROWS, 0))
    for oversized_batches in (
        make_metadata(MAX_MERGED_ROWS + 1, 1),
        make_metadata(MAX_MERGED_ROWS, 500),
    ):
        with pytest.raises(InputError, match=r"at most .*--merge statistics"):
            check_merge_size(oversized_batches)
