"""The provenance of a batch. It contains no record-level information."""

from msgspec import Struct

SKIP_ALTERNATIVE_HINT = (
    "keep everyone in one batch instead: at both holders, give the whole extract to "
    "`duobayes add --batch NAME --replace` under the earlier batch's name, and drop any other"
)


class Origin(Struct, frozen=True):
    """`overlaps` and `skipping` are as in `BatchDescriptor`. `other_people` is the holder's
    statement that nobody in the batch was in a forgotten, dropped or replaced batch.
    """

    overlaps: tuple[str, ...] = ()
    skipping: bool = False
    other_people: bool = False
