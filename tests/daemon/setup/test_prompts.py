import io
import os
from pathlib import Path

import pytest

from roomside.daemon.config.schema import load_config
from roomside.daemon.setup.audio import confirm_audio_test
from roomside.daemon.setup.draft import ConfigDraft, SetupError
from roomside.daemon.setup.privacy import configure_privacy
from roomside.daemon.setup.prompts import parse_choices
from tests.support.daemon import make_config

LABELS = ["Frita", "Frita 2", "Basil, the cook", "Zo\u00eb's"]


@pytest.mark.parametrize(
    ("answer", "expected_indexes"),
    [
        ("2", [1]),
        (" 2. ", [1]),
        ("frita", [0]),
        ("Frita 2", [1]),
        ("Basil, the cook", [2]),
        ("zoe\u0308’s", [3]),
        ("3, frita,3", [2, 0]),
        ("4 1", [3, 0]),
        ("Fri", None),
        ("0", None),
        ("9" * 5000, None),
        ("1, nobody", None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_choices_are_parsed_by_number_name_or_unique_prefix(answer, expected_indexes):
    assert parse_choices(answer, LABELS) == expected_indexes


@pytest.mark.parametrize(
    ("levels_db", "expected_default"), [([-120, -120], False), ([-52, -50], False), ([-55, -25], True)]
)
def test_audio_test_defaults_to_no_after_a_flat_meter(monkeypatch, levels_db, expected_default):
    monkeypatch.setattr("sys.stdin", io.StringIO("\n"))
    assert confirm_audio_test(levels_db) is expected_default


@pytest.mark.parametrize(("answers", "is_enabled"), [("\n\n", False), ("y\ny\n", True)])
def test_privacy_settings_need_an_explicit_yes(tmp_path, monkeypatch, answers, is_enabled):
    config = make_config(
        tmp_path,
        wake={"names": True},
        stt={"provider": "wyoming", "url": "tcp://127.0.0.1:9"},
        memory={"stigmem": {"url": "http://127.0.0.1:9"}},
    )
    monkeypatch.setattr("sys.stdin", io.StringIO(answers))
    configure_privacy(draft := ConfigDraft(config))
    assert draft.changes == {
        ("stt",): {"send_unaddressed": is_enabled},
        ("memory", "letta"): {"learn": is_enabled},
    }


def test_no_privacy_question_is_asked_without_a_server(tmp_path):
    configure_privacy(draft := ConfigDraft(make_config(tmp_path, wake={"word": "none"})))
    assert not draft.changes


def test_draft_validates_a_value_that_the_environment_overrides(monkeypatch):
    monkeypatch.setenv("ROOMSIDE_WAKE__WORD", "alexa")
    with pytest.raises(SetupError, match="hey_jarvis"):
        ConfigDraft(load_config(Path(os.devnull))).set_values("wake", word="hey jarvas")
