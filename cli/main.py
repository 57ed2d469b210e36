"""The entry point. Commands import their dependencies lazily, to keep start-up fast."""

import argparse
import atexit
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence

from duobayes.core.errors import DuobayesError, UnavailableError, check_platform

_EXIT_INTERRUPTED = 128 + signal.SIGINT


def main(arguments: Sequence[str] | None = None) -> int:
    # gRPC would log a duplicate of each failure that is reported here.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Idle BLAS threads spin at start-up, on the core that reading a file or the peer could use.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A command allocates many small tuples and few cycles, so frequent collection is wasted.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="note: %(message)s")
    try:
        options = build_parser().parse_args(arguments)
        # SIGTERM and SIGHUP unwind like Ctrl-C, so that temporary copies of the data are removed.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup sets SIG_IGN.
            signal.signal(signal.SIGHUP, signal.default_int_handler)
        options.run(options)
        sys.stdout.flush()
    except DuobayesError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        print("error: interrupted", file=sys.stderr)
        return _EXIT_INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (OSError, MemoryError) as error:
        print(f"error: the system refused: {error or 'out of memory'}", file=sys.stderr)
        return UnavailableError.exit_code
    return 0


def build_parser() -> argparse.ArgumentParser:
    check_platform()
    from duobayes.cli import batch_commands, file_commands, learning_commands, site_commands

    parser = argparse.ArgumentParser(
        prog="duobayes",
        description="Two organisations learn one Bayesian network without showing each other "
        "their data. Start with `duobayes demo`.",
        epilog="Exit codes: 2 bad input, 3 refused by a policy, 4 worth trying again, 1 other.",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (learning_commands, file_commands, batch_commands, site_commands):
        module.add_commands(commands)
    return parser
