"""Two organisations learn one Bayesian network without showing each other their data.

result = duobayes.simulate("alice.csv", "bob.csv", id="id")       # on one machine
result = duobayes.connect("driver").learn("study")                # across organisations
"""

import importlib
from typing import TYPE_CHECKING, Any

from duobayes.core.errors import (
    DuobayesError,
    InputError,
    ProtocolError,
    RefusedError,
    UnavailableError,
    check_platform,
)
from duobayes.core.progress import Progress

if TYPE_CHECKING:
    from duobayes.coordinator.driver import Driver, connect
    from duobayes.coordinator.forecast import Forecast
    from duobayes.coordinator.result.result import Result
    from duobayes.core.data.files.data_source import DataSource
    from duobayes.core.learn.plan import Plan
    from duobayes.local_learning import local
    from duobayes.party.commands.approve import ExactRequest, approve
    from duobayes.simulation import simulate

__all__ = [
    "DataSource",
    "Driver",
    "DuobayesError",
    "ExactRequest",
    "Forecast",
    "InputError",
    "Plan",
    "Progress",
    "ProtocolError",
    "RefusedError",
    "Result",
    "UnavailableError",
    "approve",
    "connect",
    "local",
    "simulate",
]

# Loaded on first use, so that the command starts at once and `local` never loads gRPC.
_MODULES = {
    "DataSource": "core.data.files.data_source",
    "Driver": "coordinator.driver",
    "approve": "party.commands.approve",
    "ExactRequest": "party.commands.approve",
    "Forecast": "coordinator.forecast",
    "connect": "coordinator.driver",
    "local": "local_learning",
    "Result": "coordinator.result.result",
    "simulate": "simulation",
    "Plan": "core.learn.plan",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'duobayes' has no attribute {name!r}")
        check_platform()
        return getattr(importlib.import_module(f"duobayes.{_MODULES[name]}"), name)
