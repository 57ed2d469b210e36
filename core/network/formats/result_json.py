"""The part of result.json that is a network: parents, and any states and counts."""

from typing import Annotated, Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from duobayes.core.errors import InputError
from duobayes.core.limits import MAX_PRIOR
from duobayes.core.network.estimation import Estimates, RowSet
from duobayes.core.network.model import Network

FORMAT_VERSION = 2


class _FormatHeader(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]


class _Settings(msgspec.Struct):
    prior: Annotated[float, msgspec.Meta(ge=0, le=MAX_PRIOR)] = 0


class StoredNetwork(msgspec.Struct, kw_only=True):
    parents: dict[str, list[str]]
    states: dict[str, list[str]] = {}
    counts: dict[str, Any] = {}
    count_noise: dict[str, Annotated[float, msgspec.Meta(ge=1e-6, le=1e12)]] = {}
    row_sets: list[RowSet] = []
    min_cell: Annotated[int, msgspec.Meta(ge=1, le=2**31)] = 1

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Decode the fields of `cls` from `text`, with the counts as arrays."""
        try:
            if (version := msgspec.json.decode(text, type=_FormatHeader).format) > FORMAT_VERSION:
                raise InputError(
                    f"the result has format {version}, and this version reads up to "
                    f"{FORMAT_VERSION}; upgrade duobayes"
                )
            stored = msgspec.json.decode(text, type=cls)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise make_corrupt_result_error(str(error)) from None
        stored.counts = {
            name: _parse_count_table(name, cells) for name, cells in stored.counts.items()
        }
        return stored


class _StoredNetworkWithPrior(StoredNetwork, kw_only=True):
    settings: _Settings = msgspec.field(default_factory=_Settings)


def parse_result_network(text: str) -> Network:
    stored = _StoredNetworkWithPrior.from_json(text)
    graph, prior = Network(stored.parents, stored.states), stored.settings.prior
    return Estimates(
        graph, stored.counts, prior, stored.count_noise, stored.row_sets, stored.min_cell
    ).network


def make_corrupt_result_error(problem: str) -> InputError:
    return InputError(f"the result is damaged: {problem}; restore it, or run the study again")


def _parse_count_table(name: str, cells: object) -> NDArray[np.int64]:
    # With an inferred dtype, NumPy would widen every cell to the longest string among them.
    try:
        table = np.array(cells, dtype=object)
        if table.ndim and all(type(cell) is int for cell in table.ravel()):
            return table.astype(np.int64)
    except (ValueError, OverflowError):
        pass
    raise make_corrupt_result_error(f"the counts of {name!r} are not a table of whole numbers")
