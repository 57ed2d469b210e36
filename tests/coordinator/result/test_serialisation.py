import dataclasses
import json

import numpy as np
import pytest

from duobayes.coordinator.result.result import Result
from duobayes.core.errors import InputError
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.network.asia import ASIA
from support.results import make_injection_result, make_result

RUN = {
    "rows": 2000,
    "dropped_rows": 0,
    "seconds": 1.25,
    "bytes": 1400000,
    "round_trips": 150,
    "run_id": "run-1",
}


@pytest.mark.parametrize("result", [make_injection_result(), make_result(ASIA, False, owners={})])
def test_json_round_trip_preserves_every_field(result):
    reloaded = Result.from_json(result.to_json())
    for field in dataclasses.fields(Result):
        # The reprs differ if a tuple was decoded as a list, or an array with another dtype.
        assert repr(getattr(reloaded, field.name)) == repr(getattr(result, field.name))


def test_json_has_the_documented_fields():
    document = json.loads(make_result(ASIA).to_json())
    assert (document["format"], document["parents"]["either"]) == (2, ["lung", "tub"])
    assert document["runs"] == [RUN]
    assert document["privacy"] == {"structure": "exact", "epsilon": None, "delta": None}


def test_json_round_trip_preserves_negative_noisy_counts():
    result = make_result(ASIA)
    result.counts["asia"] = np.array([-3, 2001])
    reloaded = Result.from_json(result.to_json())
    assert reloaded.counts["asia"].tolist() == [-3, 2001]
    assert reloaded.network.tables["asia"].tolist() == [0.5 / 2002, 2001.5 / 2002]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"format": 3}, "format 3.*upgrade"),
        ({"format": True}, "damaged"),
        ({"runs": [{"rows": 1}]}, r"damaged: .*\$.runs"),
        ({"runs": [RUN | {"rows": -1}]}, r"damaged: .*\$.runs\[0\].rows"),
        ({"runs": [RUN | {"bytes": 10**400}]}, r"damaged: .*\$.runs\[0\].bytes"),
        ({"disclosed": ["everything"]}, r"damaged: .*\$.disclosed"),
        ({"warnings": ["\ud800"]}, "damaged"),
        ({"moves": [{"kind": "jump", "parent": "a", "child": "b"}]}, r"damaged: .*\$.moves"),
        ({"evidence": [["asia", "tub", "sure"]]}, r"damaged: .*\$.evidence"),
        ({"strength": [["asia", "tub", 1.5, 1]]}, r"damaged: .*\$.strength"),
        ({"warnings": "text"}, r"damaged: .*\$.warnings"),
        ({"owners": {"asia": "alice"}}, 'damaged: "owners"'),
        ({"settings": {"score": "best"}}, "damaged: score"),
        ({"counts": {"asia": [1, 0.5]}}, "damaged: the counts of 'asia'"),
        ({"count_noise": {"asia": 0}}, r"damaged: .*\$.count_noise"),
        ({"count_noise": {"asia": 5}}, 'damaged: "count_noise" and "row_sets"'),
        ({"strength": [["asia", "x", 1, 1]]}, 'damaged: "strength"'),
        ({"min_cell": 0}, r"damaged: .*\$.min_cell"),
        ({"settings": {"prior": -1}}, "damaged: prior"),
        ({"states": {}}, "damaged: there are no states"),
    ],
)
def test_corrupt_or_newer_format_file_is_rejected(tmp_path, overrides, message):
    document = json.loads(make_result(ASIA).to_json()) | overrides
    (tmp_path / "result.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match=f"result.json: .*{message}"):
        Result.load(tmp_path)


def test_disclosures_are_serialised_with_audit_log_names():
    result = make_result(ASIA, disclosed=[Disclosure.SELECTIONS])
    assert json.loads(result.to_json())["disclosed"] == ["the winner of each contest"]


def test_fields_of_first_version_are_required():
    document = json.loads(make_injection_result().to_json())
    for optional_field in (
        "disclosed",
        "safe_names",
        "privacy",
        "count_noise",
        "row_sets",
        "min_cell",
        "date",
        "version",
        "evidence",
        "strength",
    ):
        del document[optional_field]
    assert Result.from_json(json.dumps(document)).disclosed == []
    nested_objects = [document[name][0] for name in ("runs", "batches", "moves")]
    for json_object in (document, document["changes"], *nested_objects):
        for name in [name for name in json_object if name not in ("states", "counts")]:
            value = json_object.pop(name)
            with pytest.raises(InputError, match=f"damaged: .*missing.*`{name}`"):
                Result.from_json(json.dumps(document))
            json_object[name] = value
