import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from duobayes.core.data.columns.id_parts import IdPart, parse_id_parts
from duobayes.core.data.columns.identifiers import MAX_ID_BYTES, RecordIds
from duobayes.core.errors import InputError
from support.tables import make_table


def read_ids(columns, **cells):
    return RecordIds(make_table(**cells), columns).sort_ids()[0].tolist()


@pytest.mark.parametrize(
    ("kind", "spellings", "expected"),
    [
        (
            "text",
            ["Zoë O'Neil-Ø", "ZOE\u0308 O’NEIL O", "zoe oʼneil, ø", "Ｚoe oneilo"],
            "zoeoneilo",
        ),
        ("text", ["Weiß Łąka İ", "WEISS LAKA I"], "weisslakai"),
        ("text", ["किरण."], "किरण"),
        ("date", ["1980-03-31 00:00:00", "31MAR1980", "3/31/1980", "19800331"], "1980-03-31"),
        ("date:%d.%m.%y", ["01.03.80", "1980-03-01"], "1980-03-01"),
        ("digits", ["0012345", "12345.0", "012-345", "12 345", "12.345"], "12345"),
        ("digits", ["000"], "0"),
        ("exact", ["007|\\"], "007|\\"),
    ],
)
def test_spellings_of_one_id_normalize_identically(kind, spellings, expected):
    assert {read_ids(f"x:{kind}", x=[text])[0] for text in spellings} == {expected.encode()}


def test_composite_id_format_is_stable():
    assert read_ids(["a", "b:digits"], a=["x|\\"], b=["07"]) == [rb"x\|\\|7"]
    digest = hashlib.sha256(("é" * 64 + "|7").encode()).hexdigest()
    assert read_ids(["a", "b"], a=["é" * 64], b=["7"]) == [rb"\#" + digest.encode()]


cell_texts = st.text("a|\\#", min_size=1, max_size=3) | st.sampled_from(
    ["é" * 63, "é" * 70, "é" * 71]
)


@given(st.sets(st.tuples(cell_texts, cell_texts), min_size=2, max_size=30))
def test_composite_ids_are_injective_and_within_the_length_limit(rows):
    a, b = zip(
        *sorted(rows | {("a|", "a"), ("a", "|a"), ("a\\", "|a"), ("a\\|", "a")}), strict=True
    )
    ids = read_ids(["a", "b"], a=a, b=b)
    assert len(set(ids)) == len(a)
    assert max(map(len, ids)) <= MAX_ID_BYTES


@pytest.mark.parametrize(
    ("columns", "a", "message"),
    [
        (["a:text", "b"], ["Zoë", "ZOE"], "'Zoë', '1' and 'ZOE', '1' read as one ID .* 1 and 2"),
        ("a:digits", ["07", "7"], "'07' and '7' read as one ID"),
        (["a", "b"], ["x", "x"], "the ID 'x', '1' is repeated in columns 'a', 'b'"),
        (["b", "a"], ["x", ""], "record 2 has an empty ID in column 'a'"),
        ("a:text", ["x", "?"], r"record 2 .* since '\?' reads as nothing"),
        ("a:date", ["1980-03-31", "NA"], "record 2 has an empty ID"),
        ("a:date", ["01/02/1980", "01/03/1980"], "month first; .* a:date:%d/%m/%Y"),
        ("a:digits", ["1", "1.23E+11"], "is not digits"),
        ("a,b", "xy", "--id once for each"),
        ("a:name", "xy", "give :text"),
        (["a", "a:text"], "xy", "twice"),
        (["a", "A"], "xy", "once"),
        ([], "xy", "id must be"),
    ],
)
def test_invalid_id_error_states_the_cause(columns, a, message):
    with pytest.raises(InputError, match=message):
        read_ids(columns, a=a, b="11")


@pytest.mark.parametrize("column", ["a", "a:b", "a:text", "a:date:%d", "12:30"])
@pytest.mark.parametrize("normalization", [("exact",), ("text",), ("date", "%d:%m")])
def test_id_part_round_trips_for_any_column_name(column, normalization):
    if column != "a:date:%d" or normalization == ("text",):
        assert parse_id_parts(str(IdPart(column, *normalization))) == (
            IdPart(column, *normalization),
        )


@pytest.mark.parametrize(
    ("ids", "expected_warning"),
    [
        (range(9980, 10060), "lost leading zeros"),
        (range(31_337, 10**7, 77_777), "lost leading zeros"),
        (["00012", "345", "10000"], "lost leading zeros"),
        (["7.0", "8.0"], "saved as numbers"),
        (range(5000), None),
        (range(1, 50_000, 3), None),
        ([f"{n:05}" for n in range(9980, 10060)], None),
        (range(10**6, 10**7, 10**5), None),
        (["A7", "A10000"], None),
    ],
)
def test_ids_that_were_saved_as_numbers_produce_a_warning(ids, expected_warning):
    warnings = list(RecordIds(make_table(x=ids), "x").iter_warnings())
    assert [expected_warning in text for text in warnings] == [True] * bool(expected_warning)
    assert not list(RecordIds(make_table(x=ids), "x:text").iter_warnings())
