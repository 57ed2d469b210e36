import pytest

from duobayes.core.errors import InputError, RefusedError
from duobayes.core.learn.catalog import BatchMetadata
from duobayes.core.learn.plan import Plan
from duobayes.party.config.policy import Policy


@pytest.mark.parametrize(
    ("policy", "plan", "rule"),
    [
        (Policy(), Plan(max_parents=5), "max_parents"),
        (Policy(), Plan(require=[(parent, "z") for parent in "abcde"]), "max_parents"),
        (Policy(scores=["k2"]), Plan(score="bic"), "scores"),
        (Policy(scores=[]), Plan(), "scores"),
        (Policy(exact="never"), Plan(), "exact"),
        (Policy(), Plan(score="bdeu", ess=1.001), "ess"),
        (Policy(merges=["statistics"]), Plan(merge="sample"), "merges"),
        (Policy(scalar_products=["paillier"]), Plan(), "scalar_products"),
        (Policy(), Plan(parameters="exact"), "parameters"),
        (Policy(parameters=["noisy"]), Plan(parameters="exact"), "parameters"),
        (Policy(parameters=["exact"]), Plan(parameters="noisy", epsilon=1), "parameters"),
    ],
)
def test_plan_refusal_names_violated_rule(policy, plan, rule):
    with pytest.raises(RefusedError) as refusal:
        policy.check_plan(plan)
    assert refusal.value.rule == rule
    Policy.create_permissive().check_plan(plan)


def test_ess_rule_applies_only_to_bdeu():
    Policy(ess=[]).check_plan(Plan(score="k2", ess=7, max_parents=4))
    Policy(ess=[7]).check_plan(Plan(score="bdeu", ess=7))


def make_batch_metadata(row_count, held_row_count, noisy=False):
    return BatchMetadata(
        "spring", row_count, {}, {"alice": held_row_count, "bob": held_row_count}, noisy=noisy
    )


@pytest.mark.parametrize(
    ("policy", "metadata", "rule"),
    [
        (Policy(), make_batch_metadata(49, held_row_count=49), "min_rows"),
        (Policy(min_overlap=100), make_batch_metadata(99, held_row_count=200), "min_overlap"),
        (Policy(min_overlap=1), make_batch_metadata(49, held_row_count=200), "min_rows"),
    ],
)
def test_row_count_refusal_names_batch_but_no_count(policy, metadata, rule):
    with pytest.raises(RefusedError, match="'spring'") as refusal:
        policy.check_row_count(metadata)
    assert refusal.value.rule == rule
    assert not any(character.isdigit() for character in str(refusal.value))


def test_noisy_overlap_refusal_allows_for_noise_and_names_no_count():
    policy, batches = Policy(min_overlap=100), [make_batch_metadata(90, 120, noisy=True)]
    policy.check_noisy_overlap(batches, sigma=3)
    with pytest.raises(RefusedError) as refusal:
        policy.check_noisy_overlap(batches, sigma=2)
    assert refusal.value.rule == "min_overlap"
    assert not any(character.isdigit() for character in str(refusal.value))


def test_row_count_equal_to_minimum_is_allowed():
    Policy(min_overlap=100).check_row_count(make_batch_metadata(50, held_row_count=50))
    Policy().check_row_count(make_batch_metadata(50, held_row_count=200))


def test_absent_lists_allow_nothing_and_other_rules_take_their_defaults():
    assert Policy.from_dict({}) == Policy(
        scores=[], ess=[], merges=[], scalar_products=[], epsilon_budget=0
    )
    assert Policy.from_dict(Policy.create_permissive().to_dict()) == Policy.create_permissive()


@pytest.mark.parametrize(
    ("rule", "value"),
    [
        ("intersection", "false"),
        ("min_rows", True),
        ("min_rows", 0),
        ("scores", "k2"),
        ("scores", ["k3"]),
        ("ess", 1.0),
        ("epsilon_budget", float("nan")),
        ("min_row", 5),
    ],
)
def test_invalid_rule_is_named_in_error(rule, value):
    with pytest.raises(InputError, match=rule):
        Policy.from_dict({rule: value})
