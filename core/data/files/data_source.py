"""The source of a table of records, and the options for reading it."""

import os
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Protocol, TypeAlias, Union

from msgspec import Meta

from duobayes.core.errors import InputError
from duobayes.core.validation import check_fields, make_integer_constraint, make_invalid_value_error

if TYPE_CHECKING:
    from duobayes.core.data.text_table import TextTable

HEAD_ROWS = 200

_ENCODING = Meta(description="a name such as cp1252 or utf-16")
_SEPARATOR = Meta(
    pattern=r"^(tab|space|[^\w\"\r\n\x00\x80-\U0010ffff])\Z", description="tab, space or a sign"
)


class DataFrame(Protocol):
    """A pandas or polars data frame."""

    @property
    def columns(self) -> Any: ...

    def __len__(self) -> int: ...


@dataclass(frozen=True, eq=False)
class DataSource:
    """A path or a pandas or polars data frame, `data`, with options for reading it.

    `encoding` and `separator` apply to text files. `header_row` counts from 1, and applies to text
    files and workbooks. `separator` and `header_row` are detected if None. `odd_rows` is the policy
    for rows that look like labels, totals or footnotes: "skip" drops them, "keep" reads them, and
    "auto" drops those that are certainly not records and raises `InputError` for the others.
    """

    data: str | os.PathLike[str] | DataFrame
    _: KW_ONLY
    encoding: Annotated[str, _ENCODING] = "utf-8"
    separator: Annotated[str, _SEPARATOR] | None = None
    header_row: Annotated[int, make_integer_constraint(1, HEAD_ROWS)] | None = None
    odd_rows: Literal["auto", "skip", "keep"] = "auto"

    def __post_init__(self) -> None:
        is_frame = all(hasattr(self.data, name) for name in ("columns", "dtypes", "__len__"))
        if not is_frame and not self.path:
            type_name = type(self.data).__name__
            raise InputError(
                f"cannot read a {type_name}; give a path, or a pandas or polars DataFrame"
            )
        check_fields(self, excluded_fields=["data"])
        try:
            "".encode(self.encoding)
        except (LookupError, ValueError):
            raise make_invalid_value_error(
                "encoding", self.encoding, str(_ENCODING.description)
            ) from None

    @property
    def path(self) -> Path | None:
        return Path(self.data) if isinstance(self.data, str | os.PathLike) else None

    @staticmethod
    def from_source(source: Any) -> "DataSource":
        return source if isinstance(source, DataSource) else DataSource(source)


Source: TypeAlias = Union[str, os.PathLike[str], DataFrame, DataSource, "TextTable"]
