import pytest

import support


@pytest.mark.parametrize(
    ("ci", "is_installable", "expected_mark"),
    [("1", True, "not_installed"), ("1", False, "skipif"), ("", True, "skipif")],
)
def test_missing_dependency_fails_only_in_ci_when_installable(
    monkeypatch, ci, is_installable, expected_mark
):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setitem(support.INSTALLABLE, "dot", is_installable)
    assert support.require_dependency("dot", is_available=False).name == expected_mark
    assert support.require_dependency("dot", is_available=True).args == (False,)
