"""All that Alice and the driver observe of Bob, in a form that can be compared between inputs.

Both inputs get the same seeded noise, so the observations must be equal, except that each noisy
count may differ by its sensitivity. Other tests check that the noise is calibrated to that.
"""

import contextlib
import dataclasses
import json
import re
from typing import NamedTuple

import msgspec
import numpy as np
import pytest
from privacy.checks import assert_no_leak
from privacy.wiretap import Wiretap

from duobayes import DuobayesError
from duobayes.core.site.identity import load_identity
from duobayes.core.site.messages import Outcome, Ready
from duobayes.core.site.trust import TrustList
from duobayes.proto.client import HolderConnection
from duobayes.proto.codec import decode_message
from support.commands import run_in_process
from support.noise import seed_noise

_TOKEN = re.compile(r"\b[0-9a-f]{12,}\b")
_ENVIRONMENT_DETAIL = re.compile(r"127\.0\.0\.1:\d+|\d{4}-\d\d-\d\d(T[\d:+]+)?")
_SITE_DETAIL = re.compile(r"Certificates:.*?\n\n|To approve it:[^\n]*", re.S)


class Observation(NamedTuple):
    """`text` has all that carries no noise, and `noisy_values` the match sizes and the tables."""

    label: str
    text: str
    noisy_values: tuple = ()


def observe_offer(sites):
    """Observe `check`, both kinds of dry run, a refused exact run and its request for approval."""
    driver, alice = sites.root / "driver", sites.root / "alice"
    exact_run = ["learn", driver, "--study", "exact", "--structure", "exact"]
    commands = {
        "check by the driver": ["check", driver],
        "check by the peer": ["check", alice],
        "noisy dry run": ["learn", driver, "--study", "noisy", "--dry-run"],
        "exact dry run": [*exact_run, "--dry-run"],
        "request for approval": ["approve", alice, "--study", "exact"],
        "unapproved exact run": [*exact_run, "--out", sites.root / "out"],
    }
    observations = [Observation("description", _fetch_description(sites))]
    for label, arguments in commands.items():
        with _tap_daemons() as wiretap:
            process = run_in_process(*arguments, check=False)
        if is_refused := label == "unapproved exact run":
            assert "rule: exact" in process.stderr
        assert is_refused or process.returncode == 0, process.stderr
        text = _SITE_DETAIL.sub("", process.stdout)
        # Alice's refusal can arrive first, and ends Bob's run at any point after his manifest.
        messages = _describe_messages(wiretap["bob"], is_manifest_only=is_refused)
        observations.append(Observation(label, f"{text}\n{messages}"))
    return observations


def observe_noisy_run(sites, refine=False, **settings):
    """Observe a noisy run that releases tables. A refusal is an observation too."""
    with _tap_daemons() as wiretap:
        driver = sites.default_driver
        try:
            result = (driver.refine if refine else driver.learn)("noisy", **settings)
        except DuobayesError as error:
            return [Observation("noisy run", str(error))]
    public_fields = result.parents, result.states, result.evidence, result.count_noise
    text = f"{public_fields}\n{_describe_messages(wiretap['bob'])}"
    noisy_values = [batch.rows for batch in result.batches], *result.counts.values()
    return [Observation("noisy run", text, noisy_values)]


def find_constant_tokens(first, second):
    """Return the hexadecimal tokens that are not random: two runs on the same files share them."""
    first_tokens, second_tokens = (
        {token for observation in observations for token in _TOKEN.findall(observation.text)}
        for observations in (first, second)
    )
    return first_tokens & second_tokens


def check_indistinguishable(first, second, constant_tokens=()):
    """Compare two lists of observations. Random tokens need only repeat in the same pattern."""
    texts = (_rename_tokens(observations, constant_tokens) for observations in (first, second))
    for left, right, left_text, right_text in zip(first, second, *texts, strict=True):
        differences = [
            pair
            for pair in zip(left_text.splitlines(), right_text.splitlines(), strict=False)
            if pair[0] != pair[1]
        ]
        assert_no_leak(left_text == right_text, f"{left.label} differs: {differences[:1]}")
        value_pairs = zip(left.noisy_values, right.noisy_values, strict=True)
        for index, (left_values, right_values) in enumerate(value_pairs):
            change = np.subtract(left_values, right_values)
            max_squared_distance = 2 if index else 1
            assert_no_leak(
                (change**2).sum() <= max_squared_distance,
                f"{left.label} has counts that differ by more than their sensitivity: {change}",
            )
    assert all(o.noisy_values for o in first if o.label == "noisy run"), "a noisy run was refused"


@contextlib.contextmanager
def _tap_daemons():
    with pytest.MonkeyPatch.context() as monkeypatch:
        seed_noise(monkeypatch)
        yield Wiretap(monkeypatch)


def _describe_messages(transcript, is_manifest_only=False):
    """Describe Bob's manifest, the sizes of his other messages to Alice, and his reports."""
    if not transcript.peer_messages:
        return ""
    manifest = decode_message("Manifest", transcript.peer_messages[0].data, "bob")
    parts = [manifest]
    if not is_manifest_only:
        parts += [
            [len(message.data) for message in transcript.peer_messages],
            transcript.progress,
            *map(_remove_noisy_values, transcript.reports),
        ]
    return "\n".join(map(_format_message, parts))


def _fetch_description(sites):
    """Return Bob's reply to `check`, which prints only a part of it."""
    (bob,) = TrustList(sites.root / "alice").list_entries("peer")
    with HolderConnection(load_identity(sites.root / "alice"), bob) as connection:
        description = connection.fetch_description()
    return _format_message(msgspec.structs.replace(description, peer_fingerprint=""))


def _format_message(message):
    """Return `message` as JSON, with the length in place of each signature and ciphertext."""
    return json.dumps(msgspec.to_builtins(message, builtin_types=(bytes,)), default=len, indent=0)


def _remove_noisy_values(report):
    """The result has these values too."""
    if isinstance(report, Outcome):
        return msgspec.structs.replace(report, counts=[len(report.counts)])
    if isinstance(report, Ready):
        batches = [dataclasses.replace(batch, row_count=0) for batch in report.batches]
        return msgspec.structs.replace(report, batches=batches)
    return report


def _rename_tokens(observations, constant_tokens):
    names = {token: token for token in constant_tokens}
    return [
        _TOKEN.sub(
            lambda match: names.setdefault(match[0], f"<token {len(names)}>"),
            _ENVIRONMENT_DETAIL.sub("", observation.text),
        )
        for observation in observations
    ]
