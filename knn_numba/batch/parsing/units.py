"""Telling an amount's digits from its unit, as in $1,200.50, 3.25 €, 5%, 5kg, USD 5 and 5/100."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

_SIGNS = "$¢-¥֏؋৳฿៛₠-₿"  # The currency signs of Unicode.
_CODES = (
    "AED|ARS|AUD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KES|KRW|MXN|"
    "MYR|NGN|NOK|NZD|PHP|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
)
_CURRENCY = rf"[A-Z]{{0,2}}[{_SIGNS}]|{_CODES}|(?:Rs|Rp|kr|Fr)\.?"
_LETTER = rf"(?:[^\W\d_]|[%‰°\"{_SIGNS}])"
_AMOUNT = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<before>{_CURRENCY}|) ?(?P<inner_sign>[-+]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?[.,]?(?:[eE][-+]?\d+)?) ?"
    rf"(?P<after>(?:/ ?)?{_LETTER}(?:{_LETTER}|[/. ]){{0,14}}[23]?|/ ?\d+|)"
)
_BRACKETED = re.compile(r"([^()+-]*)\(([^()+-]+)\)([^()]*)")
_TYPOGRAPHY = str.maketrans({"\N{MINUS SIGN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"})

# Without one of these a number is of another size, so it cannot be taken as left out.
_MULTIPLIER = re.compile(rf"[%‰]|.*[{_SIGNS}](k|K|m|M|B|bn|mn)|k|K|M|B|bn|mn")
_KNOWN = re.compile(
    rf"(?i:.*[{_SIGNS}].*|{_CURRENCY}|°[cfk]?|/\d+|[kmμ]g|[kcmμn]m[23]?|m[23]|[mcd]l|lb|oz|ft|in|mi|yd|"
    r"[kmgt]i?b|[kmg]?hz|[km]wh?|mah|b?hp|cc|rpm|mph|kph|km/h|m/s|mpg|kmpl|ms|sec|min|hr|day|wk|"
    r"week|month|yr|year|sq\.?ft|k?cal|px|psi|ppm|db)|[ghlmstLVW]"
)


class Amount(NamedTuple):
    """A signed number, still as text, and its unit in a standard form, which is "" for none."""

    digits: str
    unit: str


def split(text: str) -> Amount | None:
    """Take a cell apart, if it is an amount. One with a unit is negative between brackets."""
    text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    if bracketed := _BRACKETED.fullmatch(text):
        text = "-" + "".join(bracketed.groups())
    if not (parts := _AMOUNT.fullmatch(text)):
        return None
    sign, before, inner_sign, digits, after = parts.groups()
    if bracketed and not (before or after):
        return None
    return Amount(sign + inner_sign + digits, _standard(before) + _standard(after))


@lru_cache(1_000)
def _standard(unit: str) -> str:
    """Make 'KG', 'kg.' and 'kgs' one unit. Case stays where it matters, as in mW and MW."""
    unit = unit.replace(" ", "").removesuffix(".")
    if size := re.fullmatch(r"([kmgtKMGT]i?)([bB](?:ps|/s)?)", unit):  # Bits are not bytes.
        return size[1].capitalize() + size[2]
    if len(unit) > 2 and "/" not in unit:
        unit = re.sub("[sS]$", "", unit)
    return unit if re.fullmatch(r".|[mM](W|Wh|V|J|Hz|Pa)", unit) else unit.lower()


def is_multiplier(unit: str) -> bool:
    return bool(_MULTIPLIER.fullmatch(unit))


def is_known(unit: str) -> bool:
    """Say whether a unit is a common one, unlike the letters in codes such as 12C or 2nd."""
    return is_multiplier(unit) or bool(_KNOWN.fullmatch(unit))
