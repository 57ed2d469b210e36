"""Helpers that several test modules share."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED_DIRECTORY = Path(os.environ.get("DUOBAYES_SHARED", ROOT.parent / "shared"))

_HAS_APT = os.geteuid() == 0 and shutil.which("apt-get")
INSTALLABLE = {
    **dict.fromkeys(["chromium", "dot", "systemd-analyze"], _HAS_APT),
    **dict.fromkeys(["docker-compose", "bnlearn"], shutil.which("micromamba")),
    "shared": "DUOBAYES_SHARED" in os.environ or SHARED_DIRECTORY.exists(),
}


def require_dependency(name, is_available=None):
    """Return a mark that skips a test if `name` is missing, or fails it if CI could install it."""
    is_available = shutil.which(name) if is_available is None else is_available
    if not is_available and os.environ.get("CI") and INSTALLABLE[name]:
        return pytest.mark.not_installed(name)
    return pytest.mark.skipif(not is_available, reason=f"{name} is absent")


requires_shared_data = require_dependency(
    "shared", all((SHARED_DIRECTORY / part).is_dir() for part in ("networks", "data"))
)
