"""The split of test cases between `make test` and `make test-slow`."""

import pytest
from hypothesis import settings


def mark_slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def mark_slow_except(values, fast_values):
    """Return `values` as parameters, marking those outside `fast_values` as slow."""
    assert all(value in values for value in fast_values)
    return [value if value in fast_values else mark_slow(value) for value in values]


def scale_examples(max_examples):
    """Run `max_examples` Hypothesis examples in `make test-slow`, and a fifth in `make test`."""
    is_exploring = settings.get_current_profile_name() == "exploring"
    return settings(max_examples=max_examples if is_exploring else max_examples // 5)
