"""The commands of docs/extracts.md, run verbatim except for the addresses."""

import contextlib
import os
import random
import re
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import pytest

import duobayes
from duobayes.core.site.identity import load_identity
from duobayes.core.site.site_directory import init_driver
from duobayes.core.site.trust import TrustList
from duobayes.party.commands.status import get_holder_status
from duobayes.party.server.daemon import Daemon
from support import ROOT
from support.holders import edit_config, read_all_bytes
from support.refinement import get_labelled_counts
from support.sites import write_table

CLAIM_COLUMNS = ["heart_claim", "claims", "costly"]


def generate_person(index):
    """Return all attributes of person `index`. Person 0 requests erasure."""
    rng = random.Random(index)
    smoker = rng.random() < 0.4
    codes = ["I21.0" if rng.random() < 0.1 + 0.5 * smoker else "J06" for _ in range(index % 5)]
    claims = [(rng.choice([2023, 2024, 2025]), code, rng.randrange(900)) for code in codes]
    recent_claims = [claim for claim in claims if claim[0] >= 2024]
    return {
        "name": f"Made-Up Né{index}" if index else "Zoë O'Neil",
        "born": date(1980, 3, 31) + timedelta(days=7 * index),
        "member": f"{index:06}",
        "sex": rng.choice("FM"),
        "smoker": "yes" if smoker else "no",
        "hba1c": rng.choice(["low", "high"]),
        "all_claims": claims,
        "heart_claim": str(any(code == "I21.0" for _, code, _ in recent_claims)).lower(),
        "claims": min(len(recent_claims), 3),
        "costly": str(sum(amount for *_, amount in recent_claims) > 1000).lower(),
    }


def write_people(path, indices, columns):
    people = [
        person | {"insured": person["name"].upper()} for person in map(generate_person, indices)
    ]
    people = [person | {"dob": f"{person['born']:%d%b%Y}"} for person in people]
    return write_table(path, {column: [person[column] for person in people] for column in columns})


def write_quarter(root, patients, members):
    hospital_columns = ["name", "born", "sex", "smoker", "hba1c"]
    write_people(root / "hospital" / "patients.csv", patients, hospital_columns)
    write_people(root / "hospital" / "patients-next.csv", range(700), hospital_columns)
    write_people(root / "hospital" / "patients-north.csv", range(1000, 1300), hospital_columns)
    write_people(root / "insurer" / "members.csv", members, ["member", "insured", "dob", "sex"])
    write_people(
        root / "insurer" / "extract-north.csv",
        range(1050, 1400),
        ["insured", "dob", *CLAIM_COLUMNS],
    )
    claims = [
        (person["member"], f"{year}-06-01", code, amount)
        for person in map(generate_person, members)
        for year, code, amount in person["all_claims"]
    ]
    columns = dict(zip(["member", "day", "code", "amount"], zip(*claims, strict=True), strict=True))
    write_table(root / "insurer" / "claims.csv", columns)


def connect_sites(root, stack):
    driver = init_driver(root / "analyst" / "driver", "analyst")
    holders = [root / site / "holder" for site in ("hospital", "insurer")]
    for holder, peer in (holders, holders[::-1]):
        address = stack.enter_context(Daemon(holder)).address
        TrustList(peer).add_entry(load_identity(holder).certificate, "peer", address)
        TrustList(driver.directory).add_entry(load_identity(holder).certificate, "party", address)
        TrustList(holder).add_entry(driver.certificate, "driver")
    return holders, duobayes.connect(driver.directory)


@pytest.mark.slow
def test_documented_extract_workflow_matches_plaintext_after_erasure(tmp_path):
    for site in ("hospital", "insurer", "analyst"):
        (tmp_path / site).mkdir()
    write_quarter(tmp_path, range(500), [0, *range(100, 550)])
    page, refusals = (ROOT / "docs" / "extracts.md").read_text(), []
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with contextlib.ExitStack() as stack:
        for site, expects_refusal, block in re.findall(
            r"```sh\n# (\w+)(, refused)?\n(.*?)```", page, re.S
        ):
            if "duobayes learn" in block:
                holders, driver = connect_sites(tmp_path, stack)
            command = ["sh", "-ec", re.sub(r"0\.0\.0\.0:\d+", "127.0.0.1:0", block)]
            options = {"cwd": tmp_path / site, "env": environment, "text": True}
            process = subprocess.run(command, capture_output=True, **options)
            assert process.returncode == (2 if expects_refusal else 0), (block, process.stderr)
            refusals += [process.stdout + process.stderr] * bool(expects_refusal)
            if "duobayes learn" in block:
                write_quarter(tmp_path, range(600), [0, *range(50, 650)])

        assert "--returning skip could lose people" in refusals[0]
        assert "Found 1 ID of the 1" in refusals[1]
        assert b"zoeoneil" not in read_all_bytes(holders[0])
        assert b"zoeoneil" in read_all_bytes(holders[1])
        initial, north = get_holder_status(holders[0])["batches"]
        assert (initial["runs_used"], north["runs_used"]) == (3, 1)

        for holder in holders:
            edit_config(holder, 'exact = "approved"', 'exact = "always"')
            edit_config(holder, "min_cell = 5", "min_cell = 1")
            edit_config(holder, "parameters = []", 'parameters = ["exact"]')
        order = ["sex", "smoker", "hba1c", *CLAIM_COLUMNS]
        exact = driver.learn("exact", order=order, parameters="exact")
    intersection_path = write_people(
        tmp_path / "common.csv", [*range(50, 600), *range(1050, 1300)], order
    )
    assert exact.arcs and get_labelled_counts(exact) == get_labelled_counts(
        duobayes.local(intersection_path, order=order)
    )
