"""Forward sampling of synthetic records. The generator is not cryptographically secure."""

import numpy as np

from duobayes.core.batch import Codes
from duobayes.core.errors import InputError
from duobayes.core.limits import MAX_ROWS
from duobayes.core.network.model import Network, ProbabilityTable

_CHUNK_ROWS = 1 << 14
_MAX_CARDINALITY = 256


def sample_records(network: Network, row_count: int, seed: int | None = None) -> dict[str, Codes]:
    """Sample `row_count` records, and return each variable's state indices in topological order.

    With the same `seed`, a smaller sample is a prefix of a larger one.
    """
    if not network.tables:
        raise InputError(
            "the network has no probability tables to sample from; "
            "learn it with --parameters exact or noisy"
        )
    if not 0 <= row_count <= MAX_ROWS:
        raise InputError(f"the number of rows must be from 0 to {MAX_ROWS:,}, not {row_count:,}")
    if seed is not None and seed < 0:
        raise InputError(f"the seed must be 0 or more, not {seed}")
    for name, states in network.states.items():
        if len(states) > _MAX_CARDINALITY:
            raise InputError(
                f"{name!r} has {len(states)} states; sampling allows {_MAX_CARDINALITY}"
            )
    order = network.sort_topologically()
    columns: dict[str, Codes] = {}
    for name, generator in zip(order, np.random.default_rng(seed).spawn(len(order)), strict=True):
        parents = [columns[parent] for parent in network.parents[name]]
        columns[name] = _sample_variable(network.tables[name], parents, row_count, generator)
    return columns


def _sample_variable(
    table: ProbabilityTable, parents: list[Codes], row_count: int, generator: np.random.Generator
) -> Codes:
    """Sample by inverse transform: the state is the number of CDF values ≤ a uniform variate."""
    cumulative = table.reshape(-1, table.shape[-1]).cumsum(axis=1)
    thresholds = np.ascontiguousarray((cumulative[:, :-1] / cumulative[:, -1:]).T)
    codes = np.zeros(row_count, np.uint8)
    for start in range(0, row_count, _CHUNK_ROWS):
        chunk = codes[start : start + _CHUNK_ROWS]
        configuration = np.zeros(len(chunk), np.intp)
        for parent, cardinality in zip(parents, table.shape, strict=False):
            configuration *= cardinality
            configuration += parent[start : start + _CHUNK_ROWS]
        uniform = generator.random(len(chunk))
        for threshold in thresholds:
            chunk += uniform >= threshold.take(configuration)
    return codes
