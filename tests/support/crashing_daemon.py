"""A daemon that is killed just before or after one of its store's methods.

Usage: crashing_daemon.py DIRECTORY before|after METHOD. Prints the address that it listens on.
"""

import os
import signal
import sys
from pathlib import Path

from duobayes.party.server.daemon import Daemon
from duobayes.party.store.holder_store import Store


def main(directory, timing, method_name):
    original_method = getattr(Store, method_name)

    def call_and_crash(*arguments, **options):
        if not options.get("final", True):
            return original_method(*arguments, **options)
        if timing == "after":
            original_method(*arguments, **options)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(Store, method_name, call_and_crash)
    with Daemon(Path(directory)) as daemon:
        print(daemon.address, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
