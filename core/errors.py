"""The exceptions reported to users. Each message names the cause and the remedy."""


class DuobayesError(Exception):
    """Base of every failure that duobayes reports."""

    exit_code = 1


class InputError(DuobayesError):
    """A file, name or setting is invalid. Retrying the same request will fail again."""

    exit_code = 2


class RefusedError(DuobayesError):
    """A holder's policy or trust list does not allow the request."""

    exit_code = 3

    def __init__(self, rule: str, message: str) -> None:
        super().__init__(rule, message)
        self.rule = rule
        self.message = message

    def __str__(self) -> str:
        return f"{self.message} (rule: {self.rule})"


class UnavailableError(DuobayesError):
    """A process, connection or disk failed. The same request may succeed later."""

    exit_code = 4


class ProtocolError(DuobayesError):
    """A remote site sent a message that violates the protocol."""


def check_platform() -> None:
    """Raise unless `fcntl` is available. Call this before importing a module that locks files."""
    try:
        import fcntl  # noqa: F401
    except ImportError:
        raise DuobayesError(
            "duobayes needs the file locks of Linux or macOS; on Windows, run it in WSL or Docker"
        ) from None
