from duobayes.cli.formatting.policy import describe_disclosures
from duobayes.core.learn.disclosure import Disclosure
from duobayes.party.config.policy import Policy


def test_permissive_policy_lists_every_disclosure():
    text = " ".join(describe_disclosures(Policy.create_permissive()))
    assert [disclosure for disclosure in Disclosure if disclosure.description not in text] == []


def test_default_policy_omits_disallowed_disclosures():
    default_text, permissive_text = (
        " ".join(describe_disclosures(p)) for p in (Policy(), Policy.create_permissive())
    )
    for phrase in (
        "exact counts",
        "parents, with noise",
        "Which record IDs",
        "any ess",
        "state labels",
        "no approval",
    ):
        assert phrase in permissive_text
        assert phrase not in default_text
