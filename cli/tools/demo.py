"""The ASIA network, learned privately from synthetic records."""

from duobayes.cli.tools.sample_file import write_sample_file
from duobayes.cli.tools.split_file import split_file
from duobayes.coordinator.result.result import Result
from duobayes.core.network.asia import ASIA
from duobayes.core.progress import ProgressCallback
from duobayes.simulation import simulate
from duobayes.temporary_directory import create_temporary_directory

ROW_COUNT = 50_000
_SEED = 1988


def learn_demo_network(progress: ProgressCallback) -> Result:
    with create_temporary_directory() as (directory, _):
        records, alice, bob = (directory / f"{name}.csv" for name in ("asia", "alice", "bob"))
        write_sample_file(ASIA, ROW_COUNT, _SEED, records)
        split_file(records, alice, bob, first_id=1)
        order = ASIA.sort_topologically()
        return simulate(alice, bob, id="id", order=order, parameters="exact", progress=progress)
