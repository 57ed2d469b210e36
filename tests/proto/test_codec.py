"""Decoding arbitrary input from another site raises only `DuobayesError`."""

import contextlib
import dataclasses
import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from duobayes import DuobayesError, Plan
from duobayes.core.learn.batch_descriptor import BatchDescriptor, get_column_owners
from duobayes.core.learn.choices import MERGES, PARAMETERS, SCORES
from duobayes.core.learn.search.constraints import Constraints
from duobayes.core.learn.search.structure_search import StructureSearch
from duobayes.core.site import messages
from duobayes.core.site.messages import Failure
from duobayes.core.text import escape_control_characters
from duobayes.party.config.policy import Policy
from duobayes.party.run.batch_pair import compute_inputs_digest, pair_batches, resolve_plan
from duobayes.proto import codec
from duobayes.proto import holder_pb2 as pb
from support.marks import scale_examples

LOCAL_BATCHES = [BatchDescriptor("initial", 9, {"a": 2}, uid="u")]


def make_biased_strategy(common_strategy, rare_strategy):
    return st.integers(0, 7).flatmap(
        lambda selector: rare_strategy if selector == 7 else common_strategy
    )


names = make_biased_strategy(st.sampled_from("abcdB"), st.text(max_size=3))
sizes = make_biased_strategy(
    st.integers(1, 64), st.sampled_from([0, 65, 2**24, 2**24 + 1, 2**32 - 1])
)
columns = st.lists(st.builds(pb.Column, name=names, states=sizes), max_size=5)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | names | st.just("\ud800"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=2),
    max_leaves=6,
)
arcs = st.lists(st.lists(names, min_size=2, max_size=2), max_size=2)
plan_field_strategies = {
    "order": st.lists(names, max_size=3, unique=True),
    "require": arcs,
    "forbid": arcs,
    "tiers": arcs,
    "score": st.sampled_from(SCORES),
    "merge": st.sampled_from(MERGES),
    "parameters": st.sampled_from(PARAMETERS),
}
plans = make_biased_strategy(
    st.fixed_dictionaries(
        {},
        optional={
            k: make_biased_strategy(v, json_values) for k, v in plan_field_strategies.items()
        },
    ),
    json_values,
) | st.dictionaries(
    st.sampled_from([f.name for f in dataclasses.fields(Plan)]), json_values, max_size=2
)
batch_descriptors = st.builds(
    pb.BatchDescriptor,
    name=make_biased_strategy(st.just("initial"), names),
    row_count=sizes,
    cardinalities=columns,
    forgotten=st.booleans(),
    uid=names,
    tags=st.lists(st.builds(pb.StatisticsTag, tag=names, peer_uid=st.just("u")), max_size=2),
)
manifests = st.builds(
    pb.Manifest,
    batches=make_biased_strategy(
        st.lists(batch_descriptors, min_size=1, max_size=1), st.lists(batch_descriptors)
    ),
)
batch_metadata = st.builds(
    pb.BatchMetadata,
    row_count=sizes,
    cardinalities=columns,
    forgotten=make_biased_strategy(st.just(False), st.just(True)),
    stored_variable_sets=st.lists(
        st.builds(pb.Names, names=st.lists(names, max_size=2)), max_size=3
    ),
)


@st.composite
def draw_corrupted_bytes(draw, bytes_strategy):
    data = draw(bytes_strategy)
    offset = draw(st.integers(0, len(data)))
    return data[:offset] + draw(st.binary(max_size=3)) + data[offset + draw(st.integers(0, 3)) :]


encoded_manifests = manifests.map(lambda manifest: manifest.SerializeToString())


@pytest.mark.parametrize("kind", ["Instruction", "Report", "Frame", "Description"])
@given(st.binary() | draw_corrupted_bytes(encoded_manifests))
def test_arbitrary_bytes_decode_or_raise_duobayes_error(kind, data):
    with contextlib.suppress(DuobayesError):
        assert isinstance(codec.decode_message(kind, data, "bob"), getattr(messages, kind))


@scale_examples(300)
@given(plans.map(json.dumps) | st.text())
@example('{"ess": ' + "9" * 5000 + "}")
@example('{"order": ' + '{"a":' * 900 + "1" + "}" * 901)
def test_arbitrary_plan_round_trips_or_raises_a_printable_error(text):
    try:
        plan = Plan.from_json(text)
        assert Plan.from_json(plan.to_json()).compute_digest() == plan.compute_digest()
        Policy.create_permissive().check_plan(plan)
        for skip_absent in (True, False):
            Constraints(resolve_plan(plan, dict.fromkeys("abcd", "bob"), skip_absent))
    except DuobayesError as error:
        assert str(Failure.from_error(error, "bob").to_error()).isprintable()


@scale_examples(200)
@given(encoded_manifests | draw_corrupted_bytes(encoded_manifests))
def test_arbitrary_manifest_is_paired_or_raises_duobayes_error(data):
    with contextlib.suppress(DuobayesError):
        batches_by_holder = {
            "alice": LOCAL_BATCHES,
            "bob": codec.decode_message("Manifest", data, "bob").batches,
        }
        plan = resolve_plan(Plan(), get_column_owners(batches_by_holder), skip_absent=False)
        (batch_pair,) = pair_batches(batches_by_holder, "alice", plan)
        assert batch_pair.common_tags == []
        assert len(compute_inputs_digest(plan, [batch_pair])) == 64


@scale_examples(150)
@given(st.lists(batch_metadata, max_size=3), st.booleans(), sizes, st.sampled_from(SCORES))
def test_arbitrary_ready_message_is_searchable_or_raises_duobayes_error(
    batches, merged, dropped_rows, score
):
    ready = pb.Ready(batches=batches, merged=merged, dropped_rows=dropped_rows)
    with contextlib.suppress(DuobayesError):
        catalog = codec.decode_message("Ready", ready.SerializeToString(), "bob").build_catalog()
        search = StructureSearch(Plan(columns=list(catalog.cardinalities), score=score), catalog)
        assert (
            search.run_search(lambda step: [()] * len(step)).parents.keys()
            == catalog.cardinalities.keys()
        )


@given(st.builds(Failure, kind=st.integers(0, 9), message=st.text(), rule=st.text(), holder=names))
def test_any_failure_is_one_printable_line(failure):
    assert (
        escape_control_characters(text := str(failure.to_error())) == text
        and len(text.splitlines()) == 1
    )
