"""What a workbook's XML says of a sheet, and calamine does not pass on."""

import io
import posixpath
import re
import zipfile
import zlib
from typing import Any, NamedTuple, TypeAlias
from xml.etree import ElementTree

from xpnet.errors import DataError

Corners: TypeAlias = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of the first and of the last of some cells, counted from 0."""

ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
ODS_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"
BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%"}
LITERAL = re.compile(r'"[^"]*"|[\\_*].')
"""The parts of a number format in which a % does not multiply by 100."""
DAYS_TO_1904 = 1462


class Markup(NamedTuple):
    merged: list[Corners]
    """Only for OpenDocument. calamine gives those of Excel's formats."""
    percentages: list[Corners]
    epoch: int = 0
    """The day from which the workbook counts its dates, as a serial date of the 1900 system."""


def read(content: bytes, members: list[str], sheet: str, source: str) -> Markup:
    """Read an .ods or an .xlsx file. Binary formats have no XML."""
    if "content.xml" not in members and "xl/workbook.xml" not in members:
        return Markup([], [])
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as book:
            return (read_ods if "content.xml" in members else read_xlsx)(book, sheet)
    except (
        ElementTree.ParseError,
        LookupError,
        ValueError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise DataError(f"{source} is a damaged workbook: {error}.") from None


def read_ods(book: zipfile.ZipFile, sheet: str) -> Markup:
    def count(element: Any, what: str) -> int:
        return int(element.get(f"{ODS}number-{what}", 1))

    markup, row, rows, column, inside = Markup([], []), 0, 0, 0, False
    with book.open("content.xml") as file:
        for event, element in ElementTree.iterparse(file, ("start", "end")):
            if element.tag == f"{ODS}table":
                inside = event == "start" and element.get(f"{ODS}name") == sheet
            elif element.tag == f"{ODS}table-row" and event == "end":
                element.clear()
            elif element.tag == f"{ODS}table-row" and inside:
                row, rows, column = row + rows, count(element, "rows-repeated"), 0
            elif event == "end" and inside and element.tag.endswith("table-cell"):
                high, wide = count(element, "rows-spanned"), count(element, "columns-spanned")
                first, after = (row, column), column + count(element, "columns-repeated")
                if high * wide > 1:
                    markup.merged.append((first, (row + high - 1, column + wide - 1)))
                if element.get(ODS_TYPE) == "percentage":
                    markup.percentages.append((first, (row + rows - 1, after - 1)))
                column = after
    return markup


def read_xlsx(book: zipfile.ZipFile, sheet: str) -> Markup:
    paths = {path.lower(): path for path in book.namelist()}

    def find(path: str, pattern: str) -> list[dict[str, str]]:
        """Return the attributes of some elements, without their namespaces."""
        root = ElementTree.fromstring(book.read(paths[path]) if path in paths else "<none/>")
        found = (element.attrib.items() for element in root.iterfind(pattern))
        return [{key.rpartition("}")[2]: value for key, value in each} for each in found]

    settings = find("xl/workbook.xml", "{*}workbookPr")
    epoch = DAYS_TO_1904 * any(each.get("date1904") in ("1", "true") for each in settings)
    custom = find("xl/styles.xml", "{*}numFmts/{*}numFmt")
    formats = BUILT_IN_FORMATS | {each["numFmtId"]: each["formatCode"] for each in custom}
    styles = {
        str(index)
        for index, each in enumerate(find("xl/styles.xml", "{*}cellXfs/{*}xf"))
        if "%" in LITERAL.sub("", formats.get(each.get("numFmtId", ""), ""))
    }
    if not styles:
        return Markup([], [], epoch)
    ids = {each["name"]: each["id"] for each in find("xl/workbook.xml", "{*}sheets/{*}sheet")}
    links = {each["Id"]: each["Target"] for each in find("xl/_rels/workbook.xml.rels", "*")}
    with book.open(paths[posixpath.join("xl", links[ids[sheet]]).lstrip("/").lower()]) as file:
        return Markup([], [(cell, cell) for cell in cells_with(styles, file)], epoch)


def cells_with(styles: set[str], sheet: Any) -> list[tuple[int, int]]:
    """Find the cells with some styles. A row or cell without an address follows the last."""
    found, row = [], -1
    for _, element in ElementTree.iterparse(sheet):
        if element.tag.endswith("}row"):
            row, address, further = int(element.get("r", row + 2)) - 1, "", 0
            for cell in element:
                address, further = (own, 0) if (own := cell.get("r")) else (address, further + 1)
                if cell.get("s", "0") in styles:
                    found.append((row, column_number(address) + further - 1))
            element.clear()
    return found


def column_number(address: str) -> int:
    """Return 28 for AB7."""
    letters = reversed(address.rstrip("0123456789").upper())
    return sum((ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(letters))
