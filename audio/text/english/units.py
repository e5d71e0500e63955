"""Units of measurement, dimensions and magnitude suffixes."""

import re

from roomside.audio.text.english.rules import (
    ABBREVIATION_PERIOD,
    NUMBER,
    NUMBER_START,
    Rule,
    RuleMatch,
    format_count,
    inflect_noun,
    join_alternatives,
)

_SI_PREFIXES = {
    "n": "nano", "µ": "micro", "μ": "micro", "m": "milli", "c": "centi", "d": "deci", "h": "hecto",
    "k": "kilo", "K": "kilo", "M": "mega", "G": "giga", "T": "tera", "P": "peta",
}  # fmt: skip
# Each base unit with the prefixes that are in common use. See `inflect_noun` for the notation.
_PREFIXED_UNITS = {
    "m": ("meter|s", "nµμmck"), "g": ("gram|s", "nµμmk"), "L": ("liter|s", "µμmcd"),
    "l": ("liter|s", "µμmcd"), "s": ("second|s", "nµμm"), "W": ("watt|s", "mkMG"),
    "Wh": ("watt hour|s", "kMGT"), "V": ("volt|s", "mk"), "A": ("amp|s", "µμm"), "Ah": ("amp hour|s", "m"),
    "Hz": ("hertz", "kMG"), "Pa": ("pascal|s", "hkM"), "J": ("joule|s", "kM"), "Ω": ("ohm|s", "kM"),
    "B": ("byte|s", "kKMGTP"), "bit": ("bit|s", "kMG"), "b": ("bit|s", "KMG"),
    "bps": ("bit|s per second", "kKMG"), "mol": ("mole|s", "µμm"), "cal": ("calorie|s", "k"),
}  # fmt: skip
_UNITS = {
    prefix + symbol: _SI_PREFIXES.get(prefix, "") + name
    for symbol, (name, prefixes) in _PREFIXED_UNITS.items()
    for prefix in ("", *prefixes)
} | {
    symbol: name
    for symbols, name in {
        "°C,° C,degrees C,deg C": "degree|s Celsius", "°F,° F,degrees F,deg F": "degree|s Fahrenheit",
        "°,deg": "degree|s", "C": "degree|s Celsius", "F": "degree|s Fahrenheit", "K": "kelvin",
        "°N,° N": "degree|s north", "°S,° S": "degree|s south", "°E,° E": "degree|s east",
        "°W,° W": "degree|s west", "%": "percent", "‰": "per mille", "¢": "cent|s",
        "kph,kmh,KPH": "kilometer|s per hour", "mph,MPH": "mile|s per hour", "kn,kt,kts": "knot|s",
        "mpg,MPG": "mile|s per gallon", "mi": "mile|s", "ft": "foot;feet", "yd,yds": "yard|s",
        "in": "inch;inches", "sqft": "square foot;square feet", "sqm": "square meter|s", "ha": "hectare|s",
        "kms,KM,Km": "kilometer|s", "lb,lbs": "pound|s", "oz": "ounce|s", "fl oz,fl. oz": "fluid ounce|s",
        "kgs,KG,Kg": "kilogram|s", "mcg,ug": "microgram|s", "gal": "gallon|s", "qt": "quart|s",
        "pts": "point|s", "cc": "cubic centimeter|s", "tsp,tsps": "teaspoon|s",
        "tbsp,Tbsp,tbsps,tbs": "tablespoon|s", "doz": "dozen", "pcs": "piece|s", "h,hr,hrs": "hour|s",
        "min,mins": "minute|s", "sec,secs": "second|s", "d": "day|s", "wk,wks": "week|s", "mo,mos": "month|s",
        "yr,yrs": "year|s", "KiB": "kibibyte|s", "MiB": "mebibyte|s", "GiB": "gibibyte|s",
        "TiB": "tebibyte|s", "kwh,KWh": "kilowatt hour|s", "hp": "horsepower", "Nm": "newton meter|s",
        "dB": "decibel|s", "dBm": "decibel milliwatt|s", "mbar": "millibar|s", "atm": "atmosphere|s",
        "psi,PSI": "pound|s per square inch", "mmHg,mm Hg": "millimeter|s of mercury",
        "inHg": "inch of mercury;inches of mercury", "ppm": "part|s per million", "ppb": "part|s per billion",
        "rpm,RPM": "revolution|s per minute", "bpm,BPM": "beat|s per minute", "fps,FPS": "frame|s per second",
        "wpm": "word|s per minute", "lm": "lumen|s", "lx": "lux", "px": "pixel|s", "MP": "megapixel|s",
        "IU": "international unit|s", "ly": "light year|s",
    }.items()
    for symbol in symbols.split(",")
}  # fmt: skip
del _UNITS["b"], _UNITS["bit"], _UNITS["bps"]
_POWERS = {"²": "square", "^2": "square", "sq": "square", "³": "cubic", "^3": "cubic", "cu": "cubic"}
_AMBIGUOUS_SYMBOLS = frozenset(("m", "in", "A", "C", "F", "K", "B", "J", "s", "d", "Ah"))
UNIT_PATTERN = join_alternatives(_UNITS.keys() - _AMBIGUOUS_SYMBOLS | {"m"})
NON_FINAL_ABBREVIATIONS = frozenset("ft lb lbs oz fl sq cu tsp tbsp Tbsp tbs gal qt mi yd".split())  # noqa: SIM905

_UNIT = join_alternatives(_UNITS)
_LABEL_CUES = (
    "seats?|gate|row|room|flat|apartment|unit|suite|platform|terminal|exit|route|bus|line|class|grade|form|section"
    "|figure|table|size|model|number|floor|level|question|step|option|version"
)
_LENGTH_WORDS = "tall|long|high|wide|deep|thick|across|apart|of|by|x|in (?:diameter|length|height|width)"
_TEMPERATURE_CUES = (
    r"bak\w+|roast\w*|oven|(?:pre)?heat\w*|cook\w*|temp\w*|thermostat|fever|highs?|lows?|weather|sunny|cloudy"
    r"|warm\w*|cool\w*|cold\w*|freez\w+|boil\w*|outside|feels|minus|currently|it is|it's|celsius|fahrenheit"
)
_ELECTRICAL_CUES = (
    r"draws?|drawing|current|fuse|breaker|circuit|charg\w+|rated|socket|outlet|supply|volts?|\d+ ?V"
)
_COUNT_NOUNS = "people|users|views|followers|subscribers|viewers|copies|downloads|residents|visitors|years"


def _has_cue(match: RuleMatch, cues: str) -> bool:
    return match.is_preceded_by(cues, 6) or match.is_followed_by(cues)


def _resolve_m(match: RuleMatch) -> str | None:
    """Choose among meters, minutes and million."""
    if match.is_followed_by(_COUNT_NOUNS) or match.is_preceded_by("population", 4):
        return "million"
    if match.is_followed_by("ago|timer|remaining|late|early") or match.is_preceded_by(
        "timer|alarm|wait|snoozed?|takes?|took|lasts?|remind|eta|bake|cook|boil|simmer|rest|ready", 4
    ):
        return "minute|s"
    if (
        match["separator"] == " "
        or match.is_followed_by(
            f"{_LENGTH_WORDS}|away|above|below|from|sprint|race|final|freestyle|pool|cable"
        )
        or match.is_preceded_by("height|length|width|depth|distance|altitude|elevation|waves|ran|swam|by", 4)
        or not re.fullmatch(r"\d\d?", match["number"])
    ):
        return "meter|s"
    return None


def _resolve_unit(match: RuleMatch) -> str | None:
    """Return the unit's name, or None if the symbol probably means something else here."""
    symbol, number = match["unit"], match["number"]
    if match["power"] or match["power_prefix"] or match["denominator"]:
        return _UNITS[symbol]
    if len(symbol) == 1 and symbol.isalpha() and match.is_preceded_by(_LABEL_CUES):
        return None
    match symbol:
        case "m":
            return _resolve_m(match)
        case "in":
            is_unit = (
                match["separator"] == ""
                or (
                    match.is_followed_by(_LENGTH_WORDS)
                    and not match.is_followed_by(r"(?:high|long|deep) (?!and)\w+")
                )
                or match[0].endswith(".")
                or (not number.isdigit() and re.match(r"[.,;)]|$", match.after))
                or match.is_preceded_by("feet|foot|ft|by")
            )
        case "C" | "F":
            is_unit = _has_cue(match, _TEMPERATURE_CUES) or (len(number) > 2 and not match["separator"])
            is_unit = is_unit and not match.is_followed_by("flour|sugar|water|milk|batteries")
        case "A":
            is_unit = _has_cue(match, _ELECTRICAL_CUES) or "." in number
        case "Ah":
            is_unit = True
        case "K":
            is_unit = len(number) > 2 and _has_cue(
                match, r"temperature|kelvin|bulbs?|white|light|boils|melts"
            )
        case "J":
            is_unit = match["separator"] == " " and not re.match(r"\.? [A-Z]", match.after)
        case "d":
            is_unit = match.is_followed_by("ago|left|remaining") or match.is_preceded_by("in|for|last|every")
        case "B" | "s":
            is_unit = False
        case _:
            is_unit = True
    return _UNITS[symbol] if is_unit else None


def _name_denominator(symbol: str, power: str) -> str:
    return f"per {_POWERS.get(power, '')} {inflect_noun(_UNITS[symbol], is_singular=True)}"


def _expand_measure(match: RuleMatch) -> str | None:
    if not (unit := _resolve_unit(match)):
        return None
    number = match["number"]
    is_fraction = bool(re.fullmatch(r"\d\d?/\d+", number))
    is_singular = number == "1" or is_fraction or match["separator"] == "-" or match.is_attributive
    words = [number, _POWERS.get(match["power"] or match["power_prefix"], "")]
    words.append(inflect_noun(unit, is_singular=is_singular))
    if match["denominator"] == "s" and match["denominator_power"]:
        words.append("per second squared")
    elif match["denominator"]:
        words.append(_name_denominator(match["denominator"], match["denominator_power"]))
    return " ".join(filter(None, words))


def _expand_magnitude(match: RuleMatch) -> str | None:
    suffix = match[2]
    is_count = (
        "." in match[1]
        or match.is_followed_by(_COUNT_NOUNS)
        or match.is_preceded_by("population|about|over|nearly|worth", 3)
        or (match.is_followed_by_plural and not (suffix == "K" and match[1] in "248"))
    )
    is_name = suffix == "K" and match.is_preceded_by("an?|the|your|first") and not match.is_followed_by_plural
    if is_name:  # a race or a screen resolution
        return None
    if match.is_preceded_by(_LABEL_CUES) or not (
        is_count or (suffix in ("k", "bn") and not match.is_attributive)
    ):
        return None
    return f"{match[1]} { {'k': 'thousand', 'm': 'million', 'b': 'billion'}[suffix[0].lower()] }"


def _expand_dimensions(match: RuleMatch) -> str | None:
    if re.match(r" ?=| (?:is|equals|makes) \d", match.after) or match[0].startswith("0x"):
        return None
    if match.is_followed_by("[mk]?g|mcg|m?[lL]|oz"):  # a count of doses or packs
        return re.sub(" ?[x×] ?", " times ", match[0])
    is_size = " " not in match[0] or re.search(r"[a-wyz\"']", match[0]) or re.match(r" ?[a-z\"]", match.after)
    return re.sub(r"(?<=[\d\"'a-z]) ?[x×] ?(?=\d)", " by ", match[0]) if is_size else None


def _expand_prime_mark(match: RuleMatch) -> str | None:
    """A closing quotation mark after a number is not a unit."""
    mark = match[2]
    opening_marks = '"“' if mark in '"”' else "'‘"
    if mark not in "′″" and re.search(rf"(?:^|[\s(])[{opening_marks}]", match.before):
        return None
    unit = "inch;inches" if mark in '"”″' else "foot;feet"
    return f"{match[1]} {inflect_noun(unit, is_singular=match[1] == '1' or match.is_attributive)}"


_POWER = r"[²³]|\^[23]"
_QUANTITY = rf"(?:\d+ )?\d+/\d+|{NUMBER}"

RULES: list[Rule] = [
    (r"(?:(?<=\d )|(?<=[\d/]))([ck]?m|mm|ft)([23])\b", r"\1^\2"),  # 40 m2
    (rf"{NUMBER_START}(\d{{1,3}}),(\d\d?)(?= ?(?:{UNIT_PATTERN})(?!\w))", r"\1.\2"),  # a decimal comma
    (r"\b(\d)['’′] ?(\d\d?)(?:[\"”″]|''|\b)", r"\1 foot \2"),
    (rf"{NUMBER_START}{NUMBER}(?:(?: ?(?:[cm]?m|in|ft)|[\"'])? ?[x×] ?{NUMBER})+", _expand_dimensions),
    (rf"{NUMBER_START}({_QUANTITY})([\"”″'’′])(?!\w)", _expand_prime_mark),
    (rf"(?<=[\d°]) ?(?:{_UNIT}) ?[-–] ?(?=(?:minus )?{NUMBER} ?(?:{_UNIT})(?!\w))",
     lambda m: re.sub(" ?[-–] ?$", " to ", m[0])),
    (rf"{NUMBER_START}(?P<number>{_QUANTITY})(?P<separator>[ -]?)(?:(?P<power_prefix>sq|cu)\.? ?)?"
     rf"(?P<unit>{_UNIT})(?P<power>{_POWER})?(?:/(?P<denominator>{_UNIT})(?P<denominator_power>{_POWER})?)?"
     rf"(?![\w'’&]|(?<=\w)\.\w|(?<=\b[A-Za-z])-[a-z])(?:(?<=[a-z]){ABBREVIATION_PERIOD})?", _expand_measure),
    (rf"{NUMBER_START}({NUMBER})([kKMB]|bn)\b", _expand_magnitude),
    (rf"/({NUMBER}) (?=kilometers|grams|milliliters)", r" per \1 "),
    (rf"(?:(?<=[a-z]{{3}})/|\bper )({_UNIT})({_POWER})?(?![\w/.]\w|\w)",
     lambda m: f" {_name_denominator(m[1], m[2])}" if m[1] not in ("in", "A", "B", "C", "F", "K", "J")
     and re.search(r"\d (?:[A-Za-z]+ ){0,2}[a-z]* ?$", m.before[-40:]) else None),
    (r"(?<=\w)/(?=(?:second|minute|hour|day|night|week|month|year|person|gallon|liter|litre|mile|serving|each)\b)",
     " per "),
    (r"\b(?:km/h|m/s)\b", lambda m: "kilometers per hour" if m[0] == "km/h" else "meters per second"),
    (r"° ?([CF])\b", lambda m: format_count("", _UNITS[m[1]])),
]  # fmt: skip
