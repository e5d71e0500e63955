from functools import partialmethod

import pytest


@pytest.fixture(scope="session")
def default_models():
    """The default transcriber and synthesizer, loaded once.

    Piper is then deterministic in this process: its randomness occasionally makes a reply unrecognizable.
    """
    from roomside.audio.tts.engine import StreamingPiperVoice
    from roomside.daemon.config.schema import Config
    from roomside.daemon.speech_models import load_speech_models

    with pytest.MonkeyPatch.context() as patch:
        generate_waveform = partialmethod(StreamingPiperVoice.generate_waveform, is_deterministic=True)
        patch.setattr(StreamingPiperVoice, "generate_waveform", generate_waveform)
        yield load_speech_models(Config())


@pytest.fixture
def open_room(tmp_path, default_models):
    """`async with open_room(letta=agent.settings) as harness:`"""
    from tests.support.room_harness import open_room_harness

    return lambda **sections: open_room_harness(tmp_path, default_models, **sections)
