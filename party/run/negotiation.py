"""The first stage of a run: the holders connect, exchange manifests and resolve the plan."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from duobayes.core.errors import ProtocolError, RefusedError
from duobayes.core.learn.batch_descriptor import (
    check_id_formats,
    compute_max_records_per_person,
    get_column_owners,
)
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.privacy.budget import PrivacyParameters
from duobayes.core.names import find_name
from duobayes.core.site.messages import Accepted, Connect, Manifest, Ready, Start
from duobayes.core.site.trust import TrustEntry
from duobayes.core.text import format_names
from duobayes.party.run.batch_pair import (
    BatchPair,
    compute_inputs_digest,
    pair_batches,
    resolve_plan,
)
from duobayes.party.run.channels import DriverChannel, PeerChannel, receive_expected
from duobayes.party.run.disclosure_guard import DisclosureGuard
from duobayes.party.run.holder_context import HolderContext
from duobayes.proto.codec import MAX_REQUEST_BYTES, decode_message, encode_message


class Run(NamedTuple):
    """The state that all stages of a run share."""

    context: HolderContext
    start: Start
    peer: TrustEntry
    driver: DriverChannel
    link: PeerChannel
    guard: DisclosureGuard


class Agreement(NamedTuple):
    """The negotiated request: the `plan` with all variables resolved, and its batch `pairs`.

    `offered_pairs` are the private views. `pairs` are the exact views if `has_exact_views`; until
    an exact study is approved, they are estimates of those.
    """

    plan: Plan
    pairs: Sequence[BatchPair]
    ready: Ready
    offered_pairs: Sequence[BatchPair]
    has_exact_views: bool = False


def negotiate_plan(run: Run, requested_plan: Plan) -> Agreement:
    """Agree on `requested_plan` over the private views, which are all that is public."""
    local_manifest, peer_manifest = _exchange_manifests(run, requested_plan)
    with run.context.open_store() as store:
        store.record_peer_forgotten(run.peer.name, peer_manifest.batches)
        store.receipts.check_receipt(peer_manifest.receipt)
    name, is_noisy = run.context.config.name, requested_plan.structure == "noisy"
    descriptors = {name: local_manifest.batches, run.peer.name: peer_manifest.batches}
    column_owners = get_column_owners(descriptors)
    plan = resolve_plan(requested_plan, column_owners, run.start.skip_absent_columns)
    offered_pairs = pair_batches(descriptors, name, plan)
    min_cell = max(local_manifest.min_cell, peer_manifest.min_cell)
    ready = Ready(
        compute_inputs_digest(plan, offered_pairs, min_cell),
        plan.to_json(),
        column_owners,
        privacy_parameters=PrivacyParameters(min_cell=min_cell),
    )
    agreement = Agreement(plan, offered_pairs, ready, offered_pairs)
    if is_noisy:
        return _select_pairs(agreement, requested_plan, lambda pair: bool(pair.common_tags))
    estimates = [pair.remove_one_state() for pair in offered_pairs]
    return _select_pairs(agreement._replace(pairs=estimates), requested_plan, lambda _: True)


def negotiate_exact_views(run: Run, requested_plan: Plan, offer: Agreement) -> Agreement:
    """Exchange the exact views of the batches in `offer`. Both holders must have approved it."""
    name, plan = run.context.config.name, offer.plan
    local_pairs = sorted(offer.offered_pairs, key=lambda pair: pair.positions[0])
    local_batches = run.context.describe_exact_views(
        [pair.local for pair in local_pairs], plan.variables, run.peer.name, plan.missing == "skip"
    )
    run.guard.allowed_disclosures.append(Disclosure.EXACT_CODEBOOKS)
    run.guard.authorize_disclosure(Disclosure.EXACT_CODEBOOKS)
    peer_batches = _exchange_manifest(run, Manifest("", local_batches)).batches
    pairs = pair_batches({name: local_batches, run.peer.name: peer_batches}, name, plan)
    offered_columns = {pair.name: pair.peer_cardinalities.keys() for pair in offer.offered_pairs}
    if any(pair.peer_cardinalities.keys() - offered_columns[pair.name] for pair in pairs):
        raise ProtocolError("the peer's exact codebooks have columns that it did not offer")

    def has_had_statistics(pair: BatchPair) -> bool:
        return any(tag.confirmed for side in (pair.local, pair.peer) for tag in side.tags)

    agreement = offer._replace(pairs=pairs, has_exact_views=True)
    return _select_pairs(agreement, requested_plan, has_had_statistics)


def _select_pairs(
    agreement: Agreement, requested_plan: Plan, is_usable_if_forgotten: Callable[[BatchPair], bool]
) -> Agreement:
    """Leave out the forgotten batches that cannot serve, and the variables that no batch has."""
    plan, ready = agreement.plan, agreement.ready
    pairs = [p for p in agreement.pairs if not p.forgotten or is_usable_if_forgotten(p)]
    warnings = [
        f"The forgotten batch {pair.name!r} is left out: the holders have no statistics of it in "
        f"common for {plan.structure} runs. To use it, add its records again with --replace."
        for pair in agreement.pairs
        if pair not in pairs
    ]
    columns = {name for pair in pairs for name in pair.metadata.cardinalities}
    if absent := [name for name in plan.variables if name not in columns]:
        problem = (
            f"no usable batch has {format_names(absent)}: a holder's exact codebook cannot read "
            "such a column, as its `duobayes status` shows, or only forgotten batches have it"
        )
        if not columns or any(find_name(c, absent) for c in requested_plan.referenced_columns):
            raise RefusedError("offer", ". ".join([problem, *(w.rstrip(".") for w in warnings)]))
        plan = plan.restrict_to_columns(columns)
        warnings.append(f"Columns are left out, since {problem}.")
    partitions = [p.local for p in pairs], [p.peer for p in pairs]
    privacy_parameters = PrivacyParameters.from_plan(
        plan,
        max(map(compute_max_records_per_person, partitions)),
        ready.privacy_parameters.min_cell,
    )
    ready = replace(
        ready, plan=plan.to_json(), privacy_parameters=privacy_parameters, warnings=tuple(warnings)
    )
    return agreement._replace(plan=plan, pairs=pairs, ready=ready)


def _exchange_manifests(run: Run, requested_plan: Plan) -> tuple[Manifest, Manifest]:
    """Connect to the peer, and return the local manifest and the peer's.

    Refuses the run unless the peer received the same `requested_plan` and options.
    """
    start = run.start
    if start.peer_fingerprint != run.peer.certificate.fingerprint:
        raise RefusedError(
            "trust",
            "the driver's other party does not have the certificate that this holder trusts "
            "as its peer; compare the fingerprints that `duobayes check` shows",
        )
    local_batches = run.context.describe_offer(
        for_peer=run.peer.name, with_missing=requested_plan.missing == "skip"
    )
    run.driver.send_report(Accepted(bool(run.peer.address), run.guard.sign_last_hash()))
    is_initiator = receive_expected(run.driver, Connect).is_initiator
    if is_initiator and not run.peer.address:
        raise ProtocolError(
            "the driver asked this holder to connect, but it has no address for the peer"
        )
    run.link.connect_to_peer(is_initiator=is_initiator)

    run.guard.authorize_disclosure(
        Disclosure.OFFER, batches=[batch.name for batch in local_batches]
    )
    request = (
        f"{requested_plan.compute_digest()} {start.skip_absent_columns} "
        f"{start.last_inputs_digest} {start.dry_run}"
    )
    min_cell = run.context.config.policy.min_cell if requested_plan.parameters == "exact" else 1
    manifest = Manifest(
        request,
        local_batches,
        min_cell,
        run.context.config.id_format,
        run.guard.sign_last_hash(),
        run.context.find_receipt(run.peer.name),
    )
    peer_manifest = _exchange_manifest(run, manifest)
    if peer_manifest.request_digest != request:
        raise RefusedError("plan", "the driver gave the two holders different plans")
    run.guard.log_attestation(run.peer, peer_manifest.signed_hash)
    check_id_formats(
        {run.context.config.name: manifest.id_format, run.peer.name: peer_manifest.id_format}
    )
    return manifest, peer_manifest


def _exchange_manifest(run: Run, manifest: Manifest) -> Manifest:
    message = encode_message("Manifest", manifest)
    reply = run.link.exchange_bounded_messages(message, MAX_REQUEST_BYTES)
    peer_manifest: Manifest = decode_message("Manifest", reply, "the peer")
    return peer_manifest
