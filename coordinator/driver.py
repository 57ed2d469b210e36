"""The driver: it holds no data, and learns and refines through two holders' daemons."""

import contextlib
import dataclasses
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, overload

from duobayes.coordinator.forecast import Forecast
from duobayes.coordinator.holder_streams import HolderStreams
from duobayes.coordinator.result.result import Result
from duobayes.coordinator.run_driver import (
    drive_search,
    get_unused_column_warnings,
    request_forecast,
    start_run,
)
from duobayes.coordinator.studies import Study, StudyStore
from duobayes.core.errors import DuobayesError, InputError, RefusedError, UnavailableError
from duobayes.core.learn.plan import Plan
from duobayes.core.network.comparison import Changes
from duobayes.core.progress import Progress, ProgressCallback, ignore_progress
from duobayes.core.site.attestation import build_attestation, sign_log_hash
from duobayes.core.site.audit import AuditLog
from duobayes.core.site.identity import load_identity
from duobayes.core.site.messages import Ready, Start
from duobayes.core.site.release_digest import ReleasedData, ReleaseTerms
from duobayes.core.site.site_directory import require_site_kind
from duobayes.core.site.trust import TrustEntry, TrustList
from duobayes.core.validation import check_callback, check_flags, to_path


def connect(folder: str | Path) -> "Driver":
    """Return the `Driver` of the directory `folder`, set up by `duobayes init` and `trust`."""
    return Driver(folder)


class Driver:
    """Each call opens new connections to both holders. `settings` are the fields of `Plan`."""

    def __init__(self, folder: str | Path) -> None:
        require_site_kind(folder := to_path("folder", folder), "driver")
        self._directory = folder
        self._studies = StudyStore(folder)
        self._audit_log = AuditLog(folder)

    @overload
    def learn(self, study: str, *, dry_run: Literal[True], **settings: Any) -> Forecast: ...
    @overload
    def learn(self, study: str, **settings: Any) -> Result: ...
    def learn(
        self,
        study: str,
        *,
        dry_run: bool = False,
        progress: ProgressCallback = ignore_progress,
        **settings: Any,
    ) -> Result | Forecast:
        """Learn from all the holders' batches, replacing any stored study named `study`.

        The structure is noisy unless `settings` request an exact release. With `dry_run`, return a
        `Forecast`, spend no budget, and submit the request to holders that must approve it.
        `progress` is called with a `Progress`.
        """
        check_flags(dry_run=dry_run)
        execute = self._execute_dry_run if dry_run else self.run_study
        return execute(study, Plan.from_cross_site_settings(settings), progress=progress)

    @overload
    def refine(self, study: str, *, dry_run: Literal[True], **settings: Any) -> Forecast: ...
    @overload
    def refine(self, study: str, **settings: Any) -> Result: ...
    def refine(
        self,
        study: str,
        *,
        dry_run: bool = False,
        progress: ProgressCallback = ignore_progress,
        **settings: Any,
    ) -> Result | Forecast:
        """Update `study` with the holders' current batches.

        `settings` override the study's stored settings, also for later runs. `dry_run` and
        `progress` are as for `learn`.
        """
        previous_plan = self._studies.load_study(study).plan
        plan = previous_plan.override_settings(settings)
        # A dropped batch may have removed columns, but those newly named in `settings` must exist.
        skip_absent = set(plan.referenced_columns) <= set(previous_plan.referenced_columns)
        check_flags(dry_run=dry_run)
        execute = self._execute_dry_run if dry_run else self.run_study
        return execute(study, plan, refine=True, skip_absent=skip_absent, progress=progress)

    def run_study(
        self,
        study: str,
        plan: Plan,
        *,
        refine: bool = False,
        skip_absent: bool = False,
        progress: ProgressCallback = ignore_progress,
    ) -> Result:
        """Run `plan`, and save the result as `study`. With `refine`, continue the stored study.

        `skip_absent` omits the plan's columns that no batch has, instead of refusing the run.
        """
        start_time, previous = (
            time.perf_counter(),
            self._studies.load_study(study) if refine else None,
        )
        start = self._create_start_message(study, plan, previous, skip_absent, dry_run=False)
        with self._connect_to_holders(start, progress) as (streams, holders):
            ready = start_run(streams, holders, start)
            # The holders list no batches if the inputs are unchanged since the last run.
            if previous and not ready.batches:
                self._audit_log.record_event("nothing_new", start.run_id)
                if plan.prior != previous.plan.prior:
                    previous = previous.replace_prior(plan.prior)
                    self._studies.save_study(study, previous)
                return _reuse_previous_result(previous, ready)
            result = drive_search(
                streams, plan, ready, previous, start.run_id, start_time, progress
            )
        try:
            release = describe_release(result, result.states)
            self._audit_log.record_event("release", start.run_id, **release)
            self._audit_log.record_event("result", start.run_id, parents=result.parents)
            self._studies.save_study(
                study, Study(plan, ready.inputs_digest, sorted(ready.owners), result)
            )
        except UnavailableError as error:
            if not plan.has_noise:
                raise
            # The budget is spent, so this result must not be lost.
            result.warnings.append(
                f"The driver could not store the study, so keep this result: {error}."
            )
        return result

    def _execute_dry_run(
        self,
        study: str,
        plan: Plan,
        *,
        refine: bool = False,
        skip_absent: bool = False,
        progress: ProgressCallback = ignore_progress,
    ) -> Forecast:
        previous = self._studies.load_study(study) if refine else None
        start = self._create_start_message(study, plan, previous, skip_absent, dry_run=True)
        with self._connect_to_holders(start, progress) as (streams, holders):
            dry_run_forecast = request_forecast(streams, holders, start, previous)
        self._audit_log.record_event("dry_run", start.run_id)
        return dry_run_forecast

    def _create_start_message(
        self, study: str, plan: Plan, previous: Study | None, skip_absent: bool, dry_run: bool
    ) -> Start:
        self._studies.check_name(study)
        run_id, inputs_digest = secrets.token_hex(16), previous.inputs_digest if previous else ""
        identity = load_identity(self._directory)
        last_hash = self._audit_log.record_event(
            "request", run_id, study=study, plan=plan.to_dict()
        )
        signed_hash = sign_log_hash(identity, run_id, last_hash)
        return Start(
            run_id,
            study,
            plan.to_json(),
            skip_absent,
            inputs_digest,
            dry_run=dry_run,
            signed_hash=signed_hash,
        )

    @contextlib.contextmanager
    def _connect_to_holders(
        self, start: Start, progress: ProgressCallback
    ) -> Iterator[tuple[HolderStreams, list[TrustEntry]]]:
        """Yield the streams to both holders. A refusal or failure is recorded in the audit log."""

        def record_attestation(holder: TrustEntry, signed_hash: bytes) -> None:
            details = build_attestation(holder.certificate, start.run_id, signed_hash)
            self._audit_log.record_event("witness", start.run_id, **details)

        try:
            check_callback("progress", progress)
            holders = TrustList(self._directory).list_entries("party")
            if len(holders) != 2:
                raise InputError(
                    f"a driver needs two parties, and this one trusts {len(holders)}; run "
                    "`duobayes trust DIR CERT --as party --address HOST:PORT` for each"
                )
            progress(Progress("connecting"))
            with HolderStreams(
                load_identity(self._directory),
                holders,
                progress,
                record_attestation,
                self._audit_log,
            ) as streams:
                yield streams, holders
        except (DuobayesError, KeyboardInterrupt) as error:
            event = "refusal" if isinstance(error, RefusedError) else "failure"
            self._audit_log.record_event(event, start.run_id, reason=str(error) or "interrupted")
            raise


def describe_release(result: Result, labels: Mapping[str, Sequence[str]]) -> dict[str, str | None]:
    """Return the `release` entry of the latest run of `result`, at a site that knows `labels`."""
    run, row_counts = result.runs[-1], {batch.name: batch.rows for batch in result.batches}
    network_fields = result.parents, result.moves, result.counts, result.evidence, result.strength
    held = {batch.name: batch.held for batch in result.batches}
    terms = ReleaseTerms.from_run(
        result.settings, result.owners, held, result.min_cell, result.count_noise
    )
    released = ReleasedData(run.run_id, row_counts, run.dropped_rows, *network_fields)
    return released.to_log_details(labels, terms)


def _reuse_previous_result(previous: Study, ready: Ready) -> Result:
    previous_result = previous.result
    warnings = [
        *previous_result.warnings,
        *get_unused_column_warnings(previous.plan, ready, previous),
    ]
    warnings.append("Nothing is new since the last run, so this is its result.")
    return dataclasses.replace(previous_result, changes=Changes([], [], [], []), warnings=warnings)
