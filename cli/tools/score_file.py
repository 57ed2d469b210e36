"""Scoring a network on a file."""

from collections.abc import Mapping, Sequence
from typing import Any

from duobayes.core.data.batch_reader import BatchReader
from duobayes.core.data.columns.bins import parse_bin_labels
from duobayes.core.data.columns.encoding import MISSING, OTHER, get_missing_states
from duobayes.core.data.columns.numbers import is_number
from duobayes.core.data.columns.type_inference import MAX_UNBINNED_VALUES
from duobayes.core.data.files.data_source import DataSource
from duobayes.core.learn.catalog import BatchMetadata, Catalog
from duobayes.core.learn.merge.plaintext_merge import compute_join_keys
from duobayes.core.learn.scores.score import Score
from duobayes.core.names import find_name, require_name
from duobayes.core.network.model import Network
from duobayes.sources import check_column_names


def compute_family_scores(
    source: DataSource,
    network: Network,
    score: Score,
    settings: Mapping[str, Mapping[str, Any]] = {},
    skip_missing: bool = True,
) -> dict[str, float]:
    """Return the local score of each family of `network`, on the records of `source`.

    A variable whose states in `network` are bins, or include `other`, is read by those states.
    """
    parents = network.parents
    derived_settings = {
        name: _derive_settings(states, settings.get(find_name(name, settings) or name, {}))
        for name, states in network.states.items()
    }
    settings = {
        **{
            name: table for name, table in settings.items() if not find_name(name, derived_settings)
        },
        **derived_settings,
    }
    reader = BatchReader(requested_columns=list(parents), settings=settings)
    batch = reader.read_batch(source)
    check_column_names(reader.column_names, parents, settings)
    column_names = {name: require_name(name, batch.codes, f"in {source.path}") for name in parents}
    missing_codes = (
        get_missing_states(reader.encodings, batch.cardinalities) if skip_missing else {}
    )
    catalog = Catalog(
        [BatchMetadata("", batch.row_count, batch.cardinalities, missing_states=missing_codes)]
    )

    def score_family(child: str, parent_names: Sequence[str]) -> float:
        family = batch.select_columns([*parent_names, child])
        for name in catalog.missing_states.keys() & family.codes.keys():
            family = family.take_rows(family.codes[name] != catalog.missing_states[name])
        # Only the configurations that occur are numbered, so a family can be of any size.
        keys = (
            compute_join_keys(part, part.take_rows(slice(0)))
            for part in (family, family.select_columns(parent_names))
        )
        sizes = catalog.count_cells(parent_names), catalog.cardinalities[child], batch.row_count
        return score.compute_penalized_score(next(keys), next(keys), *sizes)

    return {
        c: score_family(column_names[c], [column_names[p] for p in parents[c]]) for c in parents
    }


def _derive_settings(states: Sequence[str], settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return `settings` with the edges or the pooling that `states` show, unless they have any."""
    if not settings.keys().isdisjoint(("edges", "states", "pool_below")):
        return settings
    if edges := parse_bin_labels([state for state in states if state != MISSING]):
        return {**settings, "edges": edges}
    if OTHER in states:
        return {**settings, "states": list(dict.fromkeys([*states, MISSING])), "otherwise": OTHER}
    # Without this, more than a few numbers would be cut into bins.
    has_many_numbers = sum(map(is_number, states)) > MAX_UNBINNED_VALUES
    return {"type": "category", **settings} if has_many_numbers else settings
