"""The only failure of the PSI protocol between honest parties."""

from duobayes.core.errors import UnavailableError


class HashingFailureError(UnavailableError):
    """Hashing the IDs failed under this run's random keys. The probability is below 2^−40."""

    def __init__(self) -> None:
        super().__init__("hashing the IDs for matching failed; run it again, with new hash keys")
