"""An approval names its approver, and expires."""

import datetime

import pytest

from support.commands import get_status, make_default_sites, run_in_process
from support.noise import patch_all_imports


@pytest.fixture
def sites(tmp_path):
    with make_default_sites(tmp_path) as sites:
        assert not is_accepted(sites)
        yield sites


def is_accepted(sites):
    return sites.driver.learn("study", dry_run=True).accepted


def test_approval_records_account_or_named_approver(sites, monkeypatch):
    monkeypatch.setenv("LOGNAME", "officer")
    for holder, options, expected_approver in [
        ("alice", [], "officer"),
        ("bob", ["--approver", "Dr Okafor"], "Dr Okafor"),
    ]:
        run_in_process("approve", sites.root / holder, "--study", "study", "--yes", *options)
        (entry,) = (entry for entry in sites.read_audit_log(holder) if entry.event == "approve")
        assert entry.details.get("approver") == expected_approver
        (study,) = get_status(sites.root / holder)["exact_studies"]
        assert study["approver"] == expected_approver


def test_approval_expires_after_90_days_and_can_be_renewed(sites, monkeypatch):
    class ShiftedDatetime(datetime.datetime):
        offset = datetime.timedelta(days=89)

        @classmethod
        def now(cls, tz=None):
            return datetime.datetime.now(tz) + cls.offset

    sites.approve_study()
    patch_all_imports(monkeypatch, "datetime", datetime.datetime, ShiftedDatetime)
    assert is_accepted(sites)
    ShiftedDatetime.offset = datetime.timedelta(days=91)
    assert not is_accepted(sites)
    sites.approve_study()
    assert is_accepted(sites)
