import json
from datetime import timedelta

import pytest

from duobayes.cli.status import get_site_status
from duobayes.core.site.audit import AUDIT_FILE
from duobayes.core.site.identity import KEY_FILE, create_identity
from duobayes.core.site.site_directory import init_driver
from duobayes.core.site.trust import TrustList
from duobayes.party.config.policy import Policy
from duobayes.party.store.holder_store import Store
from duobayes.party.store.inspection import find_holder_problems
from support.holders import DECLARED_SETTINGS, charge_batches, edit_config, make_holder


@pytest.fixture
def holder_directory(tmp_path):
    holder_directory = make_holder(tmp_path)
    for name, role in (("bob", "peer"), ("dora", "driver")):
        TrustList(holder_directory).add_entry(init_driver(tmp_path / name, name).certificate, role)
    assert find_holder_problems(holder_directory) == []
    return holder_directory


def set_certificate_expiry(holder_directory, days):
    (holder_directory / KEY_FILE).unlink()
    create_identity(holder_directory, "alice", timedelta(days=days))


@pytest.mark.parametrize(
    ("inject_fault", "message", "is_warning"),
    [
        (lambda f: (f / KEY_FILE).chmod(0o640), "chmod go=", False),
        (lambda f: TrustList(f).remove_entry("bob"), "no peer is trusted", False),
        (lambda f: TrustList(f).remove_entry("dora"), "no driver is trusted", False),
        (lambda f: set_certificate_expiry(f, 10), "alice expires on", True),
        (lambda f: set_certificate_expiry(f, -0.5), "alice expired on", False),
        (lambda f: edit_config(f, "min_rows = 50", "min_rows = 121"), "has 120 rows", False),
        (lambda f: edit_config(f, "s.age]", "s.age]\nedges = [40]"), "'age' were edited", False),
        (lambda f: edit_config(f, '"smoke",', '"smoke", "bmi",'), "offered 'bmi'", True),
        (lambda f: edit_config(f, "\nmerges", "\n# merges"), "merges allows no run", False),
        (lambda f: (f / AUDIT_FILE).write_text("x\n"), "at line 1", False),
        (lambda f: (f / AUDIT_FILE).unlink(), "missing", False),
        (lambda f: (f / "store.sqlite").unlink(), "missing", False),
    ],
)
def test_each_injected_fault_is_reported_as_one_problem(
    holder_directory, inject_fault, message, is_warning
):
    inject_fault(holder_directory)
    (problem,) = find_holder_problems(holder_directory)
    assert message in str(problem)
    assert problem.warning == is_warning


def test_status_reports_budget_usage_offer_and_peer(tmp_path):
    holder_directory = make_holder(tmp_path, settings=DECLARED_SETTINGS)
    TrustList(holder_directory).add_entry(init_driver(tmp_path / "bob", "bob").certificate, "peer")
    with Store(holder_directory) as store:
        charge_batches(store, ["initial"], "plan", 0.25, Policy(epsilon_budget=1))
    edit_config(holder_directory, '"town",', "")
    status = get_site_status(holder_directory)
    status_fields = json.loads(json.dumps(status.data))
    assert (
        status_fields["batches"][0]["runs_used"],
        status_fields["batches"][0]["epsilon_used"],
    ) == (1, 0.25)
    assert [column["offered"] for column in status_fields["columns"].values()] == [
        True,
        True,
        False,
    ]
    assert "'initial': 120 rows, 3 columns; runs used 1 of 20" in status.text
    assert "peer bob" in status.text
