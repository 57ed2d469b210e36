"""`local`: learning from plaintext data at one site. It is the reference for the private run."""

import logging
import time
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from duobayes.coordinator.result.assembly import RunMetadata, assemble_result
from duobayes.coordinator.result.result import Result
from duobayes.core.data.batch_reader import BatchReader
from duobayes.core.data.columns.encoding import get_missing_states
from duobayes.core.data.columns.id_parts import IdColumns
from duobayes.core.data.files.data_source import DataSource, Source
from duobayes.core.data.ingestion import ReturningIdPolicy
from duobayes.core.errors import InputError
from duobayes.core.learn.arithmetic import PlaintextArithmetic
from duobayes.core.learn.blocks import PlaintextBatchProvider
from duobayes.core.learn.learner import LearnerHooks, learn_network
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.privacy.budget import CODEBOOK_RHO, PrivacyParameters
from duobayes.core.progress import Progress, ProgressCallback, ignore_progress
from duobayes.core.validation import check_callback, make_invalid_value_error
from duobayes.sources import check_column_names, is_same_source, name_batches

_log = logging.getLogger(__name__)


def local(
    data: Source | Sequence[Source],
    *,
    id: IdColumns | None = None,
    returning: ReturningIdPolicy = "refuse",
    column_settings: Mapping[str, Mapping[str, Any]] = {},
    seed: int | None = None,
    progress: ProgressCallback = ignore_progress,
    **settings: Any,
) -> Result:
    """Learn a network in plaintext from `data`: a file, a data frame, or a list of batches.

    The first batch is learned, and each later one refines the result. `id` names the ID columns.
    `returning` says how to treat an ID that an earlier batch has: "refuse", "skip" or "new".
    `column_settings` maps a column's name to its settings. `seed` makes a sampling merge
    reproducible. `progress` is called with a `Progress`. `settings` are the fields of `Plan`.
    """
    parameters = "none" if settings.get("structure") == "noisy" else "exact"
    plan = Plan.from_dict({"parameters": parameters, **settings})
    check_callback("progress", progress)
    if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
        raise make_invalid_value_error("seed", seed, "a whole number, 0 or more")
    # Each of two holders would select the codebooks of half of the columns.
    codebook_rho = 2 * CODEBOOK_RHO if plan.structure == "noisy" else 0
    reader = BatchReader(id, plan.variables or None, column_settings, returning, codebook_rho)
    batch_provider = PlaintextBatchProvider(seed, plan.bootstrap)
    batches, result = name_batches(data), None
    if id is None and returning != "new":
        batches = _deduplicate_batches(batches)
    for batch_number, (name, source) in enumerate(batches.items(), start=1):
        start_time = time.perf_counter()
        progress(Progress("reading", batch_number - 1, len(batches)))
        batch = reader.read_batch(source)
        if batch_number == len(batches):
            check_column_names(reader.column_names, plan.referenced_columns, column_settings)
        if not reader.encodings:
            raise InputError("the first batch has no usable column to learn from")
        available_plan = (
            plan if batch_number == len(batches) else plan.restrict_to_columns(reader.encodings)
        )
        resolved_plan = available_plan.resolve_columns(reader.encodings, "among the usable ones")
        if batch.codes and batch.row_count:
            skipped_cardinalities = batch.cardinalities if plan.missing == "skip" else {}
            batch_provider.add_batch(
                name, batch, get_missing_states(reader.encodings, skipped_cardinalities)
            )
            privacy_parameters = PrivacyParameters.from_plan(
                plan, len(batch_provider.batches) if returning != "refuse" else 1
            )
            learner_output = learn_network(
                resolved_plan,
                batch_provider,
                PlaintextArithmetic(),
                privacy_parameters,
                LearnerHooks(),
                progress,
            )
            elapsed_seconds = time.perf_counter() - start_time
            states = {column: encoding.states for column, encoding in reader.encodings.items()}
            result = assemble_result(
                result,
                resolved_plan,
                batch_provider.batches,
                learner_output,
                states,
                elapsed_seconds,
                RunMetadata(),
            )
    assert result is not None
    return result


def _deduplicate_batches(batches: Mapping[str, DataSource]) -> dict[str, DataSource]:
    """Drop each batch that equals an earlier one. Without IDs, single rows cannot be compared."""
    unique_batches: dict[str, DataSource] = {}
    for name, source in batches.items():
        if any(
            is_same_source(source, previous_source) for previous_source in unique_batches.values()
        ):
            _log.warning("%s repeats an earlier batch, and changes nothing", name)
        else:
            unique_batches[name] = source
    return unique_batches
