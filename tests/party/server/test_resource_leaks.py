"""Sequential and concurrent runs leak no memory, threads or file descriptors."""

import os
import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from duobayes import RefusedError
from support.operations import (
    ORDER,
    learn_chain,
    learn_chain_in_plaintext,
    make_chain_sites,
    read_process_status,
    reset_initial_batch,
    verify_logs,
    wait_until,
)
from support.sites import Sites, write_table

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")

PLANS = [
    {"score": "k2"},
    {"score": "bdeu", "order": ORDER[::-1]},
    {"score": "bic", "order": ()},
    {"score": "stirling", "max_parents": 1},
]
# gRPC's thread pools grow slightly under load, and the allocator retains some freed memory.
USAGE_TOLERANCE = {"kB": 40_000, "threads": 8, "descriptors": 2}


def measure_resource_usage(pid):
    return {
        "kB": read_process_status(pid, "VmRSS"),
        "threads": read_process_status(pid, "Threads"),
        "descriptors": len(list(Path(f"/proc/{pid}/fd").iterdir())),
    }


@pytest.mark.slow
def test_sequential_and_concurrent_runs_leak_no_resources(tmp_path):
    round_count = 50
    with (
        make_chain_sites(tmp_path, processes=True) as sites,
        ThreadPoolExecutor(len(PLANS)) as pool,
    ):
        pids = {"driver": os.getpid(), **{name: p.pid for name, p in sites.daemons.items()}}
        expected = [learn_chain_in_plaintext(sites, parameters="exact", **plan) for plan in PLANS]

        def run_plan(plan, plaintext):
            result = learn_chain(sites, plan["score"], parameters="exact", **plan)
            assert result.parents == plaintext.parents
            assert all((result.counts[name] == plaintext.counts[name]).all() for name in ORDER)

        def run_all_plans(map_):
            reset_initial_batch(sites)
            list(map_(run_plan, PLANS, expected))
            with pytest.raises(RefusedError):
                learn_chain(sites, order=["a", "unheard of"])

        def report_usage(label):
            print(
                label,
                usage_by_process := {
                    name: measure_resource_usage(pid) for name, pid in pids.items()
                },
            )
            return usage_by_process

        def is_usage_stable():
            return all(
                amount <= baseline_usage[name][resource] + USAGE_TOLERANCE[resource]
                for name, pid in pids.items()
                for resource, amount in measure_resource_usage(pid).items()
            )

        run_all_plans(pool.map)
        baseline_usage = report_usage("warm")
        for name, map_, repeat_count in [
            ("in a row", map, round_count),
            ("at once", pool.map, round_count // 2),
        ]:
            for _ in range(repeat_count):
                run_all_plans(map_)
            report_usage(f"{repeat_count * len(PLANS)} {name}")
            wait_until(is_usage_stable, 10)
    verify_logs(sites)


@pytest.mark.slow
@pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc", reason="other allocators may retain freed memory"
)
def test_idle_daemon_releases_memory_after_large_run(tmp_path):
    rng, ids = np.random.default_rng(1), range(1000)
    wide_table = {
        f"c{n}": [f"s{state}" for state in rng.integers(0, 50, len(ids))] for n in range(19)
    }
    alice = write_table(tmp_path / "a.csv", wide_table, ids)
    bob = write_table(tmp_path / "b.csv", {"y": rng.integers(0, 2, len(ids))}, ids)
    with Sites(tmp_path, alice, bob, processes=True) as sites:
        sites.driver.learn("study", order=[*wide_table, "y"])
        pids = [daemon.pid for daemon in sites.daemons.values()]
        assert max(read_process_status(pid, "VmHWM") for pid in pids) > 200_000
        wait_until(lambda: max(read_process_status(pid, "VmRSS") for pid in pids) < 200_000, 10)
