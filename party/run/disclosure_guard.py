"""Egress control: before each disclosure, trust and approval are rechecked and it is logged."""

from duobayes.core.errors import DuobayesError, RefusedError
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.mpc.session import RevealReason
from duobayes.core.site.attestation import build_attestation, sign_log_hash
from duobayes.core.site.messages import Instruction
from duobayes.core.site.trust import TrustEntry
from duobayes.party.run.channels import DriverChannel
from duobayes.party.run.holder_context import HolderContext, record_audit_event
from duobayes.party.run.run_account import RunAccount


class DisclosureGuard:
    """Authorises and logs the disclosures of one run. `disclosed` lists their kinds, in order.

    `allowed_disclosures` is at first only the offer, and later those of the admitted plan. If
    `approval_digest` is set, every disclosure is refused once that approval is withdrawn. A noisy
    disclosure is first charged to `account`.
    """

    def __init__(
        self, context: HolderContext, run_id: str, peer: TrustEntry, driver: DriverChannel
    ) -> None:
        self.allowed_disclosures = [Disclosure.OFFER]
        self.approval_digest: str | None = None
        self.account: RunAccount | None = None
        self.disclosed: dict[RevealReason, None] = {}
        self._context, self._run_id, self._peer, self._driver = context, run_id, peer, driver
        self._last_hash = ""

    def authorize_disclosure(self, disclosure: RevealReason, **details: object) -> None:
        """Check and log `disclosure` with `details`. Call this before sending the message."""
        if disclosure not in self.allowed_disclosures:
            raise DuobayesError(f"the run was about to open {disclosure.value}, against its plan")
        self._check_trust()
        self._check_approval()
        if self.account:
            self.account.pay_for(disclosure, self.log_event)
        self.log_event("disclosure", what=disclosure.value, **details)
        self.disclosed[disclosure] = None

    def expect_instruction(self, expected: Instruction) -> None:
        """Wait for the driver's instruction, and refuse the run unless it equals `expected`."""
        if self._driver.receive_instruction() != expected:
            raise RefusedError("plan", "the driver asked for a step that the plan does not take")
        self._check_trust()

    def log_event(self, event: str, **details: object) -> None:
        self._last_hash = record_audit_event(
            self._context.directory, event, self._run_id, **details
        )

    def sign_last_hash(self) -> bytes:
        """Sign the hash of the run's latest audit entry: a commitment that reveals no content."""
        return sign_log_hash(self._context.identity, self._run_id, self._last_hash)

    def log_attestation(self, site: TrustEntry, signed_hash: bytes) -> None:
        self.log_event("witness", **build_attestation(site.certificate, self._run_id, signed_hash))

    def _check_approval(self) -> None:
        if self.approval_digest:
            with self._context.open_store() as store:
                if not store.approvals.is_approved(
                    self.approval_digest, self._context.config.policy.approval_days
                ):
                    raise RefusedError(
                        "exact", "its approval of this study was withdrawn or has expired"
                    )

    def _check_trust(self) -> None:
        self._driver.authenticate_caller()
        if self._context.get_peer().certificate != self._peer.certificate:
            raise RefusedError("trust", "it has stopped trusting the peer of this run")
