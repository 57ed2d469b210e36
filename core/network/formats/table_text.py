"""Parsing and formatting helpers common to the network file formats."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from duobayes.core.errors import InputError
from duobayes.core.network.model import Network, ProbabilityTable, require_distinct

# One `default` row can stand for a table of any size.
MAX_IMPLICIT_CELLS = 1 << 21
MAX_FILE_PARENTS = 31
STRING_LITERAL = r'"[^"\n]*+"'


def build_declared_graph(
    states: Mapping[str, list[str]], families: Sequence[tuple[str, list[str]]], file_length: int
) -> Network:
    """Build the network without tables. Reject a file whose tables would need too much memory."""
    require_distinct((name for name, _ in families), "the tables")
    network = Network({name: [] for name in states} | dict(families), states)
    if not states:
        return network
    for name, parents in network.parents.items():
        if len(parents) > MAX_FILE_PARENTS:
            raise InputError(f"{name!r} has more than the limit of {MAX_FILE_PARENTS} parents")
    cell_count = sum(math.prod(network.get_table_shape(name)) for name in network.parents)
    if cell_count > file_length + MAX_IMPLICIT_CELLS:
        raise InputError(
            f"its tables leave more than the limit of {MAX_IMPLICIT_CELLS:,} cells unwritten"
        )
    return network


def find_next_line_number(text: str, position: int) -> int:
    """Return the line number of the first non-whitespace character from `position` in `text`."""
    return text.count("\n", 0, len(text) - len(text[position:].lstrip())) + 1


def parse_numbers(text: str, expected_count: int, name: str) -> ProbabilityTable:
    try:
        numbers = np.array([float(word) for word in text.replace(",", " ").split()])
    except ValueError:
        raise InputError(f"the table of {name!r} holds something that is not a number") from None
    if len(numbers) != expected_count:
        raise InputError(
            f"the table of {name!r} has {len(numbers)} numbers where it needs {expected_count}"
        )
    return numbers


def iter_parent_configurations(network: Network, name: str) -> Iterator[tuple[str, ...]]:
    """Iterate over the parent states of each row of table `name`, the last parent fastest."""
    return itertools.product(*(network.states[parent] for parent in network.parents[name]))


def format_rows(table: ProbabilityTable, separator: str) -> list[str]:
    """Format the rows of `table` in `iter_parent_configurations` order, with round-trip digits."""
    return [separator.join(map(repr, row)) for row in table.reshape(-1, table.shape[-1]).tolist()]
