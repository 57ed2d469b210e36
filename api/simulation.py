"""`simulate`: a private run on one machine, with two daemons, temporary keys and a driver."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from duobayes.core.data.columns.id_parts import IdColumns, get_part_kinds, parse_id_parts
from duobayes.core.data.columns.settings import parse_settings
from duobayes.core.errors import DuobayesError, InputError, RefusedError
from duobayes.core.learn.plan import Plan
from duobayes.core.progress import Progress, ProgressCallback, ignore_progress
from duobayes.core.text import format_names
from duobayes.core.validation import BooleanFlag, check_callback, convert_value
from duobayes.simulated_holder import HolderSpec, SimulatedHolder
from duobayes.sources import check_column_names, name_batches
from duobayes.temporary_directory import create_temporary_directory

if TYPE_CHECKING:
    from duobayes.coordinator.driver import Driver
    from duobayes.coordinator.result.result import Result
    from duobayes.core.data.files.data_source import DataSource, Source
    from duobayes.core.data.ingestion import ReturningIdPolicy


def simulate(
    alice: "Source | Sequence[Source]",
    bob: "Source | Sequence[Source]",
    *,
    id: IdColumns | None = None,
    alice_id: IdColumns | None = None,
    bob_id: IdColumns | None = None,
    intersect: bool = False,
    returning: "ReturningIdPolicy" = "refuse",
    column_settings: Mapping[str, Mapping[str, Any]] = {},
    progress: ProgressCallback = ignore_progress,
    **settings: Any,
) -> "Result":
    """Run the two-party protocol on one machine, on the files or data frames `alice` and `bob`.

    Given lists of equal length, it learns from the first pair and refines with each later pair.
    `id` names the ID columns of both holders; `alice_id` and `bob_id` override it. Both must have
    the same IDs, unless `intersect` restricts the run to the common ones. `returning`,
    `column_settings`, `progress` and `settings` are as for `local`.
    """
    plan = Plan.from_dict(settings)
    id_columns = _resolve_id_columns(plan, id, alice=alice_id, bob=bob_id)
    check_callback("progress", progress)
    convert_value("returning", returning, Literal["refuse", "skip", "new"])
    convert_value("intersect", intersect, BooleanFlag)
    column_settings = {
        c: parsed_settings.to_dict()
        for c, parsed_settings in parse_settings(column_settings).items()
    }
    data = {"alice": name_batches(alice), "bob": name_batches(bob)}
    batch_names = list(data["alice"])
    if len(batch_names) != len(data["bob"]):
        raise InputError("Alice and Bob need the same number of files, one for each batch")

    with contextlib.ExitStack() as stack:
        root, lock_descriptor = stack.enter_context(create_temporary_directory())
        holders = [
            stack.enter_context(contextlib.closing(SimulatedHolder(lock_descriptor))) for _ in data
        ]
        for holder, (name, batches) in zip(holders, data.items(), strict=True):
            sources = {batch: _preload_frame(source) for batch, source in batches.items()}
            holder.start_daemon(
                HolderSpec(root / name, sources, id_columns[name], plan, returning, column_settings)
            )
        progress(Progress("reading"))
        driver = _set_up_driver(root / "driver", holders)
        for name in batch_names:
            if name != batch_names[0]:
                progress(Progress("reading"))
                for holder in holders:
                    holder.add_next_batch()
                for holder in holders:
                    holder.wait_until_stored()
            if name == batch_names[-1]:
                columns = (column for holder in holders for column in holder.columns)
                check_column_names(columns, plan.referenced_columns, column_settings)
            if not intersect and holders[0].ids_digest != holders[1].ids_digest:
                raise InputError(
                    "the two files have different IDs; give both the same records, "
                    "or add --intersect to use those in common"
                )
            try:
                refine, has_more_batches = name != batch_names[0], name != batch_names[-1]
                result = driver.run_study(
                    "simulation",
                    plan,
                    refine=refine,
                    skip_absent=has_more_batches,
                    progress=progress,
                )
            except RefusedError as error:
                raise _translate_refusal(error) from None
        return result


def _preload_frame(source: "DataSource") -> "Source":
    """Convert a data frame to a compact table, so that the child process need not import pandas."""
    if source.path:
        return source
    from duobayes.core.data.files.read_table import read_table

    return read_table(source)


def _resolve_id_columns(
    plan: Plan, common_id: object, **holder_ids: object
) -> dict[str, IdColumns]:
    if common_id is None and any(columns is None for columns in holder_ids.values()):
        raise InputError("name the column of record IDs with --id, or --alice-id and --bob-id")
    parts = {
        holder: parse_id_parts(common_id)
        if columns is None
        else parse_id_parts(columns, f"{holder}_id")
        for holder, columns in holder_ids.items()
    }
    alice_kinds, bob_kinds = map(get_part_kinds, parts.values())
    if alice_kinds != bob_kinds:
        raise InputError(
            f"Alice's ID would be read as {format_names(alice_kinds)} and Bob's as "
            f"{format_names(bob_kinds)}; give both the same kinds of parts, in the same order"
        )
    for name in set.intersection(
        *({part.column for part in holder_parts} for holder_parts in parts.values())
    ):
        if name in plan.referenced_columns:
            raise InputError(f"column {name!r} holds the IDs, so it cannot be a variable")
    return {holder: [*map(str, holder_parts)] for holder, holder_parts in parts.items()}


def _set_up_driver(directory: Path, holders: Sequence[SimulatedHolder]) -> "Driver":
    # Imported only now, while the holders are busy reading.
    from duobayes.coordinator.driver import connect
    from duobayes.core.site.identity import load_identity
    from duobayes.core.site.site_directory import init_driver
    from duobayes.core.site.trust import TrustList

    driver_certificate = init_driver(directory, "driver").certificate
    addresses = [holder.wait_until_stored() for holder in holders]
    for holder, peer, address in zip(holders, reversed(holders), addresses, strict=True):
        certificate = load_identity(holder.directory).certificate
        TrustList(directory).add_entry(certificate, "party", address)
        TrustList(peer.directory).add_entry(certificate, "peer", address)
        TrustList(holder.directory).add_entry(driver_certificate, "driver")
    return connect(directory)


def _translate_refusal(error: RefusedError) -> DuobayesError:
    """Map a refusal by `min_overlap` or `offer` to an `InputError`: one user owns both inputs."""
    if error.rule == "min_overlap":
        return InputError("the two files have no IDs in common; check that both write them alike")
    return InputError(error.message.partition(": ")[2]) if error.rule == "offer" else error
