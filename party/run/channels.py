"""The interfaces of a run's channels. The daemon implements them with gRPC streams."""

from abc import abstractmethod
from typing import Protocol, TypeVar

from duobayes.core.errors import ProtocolError
from duobayes.core.mpc.channel import Channel
from duobayes.core.progress import Progress
from duobayes.core.site.messages import Instruction, Report
from duobayes.core.site.trust import TrustEntry

_InstructionT = TypeVar("_InstructionT")


class DriverChannel(Protocol):
    def authenticate_caller(self) -> TrustEntry:
        """Return the driver's trust entry. Raises unless the driver is currently trusted."""

    def receive_instruction(self) -> Instruction: ...

    def send_report(self, report: Report) -> None: ...

    def report_progress(self, progress: Progress) -> None:
        """Send `progress`. Also a cancellation point: it raises once the run is cancelled."""


class PeerChannel(Channel):
    @abstractmethod
    def connect_to_peer(self, *, is_initiator: bool) -> None:
        """Open the channel. One holder `is_initiator`; if it fails, the other tries to connect."""


def receive_expected(driver: DriverChannel, expected_type: type[_InstructionT]) -> _InstructionT:
    if not isinstance(instruction := driver.receive_instruction(), expected_type):
        names = type(instruction).__name__.lower(), expected_type.__name__.lower()
        raise ProtocolError("the driver sent {} where {} was expected".format(*names))
    return instruction
