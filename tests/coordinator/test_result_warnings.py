import pandas
import pytest

import duobayes

TIERS = [["a"], ["b"]]


def make_batches(*columns):
    id_ranges = [range(start * 40, start * 40 + 40) for start in range(len(columns))]
    return [
        pandas.DataFrame({"id": ids, **{name: ["x", "y"] * 20 for name in names}})
        for names, ids in zip(columns, id_ranges, strict=True)
    ]


@pytest.mark.parametrize("later_columns", [["abcd"], ["abcd", "abcd"]])
def test_new_column_without_tier_warns_even_if_more_batches_follow(later_columns):
    (warning,) = duobayes.local(make_batches("abc", *later_columns), id="id", tiers=TIERS).warnings
    assert warning.startswith("No tier has the new column 'd',")


@pytest.mark.parametrize("tiers", [[], [["a"], ["b", "d"]]])
def test_no_warning_if_tiers_are_empty_or_contain_new_column(tiers):
    assert not duobayes.local(make_batches("abc", "abcd"), id="id", tiers=tiers).warnings


@pytest.mark.slow
def test_private_refinement_warns_of_new_column_without_tier():
    alice, bob = make_batches("a", "a"), make_batches("b", "bd")
    (warning,) = duobayes.simulate(alice, bob, id="id", tiers=TIERS).warnings
    assert warning.startswith("No tier has the new column 'd',")
