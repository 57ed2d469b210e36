"""The docs' references resolve, the user pages stay short, and the worked example is correct."""

import math
import re

import pytest

import duobayes
from support import ROOT

USER_PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
INTERNAL_PAGES = sorted(ROOT.glob("docs/internals/**/*.md"))
PAGES = [*USER_PAGES, *INTERNAL_PAGES]
MAX_USER_WORD_COUNT = 15_000


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_links(page):
    """Return the target path and the anchor of each relative link in `page`."""
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_prose(page))
    return [((page.parent / (path or page.name)).resolve(), anchor) for path, anchor in links]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_link_targets_and_anchors_exist(page):
    for target, anchor in list_links(page):
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)


@pytest.mark.parametrize(
    ("index_path", "pages"),
    [("README.md", USER_PAGES), ("docs/internals/README.md", INTERNAL_PAGES)],
)
def test_index_links_to_every_page(index_path, pages):
    index_page = ROOT / index_path
    linked_pages = {index_page.resolve(), *(target for target, _ in list_links(index_page))}
    assert [page for page in pages if page.resolve() not in linked_pages] == []


def test_user_pages_stay_within_word_limit():
    """Words are counted as by `wc -w`. Specifications and measurements go in docs/internals/."""
    word_counts = {page.name: len(page.read_text().split()) for page in USER_PAGES}
    assert sum(word_counts.values()) <= MAX_USER_WORD_COUNT, word_counts


def test_referenced_modules_exist():
    directories = ("api", "benchmarks", "cli", "coordinator", "core", "party", "proto", "tests")
    files = [
        path.as_posix() for directory in directories for path in (ROOT / directory).rglob("*.py")
    ]
    referenced_modules = {
        name for page in PAGES for name in re.findall(r"`([\w/]+\.py)\b", read_prose(page))
    }
    assert [
        name for name in referenced_modules if not any(f.endswith("/" + name) for f in files)
    ] == []


def test_architecture_example_matches_computed_counts_and_scores():
    def compute_k2_terms(counts):
        cell_term = sum(math.lgamma(count + 1) for count in counts.flat)
        return cell_term, sum(math.lgamma(total + 2) for total in counts.reshape(-1, 2).sum(axis=1))

    alice, bob = (ROOT / "deploy" / "example" / f"{name}.csv" for name in ("alice", "bob"))
    result = duobayes.simulate(
        alice, bob, id="id", order=["asia", "smoke", "lung"], parameters="exact"
    )
    assert result.parents["lung"] == ["smoke"]
    table = result.counts["lung"]
    (cell_term, total_term), (marginal_cell_term, marginal_total_term) = (
        compute_k2_terms(table),
        compute_k2_terms(table.sum(axis=0)),
    )
    expected_values = (
        cell_term,
        total_term,
        total_term - cell_term,
        marginal_total_term - marginal_cell_term,
        cell_term - total_term - marginal_cell_term + marginal_total_term,
    )
    page = (ROOT / "docs" / "internals" / "architecture.md").read_text()
    assert all(f"| {count:,} |" in page for count in table.flat)
    assert all(f"{value:,.2f}" in page for value in expected_values)
