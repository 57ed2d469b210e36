"""The guard against differencing two exact releases, at daemons that require no approval."""

import pytest

from duobayes import RefusedError
from duobayes.party.commands.add_batch import add_batch
from duobayes.party.commands.erase import drop_batch, erase_people, forget_batch
from duobayes.party.config.policy import Policy
from support.marks import mark_slow_except
from support.operations import ROW_COUNT, generate_chain_columns, learn_chain, make_chain_sites
from support.sites import HOLDERS, write_table

INITIAL_IDS, LATER_IDS, EXTENDED_IDS = (
    range(ROW_COUNT),
    range(ROW_COUNT, ROW_COUNT + 50),
    range(ROW_COUNT + 50),
)
DISJOINT_IDS = range(ROW_COUNT, 2 * ROW_COUNT)
HOLDER_COLUMNS = {"alice": "ac", "bob": "bd"}


@pytest.fixture(scope="module")
def released_sites(tmp_path_factory):
    policy = Policy(exact="always", parameters=["exact"])
    with make_chain_sites(tmp_path_factory.mktemp("sites"), policy=policy) as sites:
        release_counts(sites)
    return sites


@pytest.fixture
def sites(released_sites, tmp_path):
    with released_sites.copy_to(tmp_path) as running_sites:
        yield running_sites


def release_counts(sites, **settings):
    return learn_chain(sites, parameters="exact", **settings).counts


def make_add_step(batch_name, ids, *, holders=HOLDERS, omitted_columns="", changed=None, **options):
    """Return a step that adds `ids` at `holders`. `changed` overrides Alice's first rows."""

    def run_step(sites):
        for holder in holders:
            columns = {
                c: generate_chain_columns()[c][list(ids)].tolist()
                for c in HOLDER_COLUMNS[holder]
                if c not in omitted_columns
            }
            for column, values in (changed or {}).items() if holder == "alice" else ():
                columns.setdefault(column, ["x"] * len(ids))[: len(values)] = values
            file = write_table(sites.root / "new.csv", columns, ids)
            add_batch(sites.root / holder, file, batch_name, accept=True, **options)

    return run_step


def make_replace_step(ids, **options):
    return make_add_step("initial", ids, replace=True, **options)


def make_correction_step(ids=INITIAL_IDS, **changed):
    flipped_label = "label-no" if generate_chain_columns()["a"][0] == "label-yes" else "label-yes"
    return make_replace_step(ids, holders=["alice"], changed={"a": [flipped_label], **changed})


def make_erase_step(person_id=0):
    def run_step(sites):
        for holder in HOLDERS:
            file = write_table(sites.root / "ids.csv", {}, [person_id])
            erase_people(sites.root / holder, file, confirmed=True)

    return run_step


def drop_initial_batch(sites):
    for holder in HOLDERS:
        drop_batch(sites.root / holder, "initial", confirmed=True)


def forget_initial_batch(sites):
    for holder in HOLDERS:
        forget_batch(sites.root / holder, "initial", confirmed=True)


REFUSED_SCENARIOS = {
    "one fewer": [make_replace_step(INITIAL_IDS[1:])],
    "one fewer at the peer": [make_replace_step(INITIAL_IDS[1:], holders=["bob"])],
    "49 more": [make_replace_step(EXTENDED_IDS[:-1])],
    "one more under another name": [
        drop_initial_batch,
        make_add_step("again", range(ROW_COUNT + 1)),
    ],
    "one more beside the forgotten": [
        forget_initial_batch,
        make_add_step("again", range(ROW_COUNT + 1)),
    ],
    "away and nearly back": [
        make_replace_step(DISJOINT_IDS),
        make_replace_step(range(1, ROW_COUNT + 1)),
    ],
    "corrected": [make_correction_step()],
    "corrected, with people whom the peer lacks": [make_correction_step(EXTENDED_IDS)],
    "corrected, with changes outside the plan": [
        make_replace_step(INITIAL_IDS, holders=["alice"], changed={"ward": ["y"]}),
        make_correction_step(ward=["y"] * 60),
    ],
    "corrected while the column was away": [
        make_replace_step(INITIAL_IDS, holders=["alice"], omitted_columns="a"),
        make_correction_step(),
    ],
    "erased, with a batch that lacks a column": [
        make_erase_step(),
        make_add_step("later", LATER_IDS, omitted_columns="a"),
    ],
    "erased, with a batch whose column is empty": [
        make_erase_step(),
        make_add_step("later", LATER_IDS, changed={"a": [""] * len(LATER_IDS)}),
    ],
    "erased from other people": [
        make_replace_step(DISJOINT_IDS, other_people=True),
        release_counts,
        make_erase_step(ROW_COUNT),
    ],
}

ALLOWED_SCENARIOS = {
    "a repeat": [],
    "forgotten": [forget_initial_batch],
    "a further batch": [make_add_step("later", LATER_IDS)],
    "a further batch as large": [make_add_step("later", DISJOINT_IDS), forget_initial_batch],
    "a further batch that lacks a column": [make_add_step("later", LATER_IDS, omitted_columns="a")],
    "a larger extract": [make_replace_step(EXTENDED_IDS)],
    "a larger extract, corrected": [
        make_replace_step(EXTENDED_IDS),
        make_correction_step(EXTENDED_IDS),
    ],
    "erased, with a further batch": [
        make_erase_step(),
        make_add_step("later", range(ROW_COUNT, ROW_COUNT + 51)),
    ],
    "other people instead": [
        drop_initial_batch,
        make_add_step("again", DISJOINT_IDS, other_people=True),
    ],
    "other people beside the forgotten": [
        forget_initial_batch,
        make_add_step("again", DISJOINT_IDS, other_people=True),
    ],
}


@pytest.mark.parametrize(
    "scenario",
    mark_slow_except(
        REFUSED_SCENARIOS,
        [
            "one fewer",
            "one fewer at the peer",
            "49 more",
            "one more beside the forgotten",
            "corrected",
            "erased, with a batch that lacks a column",
        ],
    ),
)
def test_release_that_may_differ_in_few_records_is_refused(sites, scenario):
    for step in REFUSED_SCENARIOS[scenario]:
        step(sites)
    with pytest.raises(RefusedError, match=r"subtracting.*rule: min_rows"):
        release_counts(sites)


@pytest.mark.parametrize(
    "scenario",
    mark_slow_except(ALLOWED_SCENARIOS, ["a repeat", "a further batch", "a larger extract"]),
)
def test_release_with_identical_or_sufficiently_different_rows_is_allowed(sites, scenario):
    for step in ALLOWED_SCENARIOS[scenario]:
        step(sites)
    assert release_counts(sites, max_parents=1)


def test_each_holder_applies_own_min_rows_to_change_at_peer(sites):
    make_correction_step()(sites)
    sites.set_policy("alice", min_rows=1)
    with pytest.raises(RefusedError, match=r"^bob refused.*subtracting"):
        release_counts(sites)
    sites.set_policy("bob", min_rows=1)
    assert release_counts(sites)
