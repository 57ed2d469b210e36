"""The stages of a run at one holder. Each stage's checks precede the next stage's disclosures."""

from dataclasses import dataclass

from msgspec.structs import replace

from duobayes.core.errors import DuobayesError, ProtocolError, RefusedError
from duobayes.core.learn.catalog import Catalog
from duobayes.core.learn.disclosure import Disclosure, get_allowed_disclosures
from duobayes.core.learn.learner import LearnerHooks, LearningResult, learn_network
from duobayes.core.learn.operator_selector import OperatorSelector
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.privacy.budget import BudgetAllocation
from duobayes.core.learn.release import compute_count_noise
from duobayes.core.learn.search.evidence import GRADES
from duobayes.core.learn.search.queries import Step, StepResults
from duobayes.core.learn.shared_arithmetic import SharedArithmetic
from duobayes.core.mpc.session import Session
from duobayes.core.progress import Progress
from duobayes.core.site.messages import (
    Decide,
    DryRunResult,
    Failure,
    Finish,
    Outcome,
    Ready,
    Receipt,
    Selections,
    Start,
)
from duobayes.core.site.release_digest import ReleasedData, ReleaseTerms
from duobayes.core.site.trust import TrustEntry
from duobayes.party.run.admission import Admission, admit_run, has_approval
from duobayes.party.run.alignment import align_batch, check_skipping
from duobayes.party.run.batch_provider import HolderBatchProvider
from duobayes.party.run.channels import DriverChannel, PeerChannel
from duobayes.party.run.disclosure_guard import DisclosureGuard
from duobayes.party.run.holder_context import HolderContext
from duobayes.party.run.negotiation import Agreement, Run, negotiate_exact_views, negotiate_plan
from duobayes.party.store.releases import ReleasedBatch


def execute_run(
    context: HolderContext, start: Start, peer: TrustEntry, driver: DriverChannel, link: PeerChannel
) -> Ready | DryRunResult | Outcome:
    """Execute the run that `start` requests, and return the final report for the driver."""
    run = Run(
        context, start, peer, driver, link, DisclosureGuard(context, start.run_id, peer, driver)
    )
    run.guard.log_attestation(driver.authenticate_caller(), start.signed_hash)
    with context.open_store() as store:
        store.receipts.check_receipt(start.receipt)
    requested_plan = Plan.from_json(start.plan)
    if not start.dry_run:
        context.config.policy.check_plan(requested_plan)
    agreement = negotiate_plan(run, requested_plan)
    if agreement.plan.structure == "exact":
        is_approved = has_approval(run, agreement)
        if link.exchange_messages(bytes([is_approved])) == b"\1" and is_approved:
            agreement = negotiate_exact_views(run, requested_plan, agreement)
    # An approved exact run is free to repeat, which mends shares that one holder has lost.
    if agreement.ready.inputs_digest == start.last_inputs_digest and (
        not agreement.has_exact_views or all(pair.is_synchronized for pair in agreement.pairs)
    ):
        context.check_columns_current(agreement.plan.variables)
        run.guard.log_event("nothing_new")
        return DryRunResult(agreement.ready) if start.dry_run else agreement.ready
    if start.dry_run:
        return execute_dry_run(run, agreement)
    admission = admit_run(run, agreement)
    if agreement.plan.structure == "exact" and not agreement.has_exact_views:
        link.exchange_messages(b"")  # The peer has not approved, so this raises its refusal.
        raise ProtocolError("the peer went on with an exact study that it has not approved")
    try:
        arithmetic, provider = align_records(run, agreement, admission)
        hooks = _DriverLockstepHooks(run, agreement, provider)
        result = learn_network(
            agreement.plan, provider, arithmetic, agreement.ready.privacy_parameters, hooks
        )
        return finalize_run(run, agreement, admission, provider, result)
    except DuobayesError as error:
        if spent_epsilon := admission.account.spent_epsilon:
            error.add_note(f"The run has spent epsilon {spent_epsilon:g} of each batch's budget")
        raise


def execute_dry_run(run: Run, agreement: Agreement) -> DryRunResult:
    refusal = None
    try:
        admit_run(run, agreement)
    except RefusedError as error:
        refusal = Failure.from_error(error, run.context.config.name)
    run.guard.log_event("dry_run", rule=refusal and refusal.rule)
    return DryRunResult(
        replace(agreement.ready, batches=[p.metadata for p in agreement.pairs]), refusal
    )


def align_records(
    run: Run, agreement: Agreement, admission: Admission
) -> tuple[SharedArithmetic, HolderBatchProvider]:
    """Open the run's account, match the holders' records, and reveal the row counts."""
    context, config, plan, pairs = run.context, run.context.config, agreement.plan, agreement.pairs

    def report_progress(progress: Progress) -> None:
        admission.quota.check_limits()
        run.driver.report_progress(progress)

    # This waits for the peer, so nothing is charged for a run that the peer refuses.
    session = Session(
        run.link,
        party_id=int(config.name > run.peer.name),
        on_reveal=run.guard.authorize_disclosure,
        progress=report_progress,
        thread_count=config.threads,
    )
    receipt = admission.account.open_run()
    run.driver.send_report(Receipt(receipt))
    context.record_receipt(run.peer.name, run.link.exchange_messages(receipt))
    run.guard.account = admission.account
    run.guard.allowed_disclosures = get_allowed_disclosures(plan)

    batches = [align_batch(session, context, plan, pair) for pair in pairs]
    if agreement.has_exact_views:
        check_skipping(pairs, [batch.has_equal_ids for batch in batches])
        equal_batches = {batch.pair.name for batch in batches if batch.has_equal_ids}
        with context.open_store() as store:
            for pair in agreement.offered_pairs:
                if pair.name in equal_batches:
                    store.record_equal_ids(pair.local.uid, pair.peer.uid)
    provider = HolderBatchProvider(session, context, batches, plan, admission.quota)
    arithmetic = SharedArithmetic(session)
    budget = BudgetAllocation.from_plan(plan, agreement.ready.privacy_parameters)
    provider.reveal_row_counts(arithmetic, budget.size_rho)
    if budget.size_rho:
        config.policy.check_noisy_overlap(provider.batches, budget.match_count_sigma)
    else:
        for batch in provider.batches:
            config.policy.check_row_count(batch)
    return arithmetic, provider


def finalize_run(
    run: Run,
    agreement: Agreement,
    admission: Admission,
    provider: HolderBatchProvider,
    result: LearningResult,
) -> Outcome:
    if result.counts:
        # No query has counted a family with only required parents.
        provider.share_cache.save_shares()
        run.guard.authorize_disclosure(Disclosure.LABELS, columns=list(admission.labels))
    catalog, structure = result.catalog, result.structure
    released = ReleasedData(
        run.start.run_id,
        {batch.name: batch.row_count for batch in provider.batches},
        catalog.batches[0].dropped_row_count,
        structure.parents,
        structure.moves,
        result.counts,
        result.evidence,
        structure.strength,
    )
    labels = {name: catalog.select_labels(name, s) for name, s in admission.labels.items()}
    terms = ReleaseTerms.from_run(
        agreement.plan,
        {name: agreement.ready.owners[name] for name in structure.parents},
        {batch.name: batch.holder_row_counts for batch in provider.batches},
        result.privacy_parameters.min_cell,
        compute_count_noise(result.counts, agreement.plan, result.privacy_parameters),
    )
    run.guard.log_event("release", **released.to_log_details(labels, terms))
    # The reply also shows that the peer has stored its shares.
    run.guard.log_attestation(run.peer, run.link.exchange_messages(run.guard.sign_last_hash()))
    provider.share_cache.confirm_shares()
    run.guard.log_event("result", parents=result.structure.parents)
    return Outcome(
        run.link.bytes_sent,
        run.link.round_trips,
        admission.labels,
        [count for table in result.counts.values() for count in table.ravel().tolist()],
        [disclosure.value for disclosure in run.guard.disclosed],
        [GRADES.index(grade) for _, _, grade in result.evidence],
        signed_hash=run.guard.sign_last_hash(),
    )


@dataclass(frozen=True)
class _DriverLockstepHooks(LearnerHooks):
    run: Run
    agreement: Agreement
    provider: HolderBatchProvider

    def handle_search_start(self, catalog: Catalog) -> None:
        run, batches, first_block = self.run, self.provider.batches, catalog.batches[0]
        if merged := len(catalog.batches) < len(batches):
            run.context.config.policy.check_row_count(first_block)
        if self.agreement.plan.parameters == "exact":
            with run.context.open_store() as store:
                store.check_release(self._build_released_batches(), run.context.config.policy)
        # Barrier: a desynchronised peer must fail now instead of waiting for this holder.
        run.link.exchange_messages(b"ready")
        run.guard.authorize_disclosure(
            Disclosure.ROWS_IN_USE, rows={b.name: b.row_count for b in batches}
        )
        if self.agreement.plan.bootstrap:
            run.guard.authorize_disclosure(
                Disclosure.REPLICATES, replicates=self.agreement.plan.bootstrap
            )
        ready, dropped_row_count = self.agreement.ready, first_block.dropped_row_count
        run.driver.send_report(
            replace(ready, batches=batches, merged=merged, dropped_rows=dropped_row_count)
        )

    def select_operators(self, selector: OperatorSelector, step: Step) -> StepResults:
        self.run.guard.expect_instruction(Decide.from_step(step))
        self.provider.share_cache.check_step(step)
        results = selector.select_operators(step)
        self.run.driver.send_report(Selections.from_results(results))
        self.provider.share_cache.save_checkpoint()
        return results

    def handle_release_start(self) -> None:
        self.provider.share_cache.save_shares()
        self.run.guard.expect_instruction(Finish())
        if self.agreement.plan.parameters == "exact":
            with self.run.context.open_store() as store:
                store.record_release(self._build_released_batches(), self.run.context.config.policy)

    def _build_released_batches(self) -> list[ReleasedBatch]:
        return [
            ReleasedBatch(
                p.local.uid,
                p.peer.uid,
                batch.row_count,
                frozenset(batch.cardinalities),
                p.forgotten,
            )
            for p, batch in zip(self.agreement.pairs, self.provider.batches, strict=True)
        ]
