from duobayes import Plan
from duobayes.cli.formatting.summary import format_summary
from duobayes.coordinator.result_data import Privacy, RunCost
from duobayes.core.network.comparison import Changes
from duobayes.core.network.model import Network
from support.results import make_injection_result, make_result

NETWORK = Network({"lung": ["smoke", "年齢"], "smoke": [], "年齢": []})


def test_private_refinement_summary_matches_expected_lines():
    result = make_result(
        NETWORK,
        changes=Changes(NETWORK.arcs, [("lung", "smoke"), ("x", "lung")], ["年齢"], ["x"]),
        never_together=[("smoke", "年齢")],
        runs=[RunCost(900, 0, 9, 9, 9, "1"), RunCost(2000, 12, 1.26, 1_400_000, 150, "2")],
        warnings=["not shown here"],
    )
    assert format_summary(result).splitlines() == [
        "Learned privately by alice and bob from 2,000 rows: 3 variables, 2 arcs.",
        "Equivalence search, BIC score, at most 3 parents.",
        "",
        "This network is exact: no noise hides any person in it.",
        "",
        "Batch 'initial': 2,000 IDs in common, of 2,000 at alice and 2,000 at bob.",
        "",
        "  variable  holder  parents",
        "  smoke     bob     -",
        "  年齢      alice   -",
        "  lung      alice   smoke, 年齢",
        "",
        "  arc           direction",
        "  smoke → lung  from the data",
        "  年齢 → lung   from the data",
        "",
        "Since the last run:",
        "  new variable   年齢",
        "  variable gone  x",
        "  new arc        年齢 → lung",
        "  reversed, now  smoke → lung",
        "  arc gone       x → lung",
        "",
        "Never seen together in one batch:",
        "  smoke and 年齢",
        "",
        "Took 1.3 s; the holders exchanged 1.4 MB in 150 round trips.",
        "The merge dropped 12 rows without a donor.",
    ]


def test_arcs_are_listed_with_evidence_strength_and_legend():
    evidence = [("smoke", "lung", "weak"), ("年齢", "lung", "strong")]
    noisy = {"settings": Plan(structure="noisy"), "privacy": Privacy("noisy", 2, 1e-7)}
    text = " ".join(format_summary(make_result(NETWORK, evidence=evidence, **noisy)).split())
    assert "evidence 年齢 → lung from the data strong smoke → lung from the data weak" in text
    assert "This network is noisy" in text and "relative to the noise" in text
    strength = [("lung", "smoke", 0.999, 0.333)]
    text = " ".join(
        format_summary(make_result(NETWORK, evidence=evidence, strength=strength)).split()
    )
    assert "smoke → lung from the data weak 99% 66% 年齢 → lung from the data strong 0% -" in text
    assert "relative to the noise" not in text


def test_plaintext_summary_omits_holders():
    text = format_summary(make_result(NETWORK, owners={}, changes=Changes([], [], [], [])))
    assert text.startswith("Learned in clear")
    assert "No arc or variable changed" in text
    assert "holder" not in text


def test_control_characters_are_escaped():
    text = format_summary(make_injection_result())
    assert text.replace("\n", "").isprintable()
    assert r"\x1b[2Jred\nline\x00" in text
