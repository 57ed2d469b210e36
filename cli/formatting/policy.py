"""The disclosures that a holder's policy allows, as text for `check`."""

from duobayes.core.learn.disclosure import Disclosure, get_allowed_disclosures
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.privacy.budget import DELTA
from duobayes.party.config.policy import Policy


def describe_disclosures(policy: Policy) -> list[str]:
    """Describe the disclosures of the most permissive noisy and exact plans within `policy`."""
    allows_noisy = policy.epsilon_budget > 0
    parameter_modes = [kind for kind in policy.parameters if kind == "exact" or allows_noisy]
    default_disclosures = [Disclosure.OFFER]
    if allows_noisy:
        default_disclosures = get_allowed_disclosures(
            Plan(structure="noisy", parameters="noisy" if "noisy" in parameter_modes else "none")
        )
    maximal_plans = [Plan(parameters=kind) for kind in parameter_modes] + [Plan(bootstrap=1)]
    if policy.intersection:
        maximal_plans.append(Plan(matching="open"))
    if "sample" in policy.merges:
        maximal_plans.append(Plan(merge="sample"))
    exact_disclosures = {
        disclosure for plan in maximal_plans for disclosure in get_allowed_disclosures(plan)
    } - {*default_disclosures}
    if not policy.intersection:
        exact_disclosures.discard(Disclosure.COMMON_IDS)

    lines = [
        "To any trusted driver's request:",
        *(f"  {disclosure.sentence}" for disclosure in default_disclosures),
    ]
    if allows_noisy:
        lines.append(
            f"The noise keeps all runs on a batch together within ε = {policy.epsilon_budget:g}, "
            f"δ = {DELTA:g} for each person, whatever columns the peer offers."
        )
    if policy.exact != "never":
        suppresses_small_counts = "exact" in parameter_modes and policy.min_cell > 1
        requires_approval = policy.exact == "approved"
        lines.append(
            "Only in a study that you approve:" if requires_approval else "Also, with no approval:"
        )
        lines += [
            f"  {disclosure.sentence}"
            for disclosure in Disclosure
            if disclosure in exact_disclosures
        ]
        lines.append(
            "A peer that makes up columns for the purpose can read single people's values from "
            "exact arcs, so agree beforehand on the columns that it offers."
            + (
                f" Exact counts below {policy.min_cell} leave as 0."
                if suppresses_small_counts
                else ""
            )
            + (" With any ess, a driver can narrow down a score." if policy.ess == "any" else "")
        )
    return [
        *lines,
        f"A batch takes up to {policy.runs_per_batch} distinct runs, with at least "
        f"{policy.min_rows} rows in use and up to {policy.max_parents} parents a variable. "
        "No other ID, label, bin edge, count or score leaves this holder.",
    ]
