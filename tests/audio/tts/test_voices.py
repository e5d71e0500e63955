import pytest

from roomside.audio.interfaces import SpeechError
from roomside.audio.tts.providers import list_piper_voices
from roomside.audio.tts.settings import TtsSettings
from roomside.audio.tts.voices import DEFAULT_VOICES, get_repository_paths


def test_each_default_voice_matches_its_language():
    for language, voice in DEFAULT_VOICES.items():
        assert get_repository_paths(voice)[0].startswith(f"{language}/")
    assert list_piper_voices(TtsSettings(), "de", []) == ["de_DE-thorsten-medium"]
    with pytest.raises(SpeechError, match=r"set tts\.voice"):
        list_piper_voices(TtsSettings(), "xx", [])
