"""Sheet metadata that calamine lacks: size before loading, hidden rows, formulas, formats."""

import posixpath
import re
import zipfile
from array import array
from collections import defaultdict
from collections.abc import Mapping
from xml.etree import ElementTree
from xml.parsers import expat

# A format that places digits among literal characters and has no decimals, as 00000 or "P"000\-00.
_DIGIT_PATTERN = re.compile(r'(?:"[^"]*"|\\.|[-0#() /])*')
# A locale code, a colour, or a space as wide as a given character.
_DECORATION = re.compile(r"\[\$-\w+\]|\[[A-Za-z]{3,}\d*\]|_[-() ]")


class SheetMarkup:
    """Indices are 0-based. `formula_rows` and `zero_padded_rows` list the rows of each column."""

    def __init__(self, format_codes: Mapping[str, str]) -> None:
        self.rows: set[int] = set()
        self.columns: set[int] = set()
        self.hidden_rows: list[int] = []
        self.formula_rows: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))
        self.zero_padded_rows: defaultdict[tuple[int, str], array[int]] = defaultdict(
            lambda: array("q")
        )
        self._format_codes = format_codes
        self._column_indices: dict[str, int] = {}
        self._row = self._column = -1
        self._cell_attributes: dict[str, str] = {}

    def start_element(self, tag: str, attributes: dict[str, str]) -> None:
        if ":" in tag:
            tag = tag.partition(":")[2]
        if tag == "c":
            self._cell_attributes = attributes
            if letters := attributes.get("r", "").rstrip("0123456789"):
                self._column = self._column_indices.get(letters) or self._parse_column_letters(
                    letters
                )
            else:
                self._column += 1
        elif tag == "v" or tag == "is":
            self.rows.add(self._row)
            self.columns.add(self._column)
            if self._format_codes and (
                format_code := self._format_codes.get(self._cell_attributes.get("s", ""))
            ):
                self.zero_padded_rows[self._column, format_code].append(self._row)
        elif tag == "row":
            self._row, self._column = int(attributes.get("r", self._row + 2)) - 1, -1
            if attributes.get("hidden") in ("1", "true"):
                self.hidden_rows.append(self._row)
        elif tag == "f" and self._cell_attributes.get("t", "n") == "n":
            self.formula_rows[self._column].append(self._row)
        elif tag == "extLst":  # Its formulas are in no cell.
            self._cell_attributes = {"t": "none"}

    def _parse_column_letters(self, letters: str) -> int:
        column_number = 0
        for letter in letters.upper():
            column_number = 26 * column_number + ord(letter) - ord("A") + 1
        return self._column_indices.setdefault(letters, column_number - 1)


class WorkbookMarkup:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._member_names = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
        workbook = self._parse_xml("xl/workbook.xml")
        targets = {
            relationship.attrib["Id"]: posixpath.join("/xl", relationship.attrib["Target"])[1:]
            for relationship in self._parse_xml("xl/_rels/workbook.xml.rels")
        }
        self._sheet_paths = {
            sheet.attrib["name"]: targets[relationship]
            for sheet in workbook.iterfind("{*}sheets/{*}sheet")
            for key, relationship in sheet.items()
            if key.endswith("}id") and relationship
        }
        # Writers that do not evaluate formulas set this flag, and some store 0 as a placeholder.
        self.needs_recalculation = any(
            setting.get("fullCalcOnLoad") in ("1", "true")
            for setting in workbook.iterfind("{*}calcPr")
        )
        self._format_codes = (
            self._read_zero_padding_formats() if "xl/styles.xml" in self._member_names else {}
        )

    def parse_sheet(self, name: str) -> SheetMarkup:
        markup, parser = SheetMarkup(self._format_codes), expat.ParserCreate()
        parser.StartElementHandler = markup.start_element
        with self._archive.open(self._member_names[self._sheet_paths[name].lower()]) as part:
            while chunk := part.read(1 << 20):
                parser.Parse(chunk)
        return markup

    def _parse_xml(self, name: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._archive.read(self._member_names[name]))

    def _read_zero_padding_formats(self) -> dict[str, str]:
        """Map each cell style's index to its number format, if that pads integers with zeros."""
        styles = self._parse_xml("xl/styles.xml")
        codes = {
            element.get("numFmtId"): _DECORATION.sub("", element.get("formatCode", ""))
            for element in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        style_codes = (
            codes.get(xf.get("numFmtId"), "") for xf in styles.iterfind("{*}cellXfs/{*}xf")
        )
        return {
            str(style): format_code
            for style, format_code in enumerate(style_codes)
            if _is_zero_padding(_select_format_section(format_code, 0))
        }


def _select_format_section(format_code: str, number: int) -> str:
    """Return the section of `format_code` for `number`, as in [<=99999]00000;00000-0000."""
    first, second, *_ = *format_code.split(";"), ""
    if limit := re.match(r"\[<=(\d+)\]", first):
        return first[limit.end() :] if number <= int(limit[1]) else second
    return first


def _is_zero_padding(pattern: str) -> bool:
    return bool(_DIGIT_PATTERN.fullmatch(pattern)) and _tokenize_format(pattern).count("0") > 1


def _tokenize_format(pattern: str) -> list[str]:
    return re.findall(r'"[^"]*"|\\.|.', pattern)


def apply_number_format(number: int, format_code: str) -> str:
    """Format `number` as a spreadsheet does. The first placeholder takes all excess digits."""
    if not _is_zero_padding(pattern := _select_format_section(format_code, number)):
        return str(number)
    tokens, digits = _tokenize_format(pattern), str(number)
    placeholder_indices = [index for index, token in enumerate(tokens) if token in "0#"]
    for index in reversed(placeholder_indices):
        digit_count = len(digits) if index == placeholder_indices[0] else 1
        tokens[index], digits = (
            digits[-digit_count:] or tokens[index].strip("#"),
            digits[:-digit_count],
        )
    return "".join(token[1:] if token[:1] == "\\" else token.strip('"') for token in tokens)
