"""The digest by which all three audit logs identify what a run released."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from duobayes.core.learn.plan import Plan
from duobayes.core.learn.search.queries import Move


def compute_json_digest(value: object) -> str:
    """Return the SHA-256 of `value` as compact ASCII JSON with sorted keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=np.ndarray.tolist)
    return hashlib.sha256(text.encode()).hexdigest()


class ReleaseTerms(NamedTuple):
    """What a result says about its release: who held what, and with which noise it was opened."""

    settings: Mapping[str, object]
    owners: Mapping[str, str]
    held: Mapping[str, Mapping[str, int]]
    min_cell: int
    count_noise: Mapping[str, str]

    @classmethod
    def from_run(
        cls,
        plan: Plan,
        owners: Mapping[str, str],
        holder_row_counts: Mapping[str, Mapping[str, int]],
        min_cell: int,
        count_noise: Mapping[str, float],
    ) -> "ReleaseTerms":
        """Omit the prior, which only the driver applies, and settings that have their defaults."""
        defaults = Plan().to_dict()
        settings = {k: v for k, v in plan.to_dict().items() if k != "prior" and v != defaults[k]}
        rounded_noise = {name: f"{sigma:.6g}" for name, sigma in count_noise.items()}
        return cls(settings, owners, holder_row_counts, min_cell, rounded_noise)


class ReleasedData(NamedTuple):
    """What all three sites know at the end of a run, under the names that result.json uses.

    State labels are excluded: a holder never sees its peer's.
    """

    run_id: str
    rows: Mapping[str, int]
    dropped_rows: int
    parents: Mapping[str, Sequence[str]]
    moves: Sequence[Move]
    counts: Mapping[str, NDArray[np.int64]]
    evidence: Sequence[Sequence[str]] = ()
    strength: Sequence[Sequence[str | float]] = ()

    def compute_digest(self) -> str:
        """Empty fields are omitted, so that adding a field changes no earlier digest."""
        parts = self._asdict() | {"moves": [move._asdict() for move in self.moves]}
        return compute_json_digest({name: part for name, part in parts.items() if part})

    def to_log_details(
        self, labels: Mapping[str, Sequence[str]], terms: ReleaseTerms
    ) -> dict[str, str | None]:
        """Return the details of a `release` audit entry, for a site that knows `labels`."""
        return {
            "digest": self.compute_digest(),
            "labels": compute_json_digest(labels) if labels else None,
            "terms": compute_json_digest(terms._asdict()),
        }
