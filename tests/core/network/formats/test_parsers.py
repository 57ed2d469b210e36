import contextlib
import gzip
import random
import re
import tracemalloc

import pyagrum
import pytest

from duobayes.coordinator.result.result import Result
from duobayes.core.errors import InputError
from duobayes.core.network.formats.bif import to_bif
from duobayes.core.network.formats.net import to_net
from duobayes.core.network.formats.read_network import parse_network, read_network
from duobayes.core.network.formats.xmlbif import to_xmlbif
from support import SHARED_DIRECTORY, requires_shared_data
from support.exports import get_network_cells, get_pgmpy_cells, get_pyagrum_cells
from support.marks import mark_slow
from support.results import make_injection_result, make_random_network, make_result

BIF_PREAMBLE = """network n { }
variable a { type discrete [ 2 ] { x, y }; }
variable b { type discrete [ 3 ] { u, v, w }; }
variable c { type discrete [ 2 ] { p, q }; }
probability ( a ) { table 0.5, 0.5; }
probability ( b ) { table 0.5, 0.25, 0.25; }
"""
FLAT_TABLE_BIF = f"""{BIF_PREAMBLE}probability ( c | a, b ) {{
  table 0.1 0.2 0.3 0.4 0.5 0.6 0.9 0.8 0.7 0.6 0.5 0.4; }}"""

QUOTED_BIF = """// a comment with { and "
network "Dog problem" { property "credal; set" ; }
variable "light on" { /* two
  lines */ property position = {1, 2} ; type discrete[2] { "a // b" "c, d" }; }
variable tax { type discrete[2] { property tax, none }; property weight = None ; }
probability ( "light on" ) { table 0.25 7.5e-1 ; }
probability ( "tax" "light on" ) { default 0.5 0.5; ("c, d") 1, 0; property x ; }
"""

HUGIN_NET = """% Hugin's attributes, and a name with a space as bnlearn writes it
net { HR_Desc = "a } and; a %"; }
node M. Work { states = ( "<5 (low)" "a; 5%" ); label = "states = x"; }
discrete node b { position = (1 2); states = ("x" "y"); }
potential ( M. Work ) { data = ( 0.3 0.7 ); }
potential ( b | M. Work ) { data = (( 0.25 0.75 ) % <5
  ( 1 0 )); experience = (1 1); }
"""

# As bnlearn 5.1 writes names with spaces and intervals.
BNLEARN_BIF = """network unknown {
}
variable a {
  type discrete [ 2 ] { _0_3], _3_6] };
}
variable M. Work {
  type discrete [ 2 ] { <=50K, a b };
}
probability ( a | M. Work ) {
  (<=50K) 0.6140351, 0.3859649;
  (a b) 0.4545455, 0.5454545;
}
probability ( M. Work ) {
  table 0.54, 0.46;
}
"""


@requires_shared_data
@pytest.mark.parametrize(
    "name",
    [mark_slow("asia"), mark_slow("boblo"), "child", mark_slow("sachs"), mark_slow("studfarm")],
)
def test_published_networks_read_as_in_pgmpy(name):
    from pgmpy import readwrite

    path = SHARED_DIRECTORY / "networks" / f"{name}.bif"
    expected = get_pgmpy_cells(readwrite.BIFReader(path).get_model())
    assert get_network_cells(read_network(path)) == expected


def test_bif_parser_handles_comments_properties_quotes_and_default_rows():
    network = parse_network(QUOTED_BIF)
    assert network.states == {"light on": ["a // b", "c, d"], "tax": ["property tax", "none"]}
    assert network.tables["light on"].tolist() == [0.25, 0.75]
    assert network.tables["tax"].tolist() == [[0.5, 0.5], [1, 0]]


def test_bnlearn_file_with_byte_order_mark_is_parsed(tmp_path):
    (tmp_path / "n.txt").write_text(BNLEARN_BIF, encoding="utf-8-sig", newline="\r\n")
    network = read_network(tmp_path / "n.txt")
    assert network.arcs == [("M. Work", "a")]
    assert network.states == {"a": ["_0_3]", "_3_6]"], "M. Work": ["<=50K", "a b"]}
    assert network.tables["a"][1].tolist() == [0.4545455, 0.5454545]


def test_a_flat_table_reads_as_in_pyagrum(tmp_path):
    (tmp_path / "n.bif").write_text(FLAT_TABLE_BIF)
    expected = get_pyagrum_cells(pyagrum.loadBN(str(tmp_path / "n.bif")))
    assert get_network_cells(parse_network(FLAT_TABLE_BIF)) == pytest.approx(expected)


def test_files_written_by_pgmpy_and_pyagrum_are_parsed(tmp_path):
    from pgmpy import readwrite

    result = make_result(
        make_random_network({"a": list("xy"), "b": list("uvw"), "c": list("pqrs")})
    )
    readwrite.BIFWriter(result.to_pgmpy()).write(tmp_path / "pgmpy.bif")
    readwrite.XMLBIFWriter(result.to_pgmpy()).write(tmp_path / "pgmpy.xml")
    pyagrum.saveBN(result.to_pyagrum(), str(tmp_path / "pyagrum.bif"))
    pyagrum.saveBN(result.to_pyagrum(), str(tmp_path / "pyagrum.bifxml"))
    readwrite.NETWriter(result.to_pgmpy()).write(tmp_path / "pgmpy.net")
    pyagrum.saveBN(result.to_pyagrum(), str(tmp_path / "pyagrum.net"))
    expected = pytest.approx(get_network_cells(result.network), abs=1e-6)
    assert [get_network_cells(read_network(path)) for path in tmp_path.iterdir()] == [expected] * 6


def test_a_result_needs_only_its_format_and_parents():
    network = parse_network('{"format": 1, "parents": {"lung": ["smoke"], "smoke": []}}')
    assert (network.arcs, network.tables) == ([("smoke", "lung")], {})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no variables"),
        ("id,a\n1,x\n", "line 1 should have a network"),
        (gzip.compress(FLAT_TABLE_BIF.encode()), "not UTF-8"),
        (BIF_PREAMBLE, "no probabilities for 'c'"),
        (FLAT_TABLE_BIF[:-3], "line 8 should have a statement"),
        (FLAT_TABLE_BIF.replace("0.4;", ";"), "11 numbers where it needs 12"),
        (FLAT_TABLE_BIF.replace("| a", "| z"), "'z', which is no variable"),
        (FLAT_TABLE_BIF.replace("[ 3 ]", "[ 4 ]"), "declares 4 states and lists 3"),
        (FLAT_TABLE_BIF + "variable a { type discrete [ 1 ] { x }; }", "'a' occurs twice"),
        (FLAT_TABLE_BIF + '\n// renamed ["a", "b", {}]', "'b' occurs twice"),
        (FLAT_TABLE_BIF + '\n// renamed ["a", 1, {}]', "does not fit"),
        (BIF_PREAMBLE + "probability ( c | a ) { (x) 1, 0; }", "lacks rows"),
        (BIF_PREAMBLE + "probability ( c | a ) { (x) 1, 0; (x) 0, 1; }", "a row twice"),
        (BIF_PREAMBLE + "probability ( c | a ) { (z) 1, 0; }", "a state of each parent"),
        (HUGIN_NET.replace("0.75", ""), "3 numbers where it needs 4"),
        (HUGIN_NET.replace("discrete", "continuous"), "'continuous node b'; only discrete"),
        (HUGIN_NET[:-3], "not valid NET: line 6"),
        ("<html></html>", "no BIF element"),
        ("<BIF><NETWORK>", "not valid XML"),
        ('{"format": 99}', "upgrade duobayes"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, content, message):
    path = tmp_path / "network"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=f"cannot read {re.escape(str(path))}: .*{message}"):
        read_network(path)


def test_net_file_is_parsed():
    network = parse_network(HUGIN_NET)
    assert network.states == {"M. Work": ["<5 (low)", "a; 5%"], "b": ["x", "y"]}
    assert network.tables["b"].tolist() == [[0.25, 0.75], [1, 0]]


def test_truncated_or_oversized_gzip_is_refused(tmp_path):
    (path := tmp_path / "n.bif.gz").write_bytes(
        compressed_bytes := gzip.compress(FLAT_TABLE_BIF.encode())
    )
    assert get_network_cells(read_network(path)) == get_network_cells(parse_network(FLAT_TABLE_BIF))
    gzip_bomb = gzip.compress(bytes(1 << 20)) * 4000
    for content, message in (
        (compressed_bytes[:-9], "not a whole gzip file"),
        (gzip_bomb, "limit of 256 MiB"),
    ):
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            read_network(path)


@pytest.mark.parametrize(
    ("name", "content", "format_name"),
    [
        ("n.dsc", b'belief network "n"', "DSC"),
        ("n.dsc.gz", gzip.compress(b'belief network "n"', mtime=0), "DSC"),
        ("n.xdsl", b"<smile/>", "XDSL"),
        ("n.rds", b"\x1f\x8b", "R's"),
    ],
)
def test_unsupported_format_error_names_the_format(tmp_path, name, content, format_name):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{format_name} format is not supported; save .* as BIF"):
        read_network(tmp_path / name)


def test_missing_file_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_network(tmp_path / "absent.bif")


def make_large_family_bif(parent_count, states):
    names = [f"v{i}" for i in range(parent_count + 1)]
    type_declaration = f"type discrete [ {len(states)} ] {{ {', '.join(states)} }};"
    variables = "".join(f"variable {name} {{ {type_declaration} }}" for name in names)
    return f"{variables} probability ( {' '.join(names)} ) {{ default 1 0; }}"


RESOURCE_EXHAUSTION_INPUTS = {
    "default row": make_large_family_bif(30, "xy"),
    "axes": make_large_family_bif(100, "x"),
    "entities": '<!DOCTYPE BIF [<!ENTITY e0 "ha">'
    + "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(9))
    + "]><BIF>&e9;</BIF>",
    "attributes": f'<!DOCTYPE BIF [<!ATTLIST a b CDATA "{"x" * 20_000}">]>'
    f"<BIF>{'<a/>' * 10_000}</BIF>",
    "wide text": '{"format": 1, "counts": {"a": [' + "1," * 5000 + f'"{"x" * 5000}"]}}}}',
    "nesting": '{"a":' * 100_000,
    "long number": '{"format": ' + "9" * 100_000 + "}",
    "open comments": "x /* " * 100_000,
    "open NET blocks": "net " + 'node "a" { "' * 100_000,
    "open quotes": "variable " + '"a\n' * 100_000,
}


@pytest.mark.parametrize("name", RESOURCE_EXHAUSTION_INPUTS)
def test_pathological_input_is_refused_in_bounded_memory(name):
    tracemalloc.start()
    try:
        with pytest.raises(InputError):
            parse_network(RESOURCE_EXHAUSTION_INPUTS[name])
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


FUZZ_TOKENS = [
    *'{}()[];,|"<>/\\\n\x00é',
    *("null", "true", "[]", "{}", '""', "-1", "0", "1.5", "1e999", "NaN", "9" * 30, '"\\ud800"'),
    *("table", "default", "property", "/*", "//", "&#0;"),
]


def iter_mutations(text, count):
    rng = random.Random(0)
    tokens = re.findall(r'"\w*"|[\w.]+|.', text, re.DOTALL)
    for _ in range(count):
        mutated_tokens = list(tokens)
        for _ in range(rng.randint(1, 2)):
            start = rng.randrange(len(mutated_tokens))
            replacement = rng.choice(rng.choice([FUZZ_TOKENS, tokens, [""]]))
            mutated_tokens[start : start + rng.choice([0, 1, 1, 1, 9])] = [replacement]
        yield "".join(mutated_tokens)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [500, mark_slow(20_000)])
def test_corrupted_files_raise_only_input_error(count):
    network = make_random_network({"a b": ["<1", "2"], "lone": ["x"], "c": list("uvw")})
    texts = [
        QUOTED_BIF,
        FLAT_TABLE_BIF,
        to_bif(network),
        to_xmlbif(network),
        to_net(network),
        make_result(network).to_json(),
    ]
    cases = [(parse_network, text) for text in texts]
    for parse, text in [*cases, (Result.from_json, make_injection_result().to_json())]:
        for mutated_text in iter_mutations(text, count):
            with contextlib.suppress(InputError):
                parse(mutated_text)
