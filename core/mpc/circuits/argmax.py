"""Secure argmax and top-k selection, by a multiway merge in a few stages.

Input: shares of score vectors. Scores are signed, fit `bit_width` bits, and lie between −2^62 and
2^62. Ties go to the lower index. `reveal_top_k` reveals only indices, and `compute_argmax` nothing.

A vector is a sequence of sorted runs, initially of one score each. A stage merges groups of
adjacent runs and keeps the top k of each group. It compares all pairs in parallel, counts the
scores that precede each score, and moves it to that rank. A stage costs six rounds, and 230 bytes
per pair.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from duobayes.core.errors import ProtocolError
from duobayes.core.mpc.circuits.comparison import compute_is_zero, extract_msb
from duobayes.core.mpc.circuits.gates import multiply_by_bit
from duobayes.core.mpc.permutations import Indices
from duobayes.core.mpc.session import RevealReason, Session
from duobayes.core.mpc.shares import ArithmeticShares, BooleanShares

# On a WAN, the rounds of a stage take about as long as this many comparisons.
_STAGE_COST_IN_COMPARISONS = 1500
_COMPARISON_CHUNK_SIZE = 1 << 15


class _MergeGroups(NamedTuple):
    """For each group: its item count, the length of all runs but the last, and its output size."""

    input_sizes: Indices
    run_lengths: Indices
    output_sizes: Indices


def compute_argmax(
    session: Session, score_vectors: Sequence[ArithmeticShares], bit_width: int = 64
) -> tuple[ArithmeticShares, ArithmeticShares]:
    """Return shares of the maximum of each of `score_vectors`, and of its index."""
    indices = np.concatenate([np.arange(len(values)) for values in score_vectors])
    values, argmax_indices = _compute_top_k(
        session, score_vectors, indices, np.ones(len(score_vectors), np.intp), bit_width
    )
    return values, argmax_indices


def reveal_top_k(
    session: Session,
    score_vectors: Sequence[ArithmeticShares],
    top_k: Sequence[int],
    reason: RevealReason,
    bit_width: int = 64,
) -> list[list[int]]:
    """Reveal the indices of the `top_k[i]` largest scores in `score_vectors[i]`, largest first.

    Index 0 and the indices ranked below it are omitted: the opened vector has a 0 for each. Scores
    are signed and fit `bit_width` bits. The opening is reported as `reason`.
    """
    output_sizes = np.minimum(top_k, [len(values) - 1 for values in score_vectors])
    if not output_sizes.any():
        return [[] for _ in score_vectors]
    active_vectors = [
        values for values, count in zip(score_vectors, output_sizes, strict=True) if count
    ]
    indices = np.concatenate([np.arange(len(values)) for values in active_vectors])
    # The least significant bits of arithmetic shares are Boolean shares. Here they flag index 0.
    _, labels = _compute_top_k(
        session,
        active_vectors,
        2 * indices + (indices == 0),
        output_sizes[output_sizes > 0],
        bit_width,
    )
    split_offsets = output_sizes.cumsum()[:-1]
    is_suppressed = BooleanShares.concatenate(
        BooleanShares(vector_labels.cumsum().words & 1)
        for vector_labels in labels.split(split_offsets)
    )
    revealed_labels = session.reveal_shares(
        reason, labels - multiply_by_bit(session, is_suppressed, labels)
    )
    rankings = [
        (vector_labels[vector_labels > 0] // 2).tolist()
        for vector_labels in np.split(revealed_labels, split_offsets)
    ]
    for indices, values in zip(rankings, score_vectors, strict=True):
        if len(set(indices)) < len(indices) or max(indices, default=0) >= len(values):
            raise ProtocolError(
                "the peer's shares give a top-k index that is repeated or out of range"
            )
    return rankings


def _compute_top_k(
    session: Session,
    score_vectors: Sequence[ArithmeticShares],
    labels: Indices,
    top_k: Indices,
    bit_width: int,
) -> ArithmeticShares:
    """Return the `top_k[i]` largest of `score_vectors[i]` in order, as (score, label) columns."""
    sizes = np.array([len(values) for values in score_vectors])
    rows = (
        ArithmeticShares.concatenate(score_vectors),
        session.share_public_values(ArithmeticShares, labels),
    )
    items = ArithmeticShares.concatenate(row[None] for row in rows)
    for span, next_span in itertools.pairwise(_plan_merge_spans(sizes, top_k)):
        vector_indices, group_indices = _enumerate_ragged_indices(-(-sizes // next_span))
        covered_counts, group_top_k = (
            np.minimum(next_span, sizes[vector_indices] - group_indices * next_span),
            top_k[vector_indices],
        )
        run_lengths, output_sizes = (
            np.minimum(span, group_top_k),
            np.minimum(covered_counts, group_top_k),
        )
        input_sizes = covered_counts // span * run_lengths + np.minimum(
            covered_counts % span, group_top_k
        )
        # A very large stage runs in chunks, to bound the memory.
        comparison_counts = input_sizes * np.maximum(0, input_sizes - run_lengths) // 2
        chunk_offsets = (
            np.flatnonzero(np.diff(comparison_counts.cumsum() // _COMPARISON_CHUNK_SIZE)) + 1
        )
        item_chunks = items.split(input_sizes.cumsum()[chunk_offsets - 1], axis=1)
        group_chunks = map(
            _MergeGroups._make,
            np.split(np.array([input_sizes, run_lengths, output_sizes]), chunk_offsets, axis=1),
        )
        merged_chunks = (
            _merge_sorted_runs(session, *chunk, bit_width)
            for chunk in zip(item_chunks, group_chunks, strict=True)
        )
        items = ArithmeticShares.concatenate(merged_chunks, axis=1)
    return items


def _merge_sorted_runs(
    session: Session, items: ArithmeticShares, groups: _MergeGroups, bit_width: int
) -> ArithmeticShares:
    group_indices, indices_in_group = _enumerate_ragged_indices(groups.input_sizes)
    input_sizes, run_lengths, output_sizes = (field[group_indices] for field in groups)
    ranks_in_run = indices_in_group % run_lengths
    # Compare each item with those of later runs, unless the smaller would be dropped in any case.
    first_operands, offsets = _enumerate_ragged_indices(
        np.maximum(0, input_sizes - (indices_in_group - ranks_in_run + run_lengths))
    )
    second_operands = first_operands + (run_lengths - ranks_in_run)[first_operands] + offsets
    is_needed = (
        ranks_in_run[first_operands] + ranks_in_run[second_operands] < output_sizes[first_operands]
    )
    first_operands, second_operands = first_operands[is_needed], second_operands[is_needed]
    operands = np.concatenate([first_operands, second_operands])
    comparison_counts = np.bincount(operands, minlength=len(group_indices))
    rank_bit_width = max(1, int(comparison_counts.max())).bit_length()

    differences = items[0, first_operands] - items[0, second_operands]
    is_less = extract_msb(session, differences, min(64, bit_width + 1), rank_bit_width)
    rank_increments = ArithmeticShares.concatenate(
        [is_less, session.share_public_values(ArithmeticShares, 1) - is_less]
    )
    rank_offsets = _scatter_add_shares(rank_increments, operands, len(group_indices))

    item_indices, candidate_offsets = _enumerate_ragged_indices(
        np.minimum(comparison_counts + 1, output_sizes - ranks_in_run)
    )
    is_actual_offset = compute_is_zero(
        session,
        rank_offsets[item_indices]
        - session.share_public_values(ArithmeticShares, candidate_offsets),
        rank_bit_width,
    )
    output_indices = (
        (groups.output_sizes.cumsum() - groups.output_sizes)[group_indices[item_indices]]
        + ranks_in_run[item_indices]
        + candidate_offsets
    )
    selected_items = multiply_by_bit(session, is_actual_offset, items[:, item_indices])
    return ArithmeticShares.concatenate(
        _scatter_add_shares(row, output_indices, groups.output_sizes.sum())[None]
        for row in selected_items
    )


def _plan_merge_spans(sizes: Indices, top_k: Indices) -> list[int]:
    """Return the number of input scores that a run covers, initially and after each stage."""

    def estimate_stage_cost(span: int, next_span: int) -> int:
        fan_in = next_span // span
        full_group_counts, remainders = np.divmod(-(-sizes // span), fan_in)
        run_pair_counts = (
            full_group_counts * fan_in * (fan_in - 1) + remainders * (remainders - 1)
        ) // 2
        return _STAGE_COST_IN_COMPARISONS + int(
            run_pair_counts @ np.minimum(span * span, top_k * (top_k + 1) // 2)
        )

    best_schedules = [(0, [1])]
    while (span := best_schedules[-1][1][-1]) < sizes.max():
        candidates = (
            (schedule_cost + estimate_stage_cost(schedule[-1], 2 * span), [*schedule, 2 * span])
            for schedule_cost, schedule in best_schedules
        )
        best_schedules.append(min(candidates))
    return best_schedules[-1][1]


def _enumerate_ragged_indices(counts: Indices) -> tuple[Indices, Indices]:
    """Return every (i, j) with j below `counts[i]`, in lexicographic order."""
    row_indices = np.repeat(np.arange(len(counts)), counts)
    return row_indices, np.arange(len(row_indices)) - (counts.cumsum() - counts)[row_indices]


def _scatter_add_shares(terms: ArithmeticShares, indices: Indices, count: int) -> ArithmeticShares:
    totals = np.zeros(count, np.uint64)
    np.add.at(totals, indices, terms.words)
    return ArithmeticShares(totals)
