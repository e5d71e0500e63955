import pytest
from pydantic import ValidationError

from roomside.audio.tts.settings import TtsSettings


@pytest.mark.parametrize(
    "values",
    [
        {"provider": "wyoming"},
        {"provider": "wyoming", "url": "tcp://host"},
        {"provider": "openai", "url": "host:8000"},
        {"url": "tcp://host:10200"},
        {"provider": "pipecat"},
        {"provider": "pipecat", "service": "os.system"},
    ],
)
def test_inconsistent_provider_settings_are_rejected(values):
    with pytest.raises(ValidationError, match=r"url|service"):
        TtsSettings(**values)
