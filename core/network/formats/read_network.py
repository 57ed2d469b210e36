"""Reading a network from a BIF, NET, XMLBIF or result.json file, optionally gzipped."""

import gzip
import io
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from duobayes.core.errors import InputError
from duobayes.core.network.formats.bif import parse_bif
from duobayes.core.network.formats.net import NET_START, parse_net
from duobayes.core.network.formats.result_json import parse_result_network
from duobayes.core.network.formats.xmlbif import parse_xmlbif
from duobayes.core.network.model import Network

MAX_FILE_BYTES = 1 << 28

_OTHER_FORMATS = {
    ".dsc": "Microsoft's DSC",
    ".xdsl": "GeNIe's XDSL",
    ".uai": "UAI",
    ".dot": "Graphviz's DOT",
    **dict.fromkeys([".dne", ".neta"], "Netica's"),
    **dict.fromkeys([".rda", ".rds", ".rdata"], "R's"),
}

Parsed = TypeVar("Parsed")


def read_network(path: str | Path) -> Network:
    return parse_file(resolve_network_path(path), parse_network)


def resolve_network_path(path: str | Path) -> Path:
    """Return `path`, or the result.json in it if it is a directory."""
    return Path(path, "result.json") if Path(path).is_dir() else Path(path)


def parse_network(text: str) -> Network:
    """Detect the format from the start of `text`, so that a file can have any name."""
    text = text.lstrip()
    parse = {"{": parse_result_network, "<": parse_xmlbif}.get(text[:1], parse_bif)
    network = parse_net(text) if NET_START.match(text) else parse(text)
    if not network.parents:
        raise InputError("it has no variables; give a BIF, NET or XMLBIF file or a result.json")
    return network


def parse_file(path: str | Path, parse: Callable[[str], Parsed]) -> Parsed:
    """Apply `parse` to the text of a file, naming the file in any error."""
    try:
        return parse(_read_text(Path(path)))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        problem = f"it is not a whole gzip file ({error}); copy it again"
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        problem = "it is not UTF-8 text; unpack it, or save it as UTF-8"
    except InputError as error:
        problem = str(error)
    if format_name := _OTHER_FORMATS.get(Path(str(path).lower().removesuffix(".gz")).suffix):
        problem = f"{format_name} format is not supported; save the network as BIF, NET or XMLBIF"
    raise InputError(f"cannot read {path}: {problem}")


def _read_text(path: Path) -> str:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
