"""Tennis scores, as an umpire announces them. Other scores are left to the range rule: "3 to 2"."""

import re

from roomside.audio.text.english.rules import FUNCTION_WORDS, NUMBER_END, NUMBER_START, Rule, RuleMatch

TENNIS_CUE = re.compile(
    r"\b(?:tennis|padel|wimbledon|deuce|tie-?break(?:er)?|(?:break|set|match) points?|to serve|is serving"
    r"|(?:6[-–][0-4]|[0-4][-–]6|7[-–][56]|[56][-–]7), [0-7][-–][0-7]"
    r"|(?:first|second|third|fourth|fifth|final|opening|deciding|straight|the|this) sets?(?! of| up))\b",
    re.IGNORECASE,
)
_OTHER_CONTEST_CUES = (
    r"won|wins?|beat|lost|final|vot\w+|passed|football|rugby|basketball|half-?time|quarter|split"
)
_SET_SCORE = r"[0-7][-–][0-7](?: ?\(\d\d?(?:[-–]\d\d?)?\))?"


def _is_about_tennis(match: RuleMatch) -> bool:
    return match.context.is_about_tennis or bool(TENNIS_CUE.search(match.match.string))


def _could_be_range(match: RuleMatch) -> bool:
    """Whether a noun or unit follows, as in "15-30 minutes", or a quantity's cue word precedes."""
    next_word = re.match(r" ?([a-z]+|[%°])", match.after)
    has_noun = next_word is not None and next_word[1] not in FUNCTION_WORDS | {"lead", "win", "loss"}
    return has_noun or match.is_preceded_by("serves|ages?d?|about|around|between|pages|courts")


def _spell_score(first: str, second: str) -> str:
    names = ["love" if score == "0" else score for score in (first, second)]
    return f"{names[0]} all" if first == second else " ".join(names)


def _expand_point_score(match: RuleMatch) -> str | None:
    first, second = match[1], match[2]
    if _could_be_range(match) and not match.is_followed_by("serving|says"):
        return None
    if not _is_about_tennis(match):
        if first == second == "0" or match.is_preceded_by(_OTHER_CONTEST_CUES, 8):
            return None
        has_score_cue = match.is_preceded_by(r"score|game|serv\w+|trails?|down", 5) or match.is_followed_by(
            r"in (?:the|this) game|on \w+ serve"
        )
        if int(first) < int(second) and not has_score_cue:
            return None
    return "deuce" if first == second == "40" else _spell_score(first, second)


def _is_complete_set(first: int, second: int) -> bool:
    high, low = max(first, second), min(first, second)
    return (high == 6 and low <= 4) or (high == 7 and low in (5, 6))


def _expand_set_scores(match: RuleMatch) -> str | None:
    sets = re.findall(r"(\d)[-–](\d)(?: ?\((\d+)(?:[-–](\d+))?\))?", match[0])
    is_match_result = (len(sets) > 1 or sets[0][2]) and _is_complete_set(int(sets[0][0]), int(sets[0][1]))
    if _could_be_range(match) or not (is_match_result or _is_about_tennis(match)):
        return None
    spoken_sets = []
    for first, second, tiebreak_first, tiebreak_second in sets:
        spoken_sets.append(_spell_score(first, second))
        if tiebreak_first and not tiebreak_second:  # only the loser's points are written
            winner_points = str(max(7, int(tiebreak_first) + 2))
            points = (winner_points, tiebreak_first) if first > second else (tiebreak_first, winner_points)
            spoken_sets.append(f"tiebreak {_spell_score(*points)}")
        elif tiebreak_first:
            spoken_sets.append(f"tiebreak {_spell_score(tiebreak_first, tiebreak_second)}")
    return ", ".join(spoken_sets)


_SCORE_START = rf"{NUMBER_START}(?<![-–$€£])"

RULES: list[Rule] = [
    (r"\b(?:AD|Ad)[-–]40\b", "advantage server"),
    (r"\b40[-–](?:AD|Ad)\b", "advantage receiver"),
    (r"\b(15|30|40)[-–]((?i:love|all))\b|\b((?i:love))[-–](15|30|40)\b", lambda m: re.sub("[-–]", " ", m[0])),
    (rf"{_SCORE_START}(0|15|30|40)(?:[-–]| [-–] )(0|15|30|40){NUMBER_END}(?![-–]\d)", _expand_point_score),
    (rf"{_SCORE_START}{_SET_SCORE}(?:,? {_SET_SCORE})*{NUMBER_END}(?![-–]\d)", _expand_set_scores),
]
