"""Evidence grades against score losses computed in floating point."""

import numpy as np
import pytest

import duobayes
from duobayes.core.learn.choices import SCORES
from support.marks import mark_slow, mark_slow_except
from support.reference_learner import ReferenceLearner
from support.sites import write_table

ROW_COUNT = 600


@pytest.mark.parametrize("score", mark_slow_except(SCORES, ["bic", "brier"]))
@pytest.mark.parametrize("ordered", [True, mark_slow(False)])
def test_grade_matches_the_score_loss_from_removing_the_arc(tmp_path, score, ordered):
    rng = np.random.default_rng(1)
    table = {name: rng.integers(0, 2, ROW_COUNT) for name in "ab"}
    for index, effect_size in enumerate([0, *np.linspace(0.1, 0.2, 50)]):
        probability = 0.2 + effect_size * table["a"] + 0.3 * table["b"]
        table[f"v{index}"] = (rng.random(ROW_COUNT) < probability).astype(int)
    settings = {"order": list(table) * ordered, "require": [("a", "v0")]}
    result = duobayes.local(write_table(tmp_path / "x.csv", table), score=score, **settings)

    reference, expected = ReferenceLearner([table], score), []
    for parent, child in result.arcs:
        loss = ROW_COUNT * reference.compute_score_delta(
            child, {*result.parents[child]} - {parent}, parent
        )
        level = sum(loss >= t / (2 if score == "brier" else 1) for t in (1, 3, 5))
        expected.append((parent, child, ["weak", "positive", "strong", "very strong"][level]))
    assert result.evidence == expected
    assert len({grade for _, _, grade in expected}) == 4 and ("a", "v0", "weak") in expected


def test_strong_noise_downgrades_a_deterministic_arc_to_weak(tmp_path):
    column = np.arange(ROW_COUNT) % 2
    data = write_table(tmp_path / "x.csv", {"a": column, "b": column})
    settings = {"require": [("a", "b")], "score": "brier"}
    assert duobayes.local(data, **settings).evidence == [("a", "b", "very strong")]
    runs = [duobayes.local(data, structure="noisy", epsilon=0.01, **settings) for _ in range(40)]
    assert sum(run.evidence == [("a", "b", "weak")] for run in runs) > 20
