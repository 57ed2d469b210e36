"""`check` and `health`: diagnose a site's configuration and its connections to other sites."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from duobayes.cli.formatting.policy import describe_disclosures
from duobayes.coordinator.run_driver import NO_PEER_ADDRESS_MESSAGE
from duobayes.core.errors import DuobayesError, InputError, RefusedError, UnavailableError
from duobayes.core.learn.batch_descriptor import (
    BatchDescriptor,
    check_batch_names,
    check_id_formats,
    get_column_owners,
)
from duobayes.core.site.identity import Identity, load_identity
from duobayes.core.site.messages import PROTOCOL_VERSION, Description, sanitize_text
from duobayes.core.site.problems import Problem, find_site_problems
from duobayes.core.site.site_directory import read_site_kind
from duobayes.core.site.trust import TrustEntry, TrustList
from duobayes.core.text import format_names, format_paragraph
from duobayes.party.config.holder_config import load_config
from duobayes.party.run.holder_context import HolderContext
from duobayes.party.store.inspection import check_min_rows, find_holder_problems
from duobayes.proto.client import HolderConnection

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


class Diagnostics:
    def __init__(self, directory: Path, problems: Sequence[Problem]) -> None:
        self.problems = list(problems)
        self._directory = directory
        self._paragraphs: list[str] = []
        self._failures: list[DuobayesError] = []
        with self._record_errors():
            certificate_line = f"own {load_identity(directory).certificate}"
            self._paragraphs.append(
                "\n  ".join(
                    [
                        "Certificates:",
                        certificate_line,
                        *map(str, TrustList(directory).list_entries()),
                    ]
                )
            )

    def add_section(self, heading: str, lines: Iterable[str]) -> None:
        self._paragraphs.append(format_paragraph(heading, lines))

    def add_offer(self, heading: str, batches: Iterable[BatchDescriptor]) -> None:
        lines = (
            f"batch {batch.name!r}, {batch.row_count:,} "
            f"{'forgotten ' if batch.forgotten else ''}rows: "
            + format_names(batch.cardinalities, max_names=100)
            for batch in batches
        )
        self.add_section(heading, lines)

    def query_sites(self, role: str) -> dict[TrustEntry, Description]:
        """Fetch the description of each trusted site that has `role` and a known address."""
        descriptions = {}
        with self._record_errors():
            for site in TrustList(self._directory).list_entries(role):
                if site.address is None:
                    self.add_section(
                        f"No address is known for {site.name}, so it must connect to this site.",
                        [],
                    )
                    continue
                with self._record_errors():
                    descriptions[site] = description = _fetch_description(
                        load_identity(self._directory), site
                    )
                    self.add_offer(
                        f"{site.name} answers at {site.address}, and offers:", description.batches
                    )
                    self.problems += _list_refusal_problems(site, description)
        return descriptions

    def compare_offers(self, offers: Mapping[str, Description]) -> None:
        batches_by_holder = {holder: offer.batches for holder, offer in offers.items()}
        with self._record_errors():
            if not get_column_owners(batches_by_holder):
                raise InputError("neither holder offers a column; list some in offer")
        with self._record_errors():
            check_batch_names(batches_by_holder)
        with self._record_errors():
            check_id_formats({holder: offer.id_format for holder, offer in offers.items()})

    def format_readiness(self) -> str:
        """Return the final output line, for use when `build_error` returns None."""
        if any(problem.rule for problem in self.problems):
            return "Ready for some runs only; see the warnings."
        return "Ready to run."

    def build_error(self) -> DuobayesError | None:
        """Combine the blocking problems, if any, into an error with the first one's exit code."""
        if not (blocking_problems := [problem for problem in self.problems if not problem.warning]):
            return None
        message = "not ready to run:" + "".join(f"\n  {problem}" for problem in blocking_problems)
        cause = next((f for f in self._failures if str(f) == blocking_problems[0].message), None)
        if isinstance(cause, RefusedError):
            return RefusedError(cause.rule, message.removesuffix(f" (rule: {cause.rule})"))
        return (
            UnavailableError(message)
            if isinstance(cause, UnavailableError)
            else InputError(message)
        )

    def __str__(self) -> str:
        warnings = [f"Warning: {problem}" for problem in self.problems if problem.warning]
        return "\n\n".join([*self._paragraphs, *warnings])

    @contextlib.contextmanager
    def _record_errors(self) -> Iterator[None]:
        try:
            yield
        except DuobayesError as error:
            self._failures.append(error)
            if Problem(str(error)) not in self.problems:
                self.problems.append(Problem(str(error)))


def check_site(directory: Path) -> Diagnostics:
    return (
        _check_holder(directory)
        if read_site_kind(directory) == "holder"
        else _check_driver(directory)
    )


def check_health(directory: Path) -> str:
    """Run a health check on the daemon of `directory`, authenticated with its own key."""
    host, _, port = load_config(directory).listen.rpartition(":")
    identity = load_identity(directory)
    daemon = TrustEntry(identity.certificate, "party", f"{_LOOPBACK.get(host, host)}:{port}")
    with HolderConnection(identity, daemon) as connection:
        if not connection.is_serving():
            raise UnavailableError(f"the daemon of {daemon.name} is stopping; start it again")
    return f"{daemon.name} is serving at {daemon.address}."


def _check_holder(directory: Path) -> Diagnostics:
    diagnostics = Diagnostics(directory, find_holder_problems(directory))
    descriptions = diagnostics.query_sites("peer")
    # Any error raised in this block is already in `diagnostics.problems`.
    with contextlib.suppress(DuobayesError):
        context = HolderContext(directory)
        diagnostics.add_section(
            "This policy discloses:", describe_disclosures(context.config.policy)
        )
        local_batches = context.describe_offer()
        diagnostics.add_offer("This holder offers:", local_batches)
        for peer, description in descriptions.items():
            config = context.config
            offer = Description(batches=local_batches, id_format=config.id_format)
            diagnostics.compare_offers({config.name: offer, peer.name: description})
            row_counts = {batch.name: batch.row_count for batch in local_batches}
            total_row_count = sum(batch.row_count for batch in description.batches)
            for batch in description.batches:
                if batch.row_count < row_counts.get(batch.name, 0):
                    row_count_problems = check_min_rows(
                        config.policy, batch.name, batch.row_count, peer.name, total_row_count
                    )
                    diagnostics.problems += [
                        replace(
                            problem,
                            warning=total_row_count
                            >= max(config.policy.min_rows, config.policy.min_overlap),
                        )
                        for problem in row_count_problems
                    ]
    return diagnostics


def _check_driver(directory: Path) -> Diagnostics:
    diagnostics = Diagnostics(directory, find_site_problems(directory))
    if len(descriptions := diagnostics.query_sites("party")) < 2:
        return diagnostics
    diagnostics.compare_offers(
        {holder.name: description for holder, description in descriptions.items()}
    )
    for (holder, description), other_holder in zip(
        descriptions.items(), reversed(descriptions), strict=True
    ):
        if description.peer_fingerprint != other_holder.certificate.fingerprint:
            hint = f"ask it to run `duobayes trust DIR {other_holder.name}.crt --as peer`"
            diagnostics.problems.append(Problem(f"{holder.name} trusts another peer; {hint}"))
    if not any(description.can_connect for description in descriptions.values()):
        diagnostics.problems.append(Problem(NO_PEER_ADDRESS_MESSAGE))
    return diagnostics


def _list_refusal_problems(holder: TrustEntry, description: Description) -> list[Problem]:
    return [
        Problem(
            f"{holder.name} would refuse {'some runs' if is_partial else 'a new run'} by its rule "
            f"{sanitize_text(rule)!r}; ask it to run `duobayes check`",
            warning=is_partial,
            rule=rule,
        )
        for rule, is_partial in sorted(description.refusing_rules.items())
    ]


def _fetch_description(identity: Identity, holder: TrustEntry) -> Description:
    with HolderConnection(identity, holder) as connection:
        reply = connection.fetch_description()
    if reply.failure:
        raise reply.failure.to_error()
    if reply.protocol != PROTOCOL_VERSION:
        raise InputError(f"{holder.name} runs another version of duobayes; install the same one")
    return reply
