"""A dry run's cost estimate is compared with the measured cost of the run."""

import numpy as np
import pytest

from support.marks import mark_slow
from support.sites import Sites, run_cli, write_table

COLUMNS = list("abcdefghij")


def write_holder_files(directory, row_count, first_id=0, id_offset=0):
    """Write a chain of ternary columns, alternating holders. `id_offset` shifts Bob's IDs."""
    random = np.random.default_rng(first_id)
    table = random.integers(3, size=(len(COLUMNS), row_count))
    for column in range(1, len(COLUMNS)):
        table[column] = np.where(random.random(row_count) < 0.6, table[column - 1], table[column])
    return [
        write_table(
            directory / f"{party_id}.csv",
            dict(zip(COLUMNS[party_id::2], table[party_id::2], strict=True)),
            [f"p{first_id + party_id * id_offset + row}" for row in range(row_count)],
        )
        for party_id in (0, 1)
    ]


def assert_within_factor_of_two(cost, result):
    assert 0.5 < cost.bytes / result.runs[-1].bytes < 2
    assert 0.5 < cost.round_trips / result.runs[-1].round_trips < 2


@pytest.mark.parametrize(
    "settings",
    [{"order": COLUMNS}, mark_slow({"order": COLUMNS, "structure": "noisy"}), mark_slow({})],
    ids=str,
)
def test_cost_estimate_is_within_factor_of_two(tmp_path, settings):
    with Sites(tmp_path / "sites", *write_holder_files(tmp_path, 20_000)) as sites:
        cost = sites.driver.learn("s", dry_run=True, **settings).cost
        assert_within_factor_of_two(cost, sites.driver.learn("s", **settings))


@pytest.mark.slow
def test_refinement_estimate_excludes_rows_already_counted(tmp_path):
    with Sites(tmp_path / "sites", *write_holder_files(tmp_path, 100_000)) as sites:
        sites.driver.learn("s", order=COLUMNS)
        assert sites.driver.refine("s", dry_run=True).cost == (0, 0)
        sites.add_batch("later", *write_holder_files(tmp_path, 2000, first_id=100_000))
        assert_within_factor_of_two(
            sites.driver.refine("s", dry_run=True).cost, sites.driver.refine("s")
        )


def test_exact_dry_run_estimates_cost_for_unequal_id_sets(tmp_path):
    with Sites(tmp_path / "sites", *write_holder_files(tmp_path, 20_000, id_offset=5000)) as sites:
        order = ["--order", ",".join(COLUMNS), "--structure", "exact"]
        output = run_cli("learn", sites.root / "driver", "--study", "s", *order, "--dry-run").stdout
        megabytes = " ".join(output.split()).split("IDs differ, about ")[1].split(" MB")[0]
        sent_bytes = sites.driver.learn("s", order=COLUMNS).runs[-1].bytes
        assert 0.5 < float(megabytes) * 1e6 / sent_bytes < 2
