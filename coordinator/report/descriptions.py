"""Text for the terminal summary and the report."""

from duobayes.coordinator.arc_support import ArcSupport
from duobayes.coordinator.result_data import ResultData
from duobayes.core.learn.plan import Plan
from duobayes.core.network.averaging import AveragedNetwork
from duobayes.core.network.model import Arc
from duobayes.core.text import format_arc, format_count

_SCORE_LABELS = {"k2": "K2", "stirling": "Stirling", "bdeu": "BDeu", "bic": "BIC", "brier": "Brier"}

EXACT_STRUCTURE_HINT = (
    "For the exact network, add --structure exact; between real holders, each must then approve "
    "the study with `duobayes approve`."
)
AVERAGED_NETWORK_CAPTION = (
    "The averaged network: the links that more than half of the bootstrap replicates have."
)


def list_holders(result: ResultData) -> list[str]:
    """Return both holders' names, even if one owns no variable; none for a plaintext result."""
    if not result.owners:
        return []
    return sorted({*result.owners.values(), *(name for b in result.batches for name in b.held)})


def describe_provenance(result: ResultData) -> str:
    mode_text = (
        f"privately by {' and '.join(list_holders(result))}" if result.owners else "in clear"
    )
    rows_text = (
        f" from {get_row_count_prefix(result)}{format_count(result.runs[-1].rows, 'row')}"
        if result.runs
        else ""
    )
    batches_text = f" in {len(result.batches)} batches" if len(result.batches) > 1 else ""
    return f"Learned {mode_text}{rows_text}{batches_text}"


def get_row_count_prefix(result: ResultData) -> str:
    """Return "about " if the row counts of `result` are noisy, and otherwise ""."""
    return "about " if result.owners and result.privacy.structure == "noisy" else ""


def describe_privacy(result: ResultData) -> str:
    """State whether the network is noisy, what the noise hides, and how to get the exact one."""
    privacy = result.privacy
    if privacy.structure == "noisy":
        subject = "This network and its tables are" if result.counts else "This network is"
        return (
            f"{subject} noisy ({format_epsilon(result.settings)}, δ = {privacy.delta:g}). "
            "The noise hides what any one person's record did to it. Weak arcs are lost, a few can "
            f"be false, and another run gives another network. {EXACT_STRUCTURE_HINT}"
        )
    tables_text = (
        f" Only its tables have noise (ε = {privacy.epsilon:g})." if privacy.epsilon else ""
    )
    return (
        f"This network is exact: no noise hides any person in it.{tables_text}"
        f"{_describe_suppression(result)}"
    )


def build_caption(result: ResultData) -> list[str]:
    """Return the caption sentences of a standalone figure."""
    privacy, summary = (
        result.privacy,
        f"{describe_provenance(result)}. {describe_method(result.settings)}.",
    )
    if privacy.structure == "exact":
        return [summary, "The network is exact: no noise was added to it."]
    return [
        summary,
        f"The network is noisy (differential privacy, {format_epsilon(result.settings)}, "
        f"δ = {privacy.delta:g}): weak arcs are lost, and a few can be false.",
    ]


def build_noise_note(result: ResultData, with_tables: bool) -> str:
    """Return an export's note on noise, or "". ASCII without keywords: pgmpy parses comments."""
    privacy = result.privacy
    parts = ["arcs"] if privacy.structure == "noisy" else []
    if with_tables and result.settings.parameters == "noisy":
        parts.append("probabilities")
    if not (parts and privacy.epsilon):
        return ""
    return (
        f"The {' and '.join(parts)} are noisy: differential privacy with "
        f"epsilon {privacy.epsilon:g} and delta {privacy.delta:g}."
    )


def build_arc_columns(result: ResultData) -> dict[str, list[str]]:
    """Return the arc table's columns by heading, with rows in the order of `result.arc_support`."""
    arcs = result.arc_support
    columns = {"direction": list(map(_describe_direction, arcs))}
    if result.evidence:
        columns["evidence"] = [arc.evidence or "-" for arc in arcs]
    if result.strength:
        columns["strength"] = [format_percentage(arc.strength) for arc in arcs]
        columns["same direction"] = [format_percentage(arc.same_direction) for arc in arcs]
    return columns


def describe_arc(arc: ArcSupport) -> str:
    details = [f"direction: {_describe_direction(arc)}"]
    if arc.evidence:
        details.append(f"evidence: {arc.evidence}")
    if arc.strength is not None:
        details.append(f"strength: {format_percentage(arc.strength)}")
    return f"{format_arc(arc.arc)} ({', '.join(details)})"


def _describe_direction(arc: ArcSupport) -> str:
    return "from the data" if arc.direction == "data" else arc.direction


def describe_grades(result: ResultData) -> str:
    sentences = []
    if result.evidence:
        sentences.append("Evidence grades what the score would lose without the arc.")
    if result.evidence and result.privacy.structure == "noisy":
        sentences.append(
            "Here the grades are relative to the noise: they say how clearly an arc stands out "
            "from it, so a weak one may be real."
        )
    if result.strength:
        sentences.append(
            "Strength is the share of bootstrap replicates that link the two variables, and "
            "same direction is the share of those that point this way."
        )
    return " ".join(sentences)


def compare_with_averaged(result: ResultData, averaged: AveragedNetwork) -> dict[str, list[Arc]]:
    averaged_arcs, learned_arcs = [*averaged.arcs, *averaged.edges], result.arcs
    averaged_skeleton, learned_skeleton = (
        set(map(frozenset, arcs)) for arcs in (averaged_arcs, learned_arcs)
    )
    return {
        "Only here": [arc for arc in averaged_arcs if frozenset(arc) not in learned_skeleton],
        "Only in the learned network": [
            arc for arc in learned_arcs if frozenset(arc) not in averaged_skeleton
        ],
        "Left out, to avoid a cycle": averaged.left_out,
    }


def format_percentage(fraction: float | None) -> str:
    """Round `fraction` down, so that 100% means every replicate."""
    return "-" if fraction is None else f"{int(fraction * 100 + 1e-6)}%"


def describe_tables(result: ResultData) -> str:
    plan, sigmas = result.settings, result.count_noise.values()
    if sigmas:
        sigma_range = " to ".join(
            dict.fromkeys(f"{extremum(sigmas):,.1f}" for extremum in (min, max))
        )
        text = (
            f"Estimated from noisy counts ({format_epsilon(plan)}; standard deviation "
            f"{sigma_range}). Tables of the same rows were made to agree, and small rows were "
            "drawn towards their margins, so a row that is mostly noise shows little of its own."
        )
    elif plan.parameters == "noisy":
        text = f"From noisy counts ({format_epsilon(plan)}), with negative ones taken as 0."
    else:
        text = f"From exact counts.{_describe_suppression(result)}"
    if result.min_cell > 1:
        substitute_text = "a typical count of that size" if plan.prior else "0"
        text += f" † marks such a count, which is taken as {substitute_text}."
    if plan.prior:
        text += f" Smoothed with a BDeu prior of sample size {plan.prior:g}."
    if result.intervals:
        text += (
            " Under each probability is its 95% interval, for "
            f"sampling{' and noise' if sigmas else ''}, given this network."
        )
    return f"{text} n is the number of records behind a row."


def _describe_suppression(result: ResultData) -> str:
    return f" Counts below {result.min_cell} were released as 0." if result.min_cell > 1 else ""


def describe_prior(plan: Plan) -> str:
    return f"BDeu, sample size {plan.prior:g}" if plan.prior else "none"


def describe_method(plan: Plan) -> str:
    search = "K2 search" if plan.order else "Equivalence search"
    ess = f" (ess {plan.ess:g})" if plan.score == "bdeu" else ""
    return (
        f"{search}, {_SCORE_LABELS[plan.score]} score{ess}, at most "
        f"{format_count(plan.max_parents, 'parent')}"
    )


def format_epsilon(plan: Plan) -> str:
    return f"ε = {plan.epsilon:g}"


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds:.2f} s" if seconds >= 0.01 else "under 0.01 s"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.1f} min"


def format_bytes(byte_count: int) -> str:
    for unit_bytes, unit_name in ((10**9, "GB"), (10**6, "MB"), (10**3, "kB")):
        if byte_count >= unit_bytes:
            return f"{byte_count / unit_bytes:,.1f} {unit_name}"
    return format_count(byte_count, "byte")
