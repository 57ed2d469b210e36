"""The driver's side of a run: it proposes each search step, and receives only the selections."""

import math
import time
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from duobayes.coordinator.forecast import Forecast
from duobayes.coordinator.holder_streams import HolderStreams
from duobayes.coordinator.result.assembly import RunMetadata, assemble_result
from duobayes.coordinator.result.result import Result
from duobayes.coordinator.studies import Study
from duobayes.core.errors import InputError, ProtocolError
from duobayes.core.learn.catalog import Catalog
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.learner import LearningResult
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.release import split_family_tables
from duobayes.core.learn.search.evidence import build_evidence
from duobayes.core.learn.search.queries import Step, StepResults
from duobayes.core.learn.search.structure_search import StructureSearch
from duobayes.core.progress import ProgressCallback
from duobayes.core.site.messages import (
    Accepted,
    Connect,
    Decide,
    DryRunResult,
    Finish,
    Outcome,
    Ready,
    Selections,
    Start,
)
from duobayes.core.site.trust import TrustEntry
from duobayes.core.text import format_names

_T = TypeVar("_T")

NO_PEER_ADDRESS_MESSAGE = (
    "neither holder has the other's address; one of them must run "
    "`duobayes trust DIR CERT --as peer --address HOST:PORT`"
)


def start_run(streams: HolderStreams, holders: Sequence[TrustEntry], start: Start) -> Ready:
    """Send `start`, and wait until both holders have admitted the plan and aligned the records."""
    return _require_equal(*_connect_peers(streams, holders, start, Ready))


def request_forecast(
    streams: HolderStreams, holders: Sequence[TrustEntry], start: Start, previous: Study | None
) -> Forecast:
    first, second = dry_run_results = _connect_peers(streams, holders, start, DryRunResult)
    ready = _require_equal(first.ready, second.ready)
    refusals = {
        holder.name: replace(dry_run_result.refusal, holder=holder.name).to_error()
        if dry_run_result.refusal
        else None
        for holder, dry_run_result in zip(holders, dry_run_results, strict=True)
    }
    plan, catalog = (
        _parse_search_inputs(ready) if ready.batches else (Plan.from_json(ready.plan), Catalog([]))
    )
    previous_batches = (
        previous.result.batches if previous and previous.result.settings == plan else []
    )
    cached_batches = [batch.name for batch in previous_batches]
    return Forecast(
        plan, catalog, ready.privacy_parameters, refusals, cached_batches, ready.warnings
    )


def _connect_peers(
    streams: HolderStreams, holders: Sequence[TrustEntry], start: Start, reply_type: type[_T]
) -> list[_T]:
    start_messages = [
        replace(
            start,
            peer_fingerprint=peer.certificate.fingerprint,
            receipt=streams.find_receipt(holder),
        )
        for holder, peer in zip(holders, holders[::-1], strict=True)
    ]
    can_connect = [
        accepted.can_connect for accepted in streams.request_reports(start_messages, Accepted)
    ]
    if not any(can_connect):
        raise InputError(NO_PEER_ADDRESS_MESSAGE)
    connect_messages = [
        Connect(is_initiator=index == can_connect.index(True)) for index in range(len(holders))
    ]
    return streams.request_reports(connect_messages, reply_type)


def _parse_search_inputs(ready: Ready) -> tuple[Plan, Catalog]:
    plan, catalog = Plan.from_json(ready.plan), ready.build_catalog()
    if not plan.variables or not catalog.cardinalities.keys() >= set(plan.variables):
        raise ProtocolError("the holders' plan names columns that their batches lack")
    if plan.has_noise != (0 < ready.privacy_parameters.rho < math.inf):
        raise ProtocolError("the holders' privacy budget is inconsistent with the plan")
    return plan, catalog


def drive_search(
    streams: HolderStreams,
    requested_plan: Plan,
    ready: Ready,
    previous: Study | None,
    run_id: str,
    start_time: float,
    progress: ProgressCallback,
) -> Result:
    plan, catalog = _parse_search_inputs(ready)
    search = StructureSearch(plan, catalog)

    def request_selections(step: Step) -> StepResults:
        return _require_equal(
            *streams.request_reports([Decide.from_step(step)] * 2, Selections)
        ).to_results(step)

    structure = search.run_search(request_selections, progress)
    first, second = streams.request_reports([Finish()] * 2, Outcome)
    flat_counts, states = (
        _require_equal(first.counts, second.counts),
        {**first.states, **second.states},
    )
    logged_disclosures, counts = _require_equal(first.disclosed, second.disclosed), {}
    if plan.parameters != "none":
        cell_count = sum(
            catalog.count_cells((c, *parents)) for c, parents in structure.parents.items()
        )
        has_all_labels = all(
            len(states.get(c, ())) >= catalog.full_cardinalities[c] for c in plan.variables
        )
        if len(flat_counts) != cell_count or not has_all_labels:
            raise ProtocolError("the holders released tables that do not match the network")
        counts = split_family_tables(np.array(flat_counts, np.int64), structure.parents, catalog)

    evidence = build_evidence(structure.parents, _require_equal(first.grades, second.grades))
    warnings = [*ready.warnings, *search.list_warnings()]
    warnings += get_unused_column_warnings(requested_plan, ready, previous)
    return assemble_result(
        previous.result if previous else None,
        plan,
        ready.batches,
        LearningResult(catalog, structure, evidence, warnings, counts, ready.privacy_parameters),
        states,
        time.perf_counter() - start_time,
        RunMetadata(
            run_id,
            ready.owners,
            first.bytes_sent + second.bytes_sent,
            first.round_trips,
            [disclosure for disclosure in Disclosure if disclosure.value in logged_disclosures],
        ),
    )


def get_unused_column_warnings(plan: Plan, ready: Ready, previous: Study | None) -> list[str]:
    known_columns = {
        *Plan.from_json(ready.plan).variables,
        *(previous.offered_columns if previous else ready.owners),
    }
    if plan.variables and (new_columns := sorted(set(ready.owners) - known_columns)):
        option = "an --order that has" if plan.order else "--columns that include"
        return [
            f"The new columns {format_names(new_columns)} are unused; refine with {option} them."
        ]
    return []


def _require_equal(first: _T, second: _T) -> _T:
    if first != second:
        raise ProtocolError("the holders disagree; check that both run the same duobayes")
    return first
