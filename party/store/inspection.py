"""Read-only consistency checks of a holder's configuration and store."""

import math
from collections.abc import Iterator
from pathlib import Path

from duobayes.core.data.columns.id_parts import are_id_parts_compatible, parse_id_parts
from duobayes.core.learn.plan import DEFAULT_EPSILON
from duobayes.core.learn.privacy.budget import convert_epsilon_to_rho, convert_rho_to_epsilon
from duobayes.core.site.problems import Problem, find_site_problems
from duobayes.core.text import format_names
from duobayes.party.config.holder_config import CONFIG_FILE, Config, load_config
from duobayes.party.config.policy import Policy
from duobayes.party.store.atomic_change import recover_pending_change
from duobayes.party.store.holder_store import Store
from duobayes.party.store.ledger import BudgetUsage


def find_stale_columns(config: Config, store: Store) -> list[str]:
    """Return the offered columns whose settings were edited after they were encoded."""
    encodings = store.read_private_encodings()
    offered = config.select_offered_columns(encodings).items()
    return [c for c, settings in offered if not settings.is_equivalent_to(encodings[c].settings)]


def find_stale_batches(config: Config, store: Store) -> list[str]:
    """Return the batches whose IDs were parsed differently from `config.id_column`."""
    configured_parts = parse_id_parts(config.id_column)
    return [
        batch.name
        for batch in store.list_batches()
        if not batch.forgotten
        and not are_id_parts_compatible(parse_id_parts(batch.id_column), configured_parts)
    ]


def find_holder_problems(holder_directory: Path) -> list[Problem]:
    return find_site_problems(
        holder_directory, _check_store, _check_policy, _check_columns, _check_batches
    )


def _check_store(holder_directory: Path) -> Iterator[Problem]:
    recover_pending_change(holder_directory)
    with Store(holder_directory) as store:
        store.verify_integrity()
    yield from ()


def find_rule_problems(holder_directory: Path) -> list[Problem]:
    """Return the problems that name a policy rule. They follow from public facts and the policy."""
    return [
        p
        for check in (_check_policy, _check_columns, _check_batches)
        for p in check(holder_directory)
        if p.rule
    ]


def check_min_rows(
    policy: Policy, batch_name: str, row_count: int, holder: str, total_row_count: int
) -> Iterator[Problem]:
    """Yield a problem if `row_count` is below `policy.min_rows` or `policy.min_overlap`.

    `row_count` is the batch's size at `holder`, an upper bound on the rows of any run. A
    noisy run tests only the `total_row_count` of all batches.
    """
    for rule, minimum in (("min_rows", policy.min_rows), ("min_overlap", policy.min_overlap)):
        if row_count < minimum:
            # An exact run on equal IDs has no overlap to test.
            yield Problem(
                f"the batch {batch_name!r} has {row_count} rows at {holder} and {rule} is "
                f"{minimum}; have it replaced with a larger one or dropped, or lower {rule}",
                warning=rule == "min_overlap" or total_row_count >= minimum,
                rule=rule,
            )
            return


def _check_policy(holder_directory: Path) -> Iterator[Problem]:
    rules = load_config(holder_directory).policy.to_dict()
    for rule in ("scores", "merges", "scalar_products", "runs_per_batch"):
        if not rules[rule]:
            yield Problem(
                f"the rule {rule} allows no run at all; set it in {CONFIG_FILE}", rule=rule
            )
    if not rules["epsilon_budget"]:
        yield Problem(
            f"noisy runs, the default, have no budget; set epsilon_budget = 6 in {CONFIG_FILE}",
            warning=rules["exact"] != "never",
            rule="epsilon_budget",
        )


def _check_columns(holder_directory: Path) -> Iterator[Problem]:
    config = load_config(holder_directory)
    with Store(holder_directory) as store:
        stale_batches = find_stale_batches(config, store)
        private_views = store.list_batches("private")
        stale_columns, stored = (
            find_stale_columns(config, store),
            config.resolve_column_names(store.read_private_encodings()).values(),
        )
    remedy = "read the file again with duobayes add --replace"
    if stale_batches:
        yield Problem(
            f"id_column was edited after the IDs of the batch {format_names(stale_batches)} were "
            f"read; {remedy}, or restore it"
        )
    if stale_columns:
        yield Problem(
            f"the settings of {format_names(stale_columns)} were edited after the data was read, "
            f"so runs over those columns are refused; {remedy}, or restore them",
            rule="offer",
        )
    for batch in private_views:
        unread_columns = config.select_offered_columns(batch.unread_columns)
        if unread_columns and not batch.forgotten and config.policy.epsilon_budget:
            yield Problem(
                f"the batch {batch.name!r} has no private codes for "
                f"{format_names(unread_columns)}, so noisy runs over those columns are refused; "
                f"{remedy}",
                warning=True,
                rule="offer",
            )
    if not config.offer:
        yield Problem(f"no column is offered; list some in offer, in {CONFIG_FILE}", warning=True)
    if absent := [name for name in config.offer if name not in stored]:
        yield Problem(
            f"no batch has the offered {format_names(absent)}; correct the name, or {remedy}",
            warning=True,
        )


def _check_batches(holder_directory: Path) -> Iterator[Problem]:
    config = load_config(holder_directory)
    policy = config.policy
    with Store(holder_directory) as store:
        batches = [(b, store.accounts.get_usage(b.uid)) for b in store.list_batches("private")]
        lost_spending = store.receipts.get_lost_spending()
    if lost_spending.event_count:
        yield Problem(
            f"the directory was restored from a backup that lacks {lost_spending.event_count} runs "
            "or codebooks, so runs are refused; charge them with duobayes recover",
            rule="epsilon_budget",
        )
    total_row_count = sum(batch.row_count for batch, _ in batches)
    if not batches:
        yield Problem("there is no batch; add one with duobayes add", rule="offer")
    for batch, usage in batches:
        yield from check_min_rows(policy, batch.name, batch.row_count, config.name, total_row_count)
        if policy.runs_per_batch and not usage.has_remaining_runs(policy):
            yield Problem(
                f"the batch {batch.name!r} has had all its distinct runs, so only an earlier exact "
                "plan can be repeated; raise runs_per_batch to allow more",
                rule="runs_per_batch",
            )
        if policy.epsilon_budget and not usage.has_budget_for(
            convert_epsilon_to_rho(DEFAULT_EPSILON), policy
        ):
            yield _build_budget_problem(batch.name, usage, policy)


def _build_budget_problem(batch_name: str, usage: BudgetUsage, policy: Policy) -> Problem:
    remaining_rho = max(0.0, convert_epsilon_to_rho(policy.epsilon_budget) - float(usage.rho))
    remaining_epsilon = math.floor(100 * convert_rho_to_epsilon(remaining_rho)) / 100
    return Problem(
        f"the batch {batch_name!r} has epsilon {remaining_epsilon:g} left of its privacy budget, "
        f"and a noisy run takes {DEFAULT_EPSILON:g} unless it asks for less; raise epsilon_budget "
        "to allow more",
        warning=remaining_epsilon > 0 or policy.exact != "never",
        rule="epsilon_budget",
    )
