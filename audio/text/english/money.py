"""Amounts of money."""

import re
import unicodedata

from roomside.audio.text.english.rules import (
    NUMBER,
    NUMBER_START,
    Rule,
    RuleMatch,
    format_count,
    inflect_noun,
    join_alternatives,
)

_DOLLAR_COUNTRIES = {
    "US": "US", "C": "Canadian", "CA": "Canadian", "A": "Australian", "AU": "Australian", "NZ": "New Zealand",
    "HK": "Hong Kong", "S": "Singapore", "SG": "Singapore",
}  # fmt: skip
# The major unit and, if amounts with two decimals are read with it, the minor unit.
_CURRENCIES = {
    symbol: units
    for symbols, units in {
        "$": ("dollar|s", "cent|s"), "€ EUR": ("euro|s", "cent|s"), "£ GBP": ("pound|s", "penny;pence"),
        "¥ JPY": ("yen", ""), "₹ INR Rs Rs.": ("rupee|s", ""), "₩ KRW": ("won", ""), "₽ RUB": ("ruble|s", ""),
        "₺": ("lira", ""), "₪ ILS": ("shekel|s", ""), "₫ VND": ("dong", ""), "₴ UAH": ("hryvnia|s", ""),
        "₦ NGN": ("naira", ""), "₱": ("peso|s", ""), "฿ THB": ("baht", ""), "₿ BTC": ("bitcoin", ""),
        "R$ BRL": ("real;reais", ""), "MX$ MXN": ("Mexican peso|s", ""), "CHF": ("Swiss franc|s", ""),
        "CNY RMB CN¥": ("yuan", ""), "SEK": ("Swedish krona;Swedish kronor", ""), "PLN zł": ("zloty", ""),
        "NOK": ("Norwegian krone;Norwegian kroner", ""), "DKK": ("Danish krone;Danish kroner", ""),
        "ZAR": ("rand", ""),
    }.items()
    for symbol in symbols.split()
} | {
    symbol: (f"{country} dollar|s", "cent|s")
    for prefix, country in _DOLLAR_COUNTRIES.items()
    for symbol in ([f"{prefix}$", f"{prefix}D"] if len(prefix) == 2 else [f"{prefix}$"])
}  # fmt: skip
_SCALES = {
    "k": "thousand", "m": "million", "mm": "million", "mn": "million", "b": "billion", "bn": "billion",
    "t": "trillion", "tn": "trillion",
}  # fmt: skip

_CURRENCY = f"(?:{join_alternatives(_CURRENCIES)})"
_PREFIX = rf"(?:(?<![A-Za-z])|(?=\W)){_CURRENCY}"
_SUFFIX = rf"{_CURRENCY}(?![A-Za-z]| ?\d)"
_SCALE = r"(?:[kKmMBT]|MM| ?[mbt]n)\b| (?:thousand|million|billion|trillion|lakh|crore)\b"
_AMOUNT = (
    rf"(?P<amount>{NUMBER})(?P<scale>{_SCALE})?"
    rf"(?:(?P<to>(?: ?[-–] ?| to )(?P=currency)|[-–])(?P<upper>{NUMBER})(?P<upper_scale>{_SCALE})?)?"
)


def _spell_scale(scale: str) -> str:
    return f" {_SCALES.get(scale.strip().lower(), scale.strip())}" if scale else ""


def _format_amount(number: str, scale: str, currency: str, *, is_attributive: bool) -> str:
    major_unit, minor_unit = _CURRENCIES[currency]
    if is_attributive:
        major_unit, minor_unit = (inflect_noun(unit, is_singular=True) for unit in (major_unit, minor_unit))
    parts = re.fullmatch(r"([\d,]+)\.(\d\d)", number)
    if scale or not parts or not minor_unit:
        return format_count(number + _spell_scale(scale), major_unit)
    major, minor = format_count(parts[1], major_unit), format_count(int(parts[2]), minor_unit)
    if parts[2] == "00":
        return major
    # "99 cents" would lose the currency of any amount that is not in plain dollars or pounds.
    return minor if parts[1] == "0" and currency in "$£" else f"{major} and {minor}"


def _expand_money(match: RuleMatch) -> str:
    currency = match["code"] or match["currency"]
    is_attributive = match.is_attributive
    amount = _format_amount(match["amount"], match["scale"], currency, is_attributive=is_attributive)
    if match["upper"]:
        upper = _format_amount(match["upper"], match["upper_scale"], currency, is_attributive=is_attributive)
        has_decimals = "." in match["amount"] + match["upper"] and not match["upper_scale"]
        amount = f"{amount if has_decimals else match['amount'] + _spell_scale(match['scale'])} to {upper}"
    return f" {amount}{'' if match.after[:1] in '/-' else ' '}"


def _convert_decimal_comma(match: RuleMatch) -> str:
    return f"{match['prefix']}{re.sub('[. ]', ',', match['whole'])}.{match['cents']}"


def _convert_thousands_periods(match: RuleMatch) -> str | None:
    """A single period can also be a decimal point, as in a fuel price of €1.799."""
    is_in_euros = match.before.endswith("€") or re.match(r" ?€", match.after)
    is_grouped = match[0].count(".") > 1 or match[0].endswith("00")
    return match[0].replace(".", ",") if is_in_euros and is_grouped else None


def _name_currency_symbol(match: RuleMatch) -> str | None:
    if match[0] in _CURRENCIES:
        is_sigil = match.after[:1].isalpha()
        return f" {inflect_noun(_CURRENCIES[match[0]][0], is_singular=is_sigil)} "
    return f" {unicodedata.name(match[0], 'currency').lower().removesuffix(' sign')} "


_DECIMAL_COMMA_AMOUNT = r"(?P<whole>\d{1,3}(?:[. ]\d{3})+|\d+),(?P<cents>\d\d?)(?![\d,.]\d|\d)"

SEPARATOR_RULES: list[Rule] = [
    (rf"(?P<prefix>){NUMBER_START}{_DECIMAL_COMMA_AMOUNT}(?= ?{_SUFFIX}| euros?\b)", _convert_decimal_comma),
    (rf"(?P<prefix>{_PREFIX} ?){_DECIMAL_COMMA_AMOUNT}", _convert_decimal_comma),
    (r"(?<![\d.,])[1-9]\d{0,2}(?:\.\d{3})+(?![.,]?\d)", _convert_thousands_periods),
]  # fmt: skip
"""These run first, before a period or comma in an amount is mistaken for something else."""

RULES: list[Rule] = [
    (rf"{NUMBER_START}({NUMBER}(?:[-–]{NUMBER})?(?:{_SCALE})?) ?({_SUFFIX})",
     lambda m: None if re.search(rf"{_CURRENCY} ?$|[$€£][\d.,]+[-–]$", m.before[-20:]) else m[2] + m[1]),
    (rf"(?P<currency>{_PREFIX}) ?{_AMOUNT}"
     r"(?: (?P<code>(?:US|CA|AU|NZ|HK|SG)D|MXN|EUR|GBP|JPY|CNY)\b| (?:dollars|euros|pounds)\b)?",
     _expand_money),
    (rf"{NUMBER_START}(\d\d?)p\b(?!\.)|{NUMBER_START}(\d\d?)p(?=\.(?!m))",
     lambda m: format_count(m[1] or m[2], "penny;pence")),
    (r"\${2,4}(?!\S*\w)", lambda m: f"{len(m[0])} dollar signs"),
    (r"[$£¤¥฿\u20a0-\u20c0]", _name_currency_symbol),
]  # fmt: skip
