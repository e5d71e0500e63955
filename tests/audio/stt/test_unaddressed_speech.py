import numpy as np
import pytest

from roomside.audio.interfaces import SpeechError
from roomside.audio.providers.stt import RemoteTranscriber

PCM = np.ones(1600, np.int16)


class FakeTranscriber:
    def __init__(self, text):
        self.text, self.request_count = text, 0

    async def transcribe(self, *_):
        self.request_count += 1
        return self.text


@pytest.mark.parametrize(
    ("is_addressed", "send_unaddressed", "expected"),
    [(True, False, "remote"), (False, False, "local"), (False, True, "remote")],
)
async def test_unaddressed_speech_is_sent_only_after_opt_in(is_addressed, send_unaddressed, expected):
    client = FakeTranscriber("remote")
    transcriber = RemoteTranscriber(
        client, "en", lambda: FakeTranscriber("local"), send_unaddressed=send_unaddressed
    )
    assert await transcriber.transcribe(PCM, (), is_addressed) == expected
    assert client.request_count == (expected == "remote")


async def test_unaddressed_speech_without_a_local_model_is_refused():
    client = FakeTranscriber("remote")
    transcriber = RemoteTranscriber(client, "en", None)
    with pytest.raises(SpeechError, match="send_unaddressed"):
        await transcriber.transcribe(PCM, (), False)
    assert client.request_count == 0
    assert "models pull" in transcriber.get_health_issue()[1]
