"""Files to learn from."""

from duobayes.cli.tools.sample_file import write_sample_file
from duobayes.cli.tools.split_file import split_file
from duobayes.core.network.asia import ASIA
from duobayes.core.network.formats.read_network import read_network
from support import SHARED_DIRECTORY

NETWORKS = ["asia", "sachs", "studfarm", "boblo", "child", "insurance", "alarm", "hepar2"]


def write_network_sample(directory, name, row_count, seed=1):
    """Sample the shared network `name`, or ASIA if it is empty; return the path and the order."""
    network = read_network(SHARED_DIRECTORY / "networks" / f"{name}.bif") if name else ASIA
    write_sample_file(network, row_count, seed, directory / "all.csv")
    return directory / "all.csv", network.sort_topologically()


def split_between_holders(directory, source):
    alice, bob = directory / "alice.csv", directory / "bob.csv"
    split_file(source, alice, bob, first_id=1)
    return alice, bob
