"""Neither an edit of `id_column` nor a restored backup gives people a new budget."""

import shutil

import pytest

from duobayes import RefusedError
from support.commands import (
    add_at_holders,
    get_batch_field,
    learn_noisy_arcs,
    make_default_sites,
    run_in_process,
    set_id_column,
)
from support.marks import mark_slow
from support.sites import HOLDERS

# The default budget of 6 allows one such run, and not two.
EPSILON = 5


@pytest.fixture
def sites(tmp_path):
    with make_default_sites(tmp_path) as sites:
        yield sites


def assert_budget_is_spent(sites):
    with pytest.raises(RefusedError, match="rule: epsilon_budget") as refusal:
        learn_noisy_arcs(sites, epsilon=EPSILON)
    return str(refusal.value)


def test_editing_id_column_does_not_reset_budget(sites):
    learn_noisy_arcs(sites, epsilon=EPSILON)
    add_at_holders(sites, "later", range(100, 200))
    for holder in HOLDERS:
        set_id_column(sites.root / holder, "id:text")
    add_at_holders(sites, "later", range(200), "--replace")
    for holder in HOLDERS:
        run_in_process("drop", sites.root / holder, "--batch", "initial", "--yes")
    assert_budget_is_spent(sites)


def back_up_sites(sites, names):
    for name in names:
        shutil.copytree(sites.root / name, sites.root / "backup" / name)


def restore_sites(sites, names):
    for holder in HOLDERS:
        sites.stop_daemon(holder)
    for name in names:
        shutil.rmtree(sites.root / name)
        shutil.copytree(sites.root / "backup" / name, sites.root / name)
    for holder in HOLDERS:
        sites.start_daemon(holder)


@pytest.mark.parametrize(
    "restored_sites",
    [("alice", "bob"), mark_slow(("alice",)), mark_slow(("bob", "driver"))],
    ids="+".join,
)
def test_restored_holder_refuses_until_it_has_charged_the_lost_runs(sites, restored_sites):
    """One site that was not restored is enough. A holder that was not has a budget to spare."""
    restored_holders = [holder for holder in HOLDERS if holder in restored_sites]
    for holder in set(HOLDERS) - set(restored_sites):
        sites.set_policy(holder, epsilon_budget=1000)
    back_up_sites(sites, restored_sites)
    learn_noisy_arcs(sites, epsilon=EPSILON)
    spent_epsilon = get_batch_field(sites.root / "alice", "epsilon_used")
    restore_sites(sites, restored_sites)
    assert "duobayes recover" in assert_budget_is_spent(sites)
    assert not learn_noisy_arcs(sites, epsilon=0.1, dry_run=True).accepted
    for holder in restored_holders:
        assert run_in_process("recover", sites.root / holder, check=False).returncode == 2
        run_in_process("recover", sites.root / holder, "--yes")
        assert get_batch_field(sites.root / holder, "epsilon_used") == spent_epsilon
    assert "duobayes recover" not in assert_budget_is_spent(sites)
    assert learn_noisy_arcs(sites, epsilon=1, dry_run=True).accepted


@pytest.mark.slow
def test_batch_that_was_lost_with_the_backup_keeps_its_charges(sites):
    back_up_sites(sites, HOLDERS)
    add_at_holders(sites, "later", range(100, 200))
    learn_noisy_arcs(sites, epsilon=EPSILON)
    restore_sites(sites, HOLDERS)
    assert_budget_is_spent(sites)
    for holder in HOLDERS:
        run_in_process("recover", sites.root / holder, "--yes")
        run_in_process("drop", sites.root / holder, "--batch", "initial", "--yes")
    add_at_holders(sites, "later", range(100, 200))
    assert_budget_is_spent(sites)
