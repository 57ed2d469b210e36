"""A run spends budget only for what it opens, and noise alone does not stop it."""

import errno
import shlex

import numpy as np
import pytest

from duobayes import RefusedError, Result
from duobayes.coordinator.result import output
from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.core.learn.privacy.budget import convert_epsilon_to_rho
from duobayes.party.config.policy import Policy
from support.commands import (
    add_at_holders,
    get_batch_field,
    learn_noisy_arcs,
    make_default_sites,
    run_in_process,
    write_binary_table,
)
from support.marks import mark_slow
from support.noise import replace_sampler
from support.sites import HOLDERS, Sites, write_table


def fix_gaussian_noise(monkeypatch, sigma_count):
    """Make each of a holder's Gaussian draws `sigma_count` standard deviations."""
    replace_sampler(
        monkeypatch,
        "sample_discrete_gaussian",
        lambda sigma, sample_count: np.full(sample_count, round(sigma_count * sigma), np.int64),
    )


def get_usage(sites):
    fields = ("epsilon_used", "runs_used")
    return [get_batch_field(sites.root / h, field) for h in HOLDERS for field in fields]


def get_spent_rho(sites):
    return convert_epsilon_to_rho(get_batch_field(sites.root / "alice", "epsilon_used")["initial"])


@pytest.fixture
def mismatched_sites(tmp_path, monkeypatch):
    with make_default_sites(tmp_path, range(400), bob_indices=range(400, 800)) as sites:
        fix_gaussian_noise(monkeypatch, 0)
        yield sites


def test_run_on_mismatched_ids_spends_only_the_part_for_the_sizes_and_says_so(mismatched_sites):
    with pytest.raises(RefusedError, match="rule: min_overlap") as refusal:
        learn_noisy_arcs(mismatched_sites, epsilon=2)
    # The sizes have 2% of the run's ρ. `status` rounds ε to two decimals.
    spent_fraction = get_spent_rho(mismatched_sites) / convert_epsilon_to_rho(2)
    assert 0.01 < spent_fraction < 0.03
    assert "has spent epsilon 0.2" in str(refusal.value)


@pytest.mark.parametrize("row_count", [60, mark_slow(10)])
def test_small_batch_does_not_stop_a_noisy_run(tmp_path, monkeypatch, row_count):
    with make_default_sites(tmp_path, range(400)) as sites:
        add_at_holders(sites, "small", range(400, 400 + row_count))
        fix_gaussian_noise(monkeypatch, -1)
        result = learn_noisy_arcs(sites)
    assert result.batches[1].rows < 50
    assert not any("IDs" in warning for warning in result.warnings)


@pytest.mark.slow
@pytest.mark.parametrize("sigma_count", [-1, -0.4])
def test_noise_at_small_epsilon_is_not_blamed_on_the_ids(tmp_path, monkeypatch, sigma_count):
    with make_default_sites(tmp_path, range(400)) as sites:
        fix_gaussian_noise(monkeypatch, sigma_count)
        result = learn_noisy_arcs(sites, epsilon=0.1)
    assert result.batches[0].rows < 200
    assert not any("IDs" in warning for warning in result.warnings)


def make_sites_with_large_family(root):
    settings = dict.fromkeys("abc", ColumnSettings(states=tuple(f"s{n}" for n in range(60))))
    files = (
        write_table(root / f"{names}.csv", dict.fromkeys(names, ["s0"] * 100), range(100))
        for names in ("ac", "b")
    )
    return Sites(root, *files, policy=Policy(), settings=settings)


def make_sites_with_split_family(root):
    """No batch has both a and c."""
    sites = make_default_sites(root)
    for holder, column in zip(HOLDERS, "cb", strict=True):
        path = write_binary_table(root / "next.csv", column, range(100, 200))
        run_in_process(
            "add", root / holder, path, "--batch", "later", "--accept", "--offer", column
        )
    return sites


@pytest.mark.parametrize(
    ("make_sites", "message"),
    [(make_sites_with_large_family, "131,072"), (make_sites_with_split_family, "no batch can")],
)
def test_impossible_required_family_is_rejected_before_any_charge(tmp_path, make_sites, message):
    options = "--study", "study", "--require", "a", "b", "--require", "c", "b"
    with make_sites(tmp_path) as sites:
        usage = get_usage(sites)
        dry_run, run = (
            run_in_process("learn", tmp_path / "driver", *options, *mode, check=False)
            for mode in (["--dry-run"], ["--out", tmp_path / "out"])
        )
    assert run.returncode == 2 and message in run.stderr
    assert get_usage(sites) == usage
    assert dry_run.returncode == 2 and message in dry_run.stderr


def test_failed_write_advises_the_refine_that_costs_nothing(tmp_path, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with make_default_sites(tmp_path) as sites:
        with monkeypatch.context() as patch:
            fix_gaussian_noise(patch, 0)
            patch.setattr(output, "write_files", raise_disk_full)
            options = "--study", "study", "--out", tmp_path / "out"
            process = run_in_process("learn", tmp_path / "driver", *options, check=False)
        assert "No space left" in process.stderr and "`duobayes refine" in process.stderr
        usage = get_usage(sites)
        _, *arguments, placeholder = shlex.split(process.stderr.split("`")[1])
        assert placeholder == "DIR"
        run_in_process(*arguments, tmp_path / "out")
    assert get_usage(sites) == usage
    assert Result.load(tmp_path / "out" / "result.json").privacy.structure == "noisy"
