"""Samples sentences, with their slot values, from the home-assistant-intents package's English templates."""

import random

from hassil.expression import Alternative, ListReference, RuleReference, Sequence, TextChunk
from hassil.intents import Intents
from home_assistant_intents import get_intents
from num2words import num2words

from roomside.daemon.intents import commands
from roomside.daemon.intents.commands import ChangeItems, ItemAction, ItemSelector
from roomside.daemon.intents.grammar import PACKAGE_INTENTS
from roomside.daemon.intents.phrases import Phrases
from roomside.daemon.intents.recognizer import CommandRecognizer

WILDCARD_VALUES = {
    "area": ["kitchen", "living room"],
    "timer_name": ["pizza", "tea", "laundry", "boiled eggs"],
    "message": ["dinner is ready", "we leave in ten minutes"],
}
ACTIONS = {
    "HassTimerStatus": ItemAction.REPORT,
    "HassIncreaseTimer": ItemAction.EXTEND,
    "HassDecreaseTimer": ItemAction.EXTEND,
    "HassPauseTimer": ItemAction.PAUSE,
    "HassUnpauseTimer": ItemAction.RESUME,
    "HassCancelTimer": ItemAction.CANCEL,
    "HassCancelAllTimers": ItemAction.CANCEL,
}


def sample_text(expression, rules, slots, rng):
    """Return one expansion of `expression`, and add its slot values to `slots`."""
    match expression:
        case TextChunk():
            return expression.text
        case Alternative():
            return sample_text(rng.choice(expression.items), rules, slots, rng)
        case Sequence():
            return "".join(sample_text(item, rules, slots, rng) for item in expression.items)
        case RuleReference():
            return sample_text(rules[expression.rule_name].expression, rules, slots, rng)
        case ListReference(list_name="timer_half"):
            slots[expression.slot_name] = 30
            return rng.choice(["half", "1/2"])
        case ListReference() if expression.list_name in WILDCARD_VALUES:
            slots[expression.slot_name] = rng.choice(WILDCARD_VALUES[expression.list_name])
            return slots[expression.slot_name]
    number = slots[expression.slot_name] = rng.randint(1, 100)
    return rng.choice([str(number), num2words(number)])


def build_expected_command(intent, slots):
    def sum_seconds(prefix):
        units = {"hours": 3600, "minutes": 60, "seconds": 1}
        return sum(slots.get(prefix + unit, 0) * seconds for unit, seconds in units.items())

    if intent in ACTIONS:
        duration = sum_seconds("start_") or None
        selector = ItemSelector(
            "timer", slots.get("name"), slots.get("area"), duration, is_all="All" in intent
        )
        return ChangeItems(ACTIONS[intent], selector, sum_seconds("") * (-1 if "Decrease" in intent else 1))
    return {
        "HassStartTimer": commands.StartTimer(sum_seconds(""), slots.get("name", "")),
        "HassGetCurrentTime": commands.ReportClock("time"),
        "HassGetCurrentDate": commands.ReportClock("date"),
        "HassBroadcast": commands.Broadcast(slots.get("message")),
    }[intent]


def score_package_sentences(seed, sentence_count):
    """Return the sampled sentences that give a wrong command. Delayed commands are not sampled."""
    package, rng, recognizer = get_intents("en"), random.Random(seed), CommandRecognizer(Phrases())
    intents = Intents.from_dict(package)
    templates = [
        (name, sentence)
        for name in PACKAGE_INTENTS
        for block in intents.intents[name].data
        for sentence in block.sentences
        if "timer_command" not in sentence.text
    ]
    failures = []
    for intent, sentence in rng.choices(templates, k=sentence_count):
        slots = {}
        text = " ".join(sample_text(sentence.expression, intents.expansion_rules, slots, rng).split())
        recognition = recognizer.recognize_command(text, WILDCARD_VALUES["area"])
        if (recognition and recognition.command) != build_expected_command(intent, slots):
            failures.append(text)
    return failures
