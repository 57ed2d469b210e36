"""Rewriting an audit log as its owner could, so that the chain still verifies."""

import hashlib
import json


def serialize_entry(fields):
    """Return the log line for `fields`, hashed as docs/internals/audit-log.md specifies."""
    body = json.dumps({k: v for k, v in fields.items() if k != "hash"}, separators=(",", ":"))[:-1]
    return f'{body},"hash":"{hashlib.sha256(body.encode()).hexdigest()}"}}\n'


def rewrite_log(path, edit):
    """Call `edit`, which mutates the entries of the log at `path`; recompute the hash chain."""
    entries, previous_hash = [json.loads(line) for line in path.read_text().splitlines()], "0" * 64
    edit(entries)
    with path.open("w") as file:
        for fields in entries:
            file.write(line := serialize_entry(fields | {"previous": previous_hash}))
            previous_hash = json.loads(line)["hash"]
