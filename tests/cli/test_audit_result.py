"""`audit --result` accepts a true result, and rejects one whose privacy claims were edited."""

import json

import pytest

from duobayes.party.config.policy import Policy
from support.commands import run_in_process
from support.sites import HOLDERS, Sites, write_table

SITE_NAMES = (*HOLDERS, "driver")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The directories after two exact runs, with and without tables. Column a has empty cells."""
    root = tmp_path_factory.mktemp("sites")
    files = (
        write_table(root / "a.csv", {"a": ["no", "yes", "no", "yes", ""] * 20}, range(100)),
        write_table(root / "b.csv", {"b": ["no", "yes", "no", "yes", "no"] * 20}, range(100)),
    )
    with Sites(root, *files, policy=Policy.create_permissive()) as sites:
        for parameters in ("exact", "none"):
            sites.driver.learn(parameters, score="brier", parameters=parameters).save(
                root / parameters
            )
    return root


@pytest.mark.parametrize("site", SITE_NAMES)
def test_true_result_with_empty_cells_is_accepted(root, site):
    process = run_in_process("audit", root / site, "--result", root / "exact" / "result.json")
    assert "is what the run" in process.stdout


@pytest.mark.parametrize("edited_sections", [["privacy"], ["privacy", "settings"]], ids="+".join)
@pytest.mark.parametrize("site", SITE_NAMES)
def test_exact_result_edited_to_claim_noise_is_rejected(tmp_path, root, site, edited_sections):
    original_path, path = root / "none" / "result.json", tmp_path / "result.json"
    run_in_process("audit", root / site, "--result", original_path)
    content = json.loads(original_path.read_text())
    for section in edited_sections:
        content[section] |= {"structure": "noisy", "epsilon": 2.0}
    content["privacy"]["delta"] = 1e-7
    path.write_text(json.dumps(content))
    process = run_in_process("audit", root / site, "--result", path, check=False)
    assert process.returncode == 2 and "is not what the run" in process.stderr
