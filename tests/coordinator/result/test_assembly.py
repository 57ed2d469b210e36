import numpy as np
import pytest

from duobayes.coordinator.result.assembly import RunMetadata, assemble_result
from duobayes.core.learn.catalog import BatchMetadata, Catalog
from duobayes.core.learn.learner import LearningResult
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.privacy.budget import PrivacyParameters
from duobayes.core.learn.search.queries import Structure

NAMES = list("abcdefgh")


def assemble_noisy_result(row_count, noisy):
    """Assemble eight tables of 1,500 rows, 1% in the rare state, for a batch of `row_count`."""
    plan = Plan(columns=NAMES, structure="noisy", parameters="noisy")
    batch = BatchMetadata("initial", row_count, dict.fromkeys(NAMES, 2), {"x": 1800}, noisy=noisy)
    structure = Structure(dict.fromkeys(NAMES, ()), [])
    counts = dict.fromkeys(NAMES, np.array([1485, 15]))
    learned = LearningResult(
        Catalog([batch]), structure, [], [], counts, PrivacyParameters.from_plan(plan, 1)
    )
    states = dict.fromkeys(NAMES, ("no", "yes"))
    return assemble_result(None, plan, [batch], learned, states, 1, RunMetadata())


def test_noisy_intersection_size_does_not_inflate_rare_states():
    result = assemble_noisy_result(1550, noisy=True)
    assert result.runs[-1].rows == 1550
    assert 1500 < result.row_sets[0].rows < 1515
    assert result.network.tables["a"][1] == pytest.approx(0.01, abs=0.005)


def test_exact_row_count_is_preserved():
    assert assemble_noisy_result(1550, noisy=False).row_sets[0].rows == 1550
