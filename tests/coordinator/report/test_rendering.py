import re
from xml.etree import ElementTree

import numpy as np
import pytest

from duobayes import Result
from duobayes.coordinator.report.rendering import render_network_files
from duobayes.coordinator.result_data import BatchSummary, Privacy
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.plan import Plan
from duobayes.core.network.asia import ASIA
from duobayes.core.network.comparison import Changes
from duobayes.core.network.estimation import RowSet
from duobayes.core.network.model import Network
from support import ROOT
from support.results import make_injection_result, make_random_network, make_result


def render_report_html(result):
    return render_network_files(result)["report.html"]


def find_section(result, anchor):
    page = render_report_html(result)
    main = ElementTree.fromstring(page[page.index("<main>") : page.index("</html>")])
    return main.find(f"section[@id='{anchor}']")


def extract_text(element):
    return "".join(element.itertext())


def extract_rows(element):
    return [[extract_text(cell) for cell in row] for row in element.findall(".//tbody/tr")]


def extract_disclosures(result):
    table = find_section(result, "disclosure")
    return [row.get("data-disclosure") for row in table.findall(".//tbody/tr")]


def extract_arc_styles(figure):
    """Map each arc in `figure` to the SVG attributes of its line and, if present, its arrowhead."""
    arcs = (g for g in figure.findall(".//{*}g[@class]") if g.get("class").startswith("arc"))
    return {extract_text(g[0]).split(" (")[0]: [path.attrib for path in g[1:]] for g in arcs}


def get_greyscale_style(line, head=None):
    """Return whether `line` is dashed, and whether `head` is hollow with its vertex count."""
    return "stroke-dasharray" in line, head and (head["fill"] == "#fff", head["d"].count("L") + 1)


def test_each_direction_kind_has_distinct_greyscale_style():
    plan = Plan(require=[("either", "xray")], tiers=[["asia"], ["tub"]])
    result = make_result(ASIA, settings=plan)
    for figure in (find_section(result, "network"), ElementTree.fromstring(result._repr_svg_())):
        arc_styles = {
            arc: get_greyscale_style(*paths) for arc, paths in extract_arc_styles(figure).items()
        }
        assert arc_styles["smoke → lung"] == (True, None)
        assert arc_styles["lung → either"] == (False, (False, 3))
        assert arc_styles["asia → tub"] == (False, (True, 3))
        assert arc_styles["either → xray"] == (False, (True, 4))
        for legend_text in ("decided by the data", "cannot decide", "assumed in", "required by"):
            assert legend_text in extract_text(figure)
    explanation = extract_text(find_section(result, "network"))
    assert "1 arc follows from the plan's tiers" in explanation and "2 dashed" in explanation
    assert "Required arcs are assumptions" in explanation
    assert "assum" not in extract_text(find_section(make_result(ASIA), "network"))


def test_report_attributes_all_directions_to_k2_order():
    rendered_text = extract_text(
        find_section(make_result(ASIA, settings=Plan(order=list(ASIA.parents))), "network")
    )
    assert "order given to K2, which is an assumption" in rendered_text
    assert "cannot decide" not in rendered_text and "the data" not in rendered_text


def test_new_arcs_are_green_in_report_but_not_in_svg_figure():
    result = make_result(ASIA, changes=Changes([("either", "xray")], [], [], []))
    arc_styles = extract_arc_styles(find_section(result, "network"))
    assert [arc for arc in arc_styles if arc_styles[arc][0]["stroke"] == "#12805c"] == [
        "either → xray"
    ]
    assert "#12805c" not in render_network_files(result)["network.svg"]


GRADES = ["weak", "positive", "strong", "very strong"]
EVIDENCE = [(*arc, grade) for arc, grade in zip(ASIA.arcs, GRADES * 2, strict=True)]


def extract_stroke_widths(result):
    arc_styles = extract_arc_styles(find_section(result, "network"))
    return [float(arc_styles[f"{a} → {b}"][0]["stroke-width"]) for a, b in ASIA.arcs[:4]]


def test_stroke_width_encodes_strength_if_present_else_evidence():
    by_evidence = extract_stroke_widths(make_result(ASIA, evidence=EVIDENCE))
    assert by_evidence == sorted(set(by_evidence))
    strength = [(*arc, s, s) for arc, s in zip(ASIA.arcs, (0.9, 0.75, 0.5), strict=False)]
    result = make_result(ASIA, evidence=EVIDENCE, strength=strength)
    assert extract_stroke_widths(result) == by_evidence[::-1]
    assert extract_rows(find_section(result, "arcs"))[0] == [
        "asia → tub",
        "undecided",
        "weak",
        "90%",
        "100%",
    ]
    assert len(set(extract_stroke_widths(make_result(ASIA)))) == 1


def test_averaged_network_is_shown_with_arc_differences():
    strength = [(*arc, 1, 1) for arc in ASIA.arcs[1:]] + [("asia", "xray", 0.6, 0.3)]
    result = make_result(ASIA, strength=strength)
    averaged = find_section(result, "averaged")
    assert get_greyscale_style(*extract_arc_styles(averaged)["asia → xray"]) == (True, None)
    assert [extract_text(dd).strip() for dd in averaged.iter("dd")] == ["asia → xray", "asia → tub"]
    assert extract_arc_styles(
        ElementTree.fromstring(render_network_files(result)["averaged.svg"])
    ) == extract_arc_styles(averaged)
    assert find_section(make_result(ASIA), "averaged") is None


@pytest.mark.parametrize("structure", ["noisy", "exact"])
def test_every_figure_states_whether_structure_is_noisy(structure):
    privacy = Privacy("noisy", 2, 1e-7) if structure == "noisy" else Privacy()
    result = make_result(
        ASIA, settings=Plan(structure=structure), privacy=privacy, evidence=EVIDENCE
    )
    for figure in (*render_network_files(result).values(), result._repr_html_()):
        assert re.search(f"network (is|and its tables are) {structure}", figure)
        assert ("relative to the noise" in figure) == (structure == "noisy")
    assert ("noisy structure" in repr(result)) == (structure == "noisy")


def test_moves_are_listed_in_order():
    assert extract_rows(find_section(make_result(ASIA), "moves"))[:2] == [
        ["1", "added", "asia → tub"],
        ["2", "added", "smoke → lung"],
    ]


def test_disclosure_table_lists_audience_of_each_disclosure():
    result = make_result(
        ASIA, disclosed=[Disclosure.COMMON_IDS, Disclosure.SELECTIONS, Disclosure.LABELS]
    )
    assert extract_rows(find_section(result, "disclosure")) == [
        [Disclosure.COMMON_IDS.description, "learned", "learned", "no"],
        [Disclosure.SELECTIONS.description, "learned", "learned", "learned"],
        [Disclosure.LABELS.description, "no", "no", "learned"],
    ]
    assert "nobody learned" in extract_text(find_section(result, "disclosure"))


@pytest.mark.parametrize("disclosed", [[Disclosure.OFFER], list(Disclosure)])
def test_disclosure_table_uses_recorded_disclosures_not_settings(disclosed):
    batches = [BatchSummary(name, 5, ["asia"], {"alice": 5, "bob": 9}, False) for name in "ab"]
    result = make_result(ASIA, settings=Plan(merge="sample"), batches=batches, disclosed=disclosed)
    assert extract_disclosures(result) == [disclosure.value for disclosure in disclosed]


def test_format_1_report_refers_to_audit_logs_for_disclosures():
    format_1_result = Result.load(ROOT / "tests/fixtures/format-1/result.json")
    for result in (format_1_result, Result.from_json(format_1_result.to_json())):
        rendered_text = extract_text(find_section(result, "disclosure"))
        assert "did not record" in rendered_text and "audit log" in rendered_text
        assert "nobody" not in rendered_text and not extract_disclosures(result)


def test_plaintext_report_lists_no_disclosures():
    assert "learned in clear" in extract_text(
        find_section(make_result(ASIA, owners={}), "disclosure")
    )


def test_control_characters_are_escaped_in_every_output():
    for page in render_network_files(make_injection_result()).values():
        assert page.replace("\n", "").isprintable()
        assert "red\nline" not in page and r"\x1b[2Jred\nline\x00" in page


def render_last_table(**overrides):
    result = make_result(
        make_random_network({"a": list("xy"), "b": list("uvw"), "c": list("pq")}), **overrides
    )
    result.counts["c"][:] = [[[10, 30], [0, 0]], [[5, 19995], [5, 0]], [[0, 20], [30, 10]]]
    tables = find_section(result, "tables")
    return extract_rows(tables)[-6:], extract_text(tables)


def test_probability_tables_have_one_row_per_parent_configuration():
    table, rendered_text = render_last_table(settings=Plan(parameters="exact", prior=0))
    assert table == [
        ["u", "x", "0.250 0.142–0.402", "0.750 0.598–0.858", "40"],
        ["u", "y", "0.500 0.000–1.000", "0.500 0.000–1.000", "0"],
        ["v", "x", "<0.001 0.000–0.001", ">0.999 0.999–1.000", "20,000"],
        ["v", "y", "1.000 0.566–1.000", "0.000 0.000–0.434", "5"],
        ["w", "x", "0.000 0.000–0.161", "1.000 0.839–1.000", "20"],
        ["w", "y", "0.750 0.598–0.858", "0.250 0.142–0.402", "40"],
    ]
    assert (
        "From exact counts" in rendered_text
        and "prior" not in rendered_text
        and "†" not in rendered_text
    )


def test_counts_suppressed_by_min_cell_are_marked():
    table, rendered_text = render_last_table(min_cell=5)
    assert table[4] == ["w", "x", "† 0.094 0.000–0.359", "0.906 0.641–1.000", "≥ 20"]
    assert (
        "Counts below 5 were released as 0" in rendered_text
        and "BDeu prior of sample size 1" in rendered_text
    )


def test_noise_dominated_rows_are_marked():
    counts = {"a": np.array([1950, 50]), "b": np.array([[950, 1000], [70, -20]])}
    result = make_result(
        make_random_network({"a": list("xy"), "b": list("uv")}),
        settings=Plan(parameters="noisy"),
        counts=counts,
        count_noise={"a": 30, "b": 40},
        row_sets=[RowSet(["a", "b"], 2000, False)],
    )
    tables = find_section(result, "tables")
    assert ["mostly noise" in row[-1] for row in extract_rows(tables)] == [False, False, True]
    assert "1 of 2 rows mostly noise" in extract_text(tables)
    assert "noisy counts (ε = 2; standard deviation 30.0 to 40.0)" in extract_text(tables)


def test_large_table_is_truncated_with_notice():
    result = make_result(make_random_network({name: list(map(str, range(50))) for name in "abc"}))
    assert "The first 28 of 2,500 rows" in extract_text(find_section(result, "tables"))
    assert len(render_report_html(result)) < 300_000


@pytest.mark.parametrize("parents", [{}, {"a": []}])
def test_report_states_that_empty_graph_has_no_arcs(parents):
    assert "added no arc" in extract_text(find_section(make_result(Network(parents)), "network"))


def test_repr_html_includes_legend():
    rendered_text = extract_text(ElementTree.fromstring(make_result(ASIA)._repr_html_())).split()
    assert rendered_text[:4] == ["Held", "by", "alice", "bob"]
