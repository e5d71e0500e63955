from datetime import date, datetime, time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roomside.audio.tts.voices import DEFAULT_VOICES
from roomside.daemon.intents.commands import (
    Broadcast,
    ChangeItems,
    ItemAction,
    ItemSelector,
    MuteMicrophone,
    RepeatSpeech,
    ReportClock,
    SetVolume,
    StartTimer,
)
from roomside.daemon.intents.phrases import Phrases, PhraseSettings
from roomside.daemon.intents.recognizer import CommandRecognizer
from tests.support.intent_samples import score_package_sentences

RECOGNIZER = CommandRecognizer(Phrases())
FRIDAY_NOON = datetime(2027, 1, 15, 12)


def recognize_text(text, recognizer=RECOGNIZER):
    recognition = recognizer.recognize_command(text, ["kitchen", "Living Room"])
    return recognition and recognition.command


def change_timer(action, seconds=0, **selector):
    return ChangeItems(ItemAction[action], ItemSelector("timer", **selector), seconds)


@pytest.mark.parametrize(
    ("duration", "expected_seconds"),
    [
        ("an hour and a half", 5400),
        ("ninety seconds", 90),
        ("2.5 minutes", 150),
        ("two point five minutes", 150),
        ("half an hour", 1800),
        ("a quarter of an hour", 900),
        ("three quarters of an hour", 2700),
        ("one and a half hours", 5400),
        ("1 hour and 20 minutes", 4800),
        ("an hour and a quarter", 4500),
        ("twenty-five minutes", 1500),
        ("a hundred and twenty seconds", 120),
        ("180 mins", 10_800),
        ("a minute", 60),
        ("1 hour, 2 minutes and 3 seconds", 3723),
    ],
)
def test_durations(duration, expected_seconds):
    assert recognize_text(f"Set a timer for {duration}.") == StartTimer(expected_seconds)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Set a 10-minute timer for the pasta, please.", StartTimer(600, "pasta")),
        ("Pasta timer for ten minutes", StartTimer(600, "pasta")),
        ("Set a second timer for 5 minutes.", StartTimer(300, "second")),
        ("Set a twenty-second timer", StartTimer(20)),
        ("Wake me up in twenty minutes.", StartTimer(1200)),
        ("How long is left on the pasta sauce timer?", change_timer("REPORT", name="pasta sauce")),
        ("Add two minutes to the 10 minute timer.", change_timer("EXTEND", 120, duration_seconds=600)),
        ("Take 30 seconds off my timer", change_timer("EXTEND", -30)),
        ("Pause the living room timer.", change_timer("PAUSE", room="Living Room")),
        ("Resume the timer", change_timer("RESUME")),
        ("Cancel all of my timers.", change_timer("CANCEL", is_all=True)),
        ("Stop my eggs timer", change_timer("CANCEL", name="eggs")),
        ("Turn off the alarm.", ChangeItems(ItemAction.CANCEL, ItemSelector("alarm"))),
        ("Skip the next alarm", ChangeItems(ItemAction.SKIP, ItemSelector("alarm"))),
        ("Snooze for five more minutes", ChangeItems(ItemAction.SNOOZE, ItemSelector(None), 300)),
        ("What time is it?", ReportClock("time")),
        ("What day is it today?", ReportClock("date")),
        ("Can you repeat that?", RepeatSpeech()),
        ("Stop listening for half an hour.", MuteMicrophone(1800)),
        ("Louder, please.", SetVolume(15, is_relative=True)),
        ("Turn the volume down", SetVolume(-15, is_relative=True)),
        ("Set the volume to 40%.", SetVolume(40)),
        ("Volume seventy-five percent", SetVolume(75)),
        ("Volume five.", SetVolume(50)),
        ("Set the volume to 5 percent", SetVolume(5)),
        ("Max volume", SetVolume(100)),
        (
            "Tell the kitchen that dinner's ready in five minutes!",
            Broadcast("dinner's ready in five minutes!", "kitchen"),
        ),
        ("Announce that Ana is here.", Broadcast("Ana is here.")),
        ("Tell everyone to come down", Broadcast("to come down")),
    ],
)
def test_commands(text, expected):
    assert recognize_text(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Set a timer for the pasta and add basil to my list.",
        "Set a 10 minute timer for the pasta and add basil to my list.",
        "Set a timer.",
        "Turn off the lights in five minutes.",
        "How do I set a timer for 5 minutes?",
        "Don't cancel the timer.",
        "Don't set a timer for five minutes.",
        "Cancel the timer and the alarm",
        "Set the TV volume to 40",
        "What is the volume of a sphere?",
        "What time is it in Tokyo?",
        "Tell the dentist that I am late",
        "Set an alarm for an hour before my flight",
        "Set an alarm for 25:00",
        "Set an alarm for 7 on February 30th",
        "Set an alarm for tomorrow",
        "Wake me up when September ends",
    ],
)
def test_other_sentences_are_left_to_the_agent(text):
    assert recognize_text(text) is None


@pytest.mark.parametrize(
    ("text", "expected_time", "expected_date", "expected_weekdays"),
    [
        ("Set an alarm for 7:30 a.m.", time(7, 30), None, None),
        ("Set an alarm for 7.30pm", time(19, 30), None, None),
        ("Set an alarm for seven.", time(19), None, None),
        ("Wake me up at seven.", time(7), None, None),
        ("Wake me at 630 tomorrow", time(6, 30), date(2027, 1, 16), None),
        ("Set an alarm for half past six in the morning", time(6, 30), None, None),
        ("Set an alarm for quarter to one pm", time(12, 45), None, None),
        ("Alarm for ten to twelve tonight", time(23, 50), None, None),
        ("Set an alarm for six oh five am", time(6, 5), None, None),
        ("Set an alarm for seven forty-five tomorrow morning", time(7, 45), date(2027, 1, 16), None),
        ("Set an alarm for noon on Monday", time(12), date(2027, 1, 18), None),
        ("Set an alarm for 9 on Friday", time(9), date(2027, 1, 22), None),
        ("Set an alarm for March 3rd at 3 o'clock", time(15), date(2027, 3, 3), None),
        ("Set an alarm for the second of January at 08:15", time(8, 15), date(2028, 1, 2), None),
        ("Set an alarm for 6:45 on weekdays", time(6, 45), None, {0, 1, 2, 3, 4}),
        ("Wake me up every day at 7", time(7), None, set(range(7))),
        ("Set an alarm for 8 pm every Monday and Thursday", time(20), None, {0, 3}),
        ("Set an alarm for May twenty-second at 6 pm", time(18), date(2027, 5, 22), None),
        ("Set a 9 am alarm", time(9), None, None),
    ],
)
def test_alarm_times(text, expected_time, expected_date, expected_weekdays):
    when = recognize_text(text).when
    assert when.resolve_time(FRIDAY_NOON) == (expected_time, expected_date)
    assert (when.weekdays if when.is_repeating else None) == expected_weekdays


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("de", "Stelle einen Timer auf fünf Minuten.", StartTimer(300)),
        ("fr", "Mets un minuteur de 5 minutes", StartTimer(300)),
        ("es", "Pon un temporizador de cinco minutos.", StartTimer(300)),
        ("nl", "Zet een timer voor 5 minuten", StartTimer(300)),
        ("de", "Lautstärke auf vierzig Prozent", SetVolume(40)),
        ("fr", "Quelle heure est-il ?", ReportClock("time")),
    ],
)
def test_other_languages(language, text, expected):
    assert recognize_text(text, CommandRecognizer(Phrases(language))) == expected


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("de", "Weck mich morgen um 6 Uhr 30"),
        ("fr", "Réveille-moi demain à 6h30"),
        ("es", "Despiértame mañana a las 6:30"),
    ],
)
def test_alarms_in_other_languages(language, text):
    when = recognize_text(text, CommandRecognizer(Phrases(language))).when
    assert when.resolve_time(FRIDAY_NOON) == (time(6, 30), date(2027, 1, 16))


@pytest.mark.parametrize("language", [*DEFAULT_VOICES, "xx"])
def test_grammar_loads_for_each_language_with_a_voice(language):
    phrases = Phrases(language)
    text = f"{phrases.get_entries('volume')[0][0]} 40"
    assert recognize_text(text, CommandRecognizer(phrases)) == SetVolume(40)


def test_word_lists_of_the_config_add_sentences():
    word_lists = {"louder": ["crank it"], "volume": ["loudness *"], "cancel_timer": ["kill * countdown"]}
    recognizer = CommandRecognizer(Phrases("en", PhraseSettings(hear=word_lists)))
    assert recognize_text("Crank it!", recognizer) == SetVolume(15, is_relative=True)
    assert recognize_text("Loudness thirty", recognizer) == SetVolume(30)
    assert recognize_text("Kill the pasta countdown", recognizer) == change_timer("CANCEL", name="pasta")


def test_sentences_sampled_from_the_package_give_the_right_slots():
    assert score_package_sentences(seed=1, sentence_count=150) == []


ALARM_WORDS = "set an alarm timer for at 7 99 0 half past to and a hour pm every march"


@given(st.lists(st.sampled_from(ALARM_WORDS.split())))
def test_no_word_sequence_raises(words):
    command = recognize_text(" ".join(["set an alarm", *words]))
    if hasattr(command, "when"):
        assert isinstance(command.when.resolve_time(FRIDAY_NOON)[0], time)
