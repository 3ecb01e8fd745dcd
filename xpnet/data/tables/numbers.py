"""Numbers as people write them: 1,234.5 and 1.234,5, $12, 40%, $ (7), 5 kg."""

import re
import unicodedata
from collections.abc import Iterable

POINT_CURRENCIES = (*"$£¥₹₩", "US$", "A$", "C$", "HK$", "NZ$")
"""Those whose amounts have commas for thousands."""
OTHER_CURRENCIES = (*"€₽₺₴₪₫₱฿", "R$", "CHF", "EUR", "GBP", "USD", "kr", "Kč", "zł")
CURRENCIES = (*POINT_CURRENCIES, *OTHER_CURRENCIES)
CURRENCY = "|".join(  # Letters must stand apart, or EUR1 would be an amount.
    rf"{name}(?![\w.,])" if name.isalpha() else re.escape(name) for name in CURRENCIES
)
SIGNS = frozenset({"", "%", *CURRENCIES})
"""The units that make a number even of a single cell. Others, such as kg, may be part of a name."""
BLANKS = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "nil", "missing", "<na>", "\\n"}
    | {"?", ".", "..", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
    | {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
)
"""What means "no value" among numbers or dates, in lower case."""

PARTS = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<currency>{CURRENCY}|) ?(?P<late_sign>-?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?)(?P<exponent>[eE][-+]?[0-9]+)?"
    rf"(?P<last_sign>-?) ?(?P<unit>%|{CURRENCY}|°?[^\W\d_]+(?:/[^\W\d_]+)?[23]?|°)?"
)
DIGITS = {  # By decimal mark. India groups digits as 12,34,567.
    ".": re.compile(r"([0-9]*|[1-9][0-9]{0,2}(,[0-9][0-9])*([,' ][0-9]{3})+)(\.[0-9]*)?"),
    ",": re.compile(r"([0-9]*|[1-9][0-9]{0,2}([.' ][0-9]{3})+)(,[0-9]*)?"),
}
PLAIN = {mark: re.compile(rf"-?[0-9]+([{mark}][0-9]+)?") for mark in ".,"}
ACCOUNTING_NEGATIVE = re.compile(rf"({CURRENCY}|) ?\( ?(.+?) ?\) ?(%|{CURRENCY}|)")
ACCOUNTING_ZERO = re.compile(rf"({CURRENCY}) ?[-\N{{EN DASH}}]|[-\N{{EN DASH}}] ({CURRENCY})")
EITHER = "either"
LONGEST = 400
EXACT = 2**53
"""From here on, float64 cannot tell every whole number from the next."""


def parse(cell: str, decimal: str) -> tuple[float, str] | None:
    """Return the number in a cell and the unit beside it, or None if it is not a number."""
    if len(cell) > LONGEST:
        return None
    if PLAIN[decimal].fullmatch(cell):
        return float(cell.replace(",", ".")), ""
    if not cell.isascii():
        if re.search(r"(?<![^\W\d])[⁰¹²³⁴-⁹₀-₉]", cell):  # 10² is not 102, but m² is m2.
            return None
        cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
        cell = cell.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    if "  " in cell:  # The accounting format pads between the currency and the amount.
        cell = re.sub(rf" *({CURRENCY}) *", r" \1 ", cell).strip()
    if ")" in cell and (found := ACCOUNTING_NEGATIVE.fullmatch(cell)):
        cell = "-" + " ".join(found.groups()).strip()
    if not (parts := PARTS.fullmatch(cell)):
        if found := ACCOUNTING_ZERO.fullmatch(cell):
            return 0.0, found[1] or found[2]
        return (float(cell), "") if re.fullmatch(r"(?ai)[-+]?inf(inity)?", cell) else None
    sign = parts["sign"] + parts["late_sign"] + parts["last_sign"]
    if len(sign) > 1 or not DIGITS[decimal].fullmatch(parts["digits"]):
        return None
    digits = re.sub(f"[^0-9{decimal}]", "", parts["digits"]).replace(",", ".")
    if parts["exponent"] and len(digits) < len(parts["digits"]):  # 1.234e5 has no thousands.
        return None
    value = float(sign + digits + (parts["exponent"] or ""))
    unit = parts["currency"] + (parts["unit"] or "")
    return value / 100 if unit == "%" else value, unit


def unit_of(cell: str) -> str | None:
    """Return the unit beside a number under either decimal mark, or None if there is no number."""
    _, unit = parse(cell, ".") or parse(cell, ",") or (0, None)
    return unit


def is_number(cell: str) -> bool:
    """Tell whether a cell is a number under either decimal mark, with no letters beside it."""
    return unit_of(cell) in SIGNS


def is_blank(cell: str) -> bool:
    return cell.lower() in BLANKS


def one_width(cells: Iterable[str], least: int = 3) -> bool:
    """Tell whether cells are digits, as many in each: by default more than a month or hour has."""
    widths = {len(cell) * cell.isdecimal() for cell in cells}
    return len(widths) == 1 and widths.pop() >= least


def are_padded(cells: Iterable[str]) -> bool:
    """Tell whether all cells have two digits, and some a leading zero."""
    padded = False
    for cell in cells:
        if len(cell) != 2 or not cell.isdecimal():
            return False
        padded |= cell[0] == "0"
    return padded


def are_codes(values: Iterable[str]) -> bool:
    """Tell whether whole numbers would lose digits as floats: 02134, or 9007199254740993."""
    cells = []
    for cell in values:
        if not cell.removeprefix("-").isdecimal():
            return False
        cells.append(cell)
    padded = one_width(cells) and any(cell.startswith("0") for cell in cells)
    return padded or any(len(cell) > 15 and abs(float(cell)) >= EXACT for cell in cells)


def decimal_marks(cells: Iterable[str]) -> dict[str, str]:
    """Map each decimal mark to the first cell that needs it, and `EITHER` to one such as 1,234."""
    marks: dict[str, str] = {}
    for cell in cells:
        if any(
            mark in cell and not (mark in marks and PLAIN[mark].fullmatch(cell)) for mark in ".,"
        ):
            point, comma = parse(cell, "."), parse(cell, ",")
            if point and "," in cell and point[1] in POINT_CURRENCIES:  # $1,234 is in thousands.
                comma = None
            if point != comma:
                marks.setdefault(EITHER if point and comma else "." if point else ",", cell)
    return marks


def grouping_mark(cells: Iterable[str]) -> str | None:
    """Return the mark in 1.200 if it stands beside 950. As decimals, that would be 950.000."""
    mark, bare = None, False
    for cell in cells:
        if found := re.fullmatch(r"\D*([1-9]\d\d|[1-9]\d{0,2}([.,])\d\d0)\D*", cell):
            mark, bare = mark or found[2], bare or not found[2]
    return mark if bare else None
