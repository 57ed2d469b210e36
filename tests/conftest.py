import functools
import gc
import os

import pytest
from hypothesis import HealthCheck, settings

# Idle BLAS threads spin in every process. This must be set before NumPy is imported.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

_COMMON_SETTINGS = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("seeded", derandomize=True, max_examples=25, **_COMMON_SETTINGS)
# `make test-slow` selects this profile. A failure prints the blob that reproduces it.
settings.register_profile(
    "exploring", derandomize=False, max_examples=200, print_blob=True, **_COMMON_SETTINGS
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    for mark in item.iter_markers("not_installed"):
        pytest.fail(f"{mark.args[0]} is installable in CI, but missing", pytrace=False)


@pytest.fixture(scope="session", autouse=True)
def tuned_memory_management():
    """Apply the command's settings, and exclude imported modules from garbage collection."""
    from duobayes.core.memory import retain_freed_memory

    retain_freed_memory()
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture(scope="session", autouse=True)
def memoized_session_setup():
    """Cache the pure functions that dominate short runs, which repeat their arguments."""
    from duobayes.core.mpc.ot import base_ot, soft_spoken
    from duobayes.core.site.identity import Certificate

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in [
            (base_ot, "_multiply_point"),
            (soft_spoken, "derive_key"),
            (Certificate, "from_pem"),
        ]:
            cached_function = functools.lru_cache(1 << 14)(getattr(owner, name))
            patch.setattr(owner, name, staticmethod(cached_function))
        yield
