"""Evidence for each arc: a Bayes factor grade of the score that is lost by deleting the arc."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, get_args

from duobayes.core.batch import Variables
from duobayes.core.errors import ProtocolError
from duobayes.core.learn.scores.score import Score
from duobayes.core.learn.search.queries import CandidateGroup

Grade = Literal["weak", "positive", "strong", "very strong"]
GRADES: Sequence[Grade] = get_args(Grade)

Evidence = list[tuple[str, str, Grade]]
"""Each arc's parent, child and grade."""

# The natural logarithms of the Bayes factors at which Kass and Raftery (1995) begin each grade.
_LOG_BAYES_FACTORS = (1, 3, 5)


def list_arc_additions(graph: Mapping[str, Variables]) -> list[CandidateGroup]:
    """Return, for each arc of `graph`, the operator that adds it to the graph without that arc."""
    return [
        CandidateGroup(child, tuple(other for other in parents if other != parent), (parent,))
        for child, parents in graph.items()
        for parent in parents
    ]


def compute_grade_thresholds(score: Score, sigma: float) -> list[float]:
    """Return the minimum score delta of each grade above the first, given noise of scale `sigma`.

    Gaussian noise of √(2t) · `sigma` is e^t times less likely than noise of 0. Brier's penalty is
    half of BIC's, and so are its thresholds.
    """
    unit = (0.5 if score.name == "brier" else 1) / score.row_weight
    return [t * unit + math.sqrt(2 * t) * sigma for t in _LOG_BAYES_FACTORS]


def build_evidence(graph: Mapping[str, Variables], grade_indices: Sequence[int]) -> Evidence:
    """Pair each arc of `graph` with the grade that its entry in `grade_indices` denotes."""
    arcs = [(parent, child) for child in graph for parent in graph[child]]
    if len(grade_indices) != len(arcs) or max(grade_indices, default=0) >= len(GRADES):
        raise ProtocolError("the holders released grades that do not fit the network")
    return [
        (*arc, GRADES[grade_index]) for arc, grade_index in zip(arcs, grade_indices, strict=True)
    ]
