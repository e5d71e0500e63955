"""Speaker recognition with a real model, on synthetic voices."""

import asyncio
import json
import shutil

import numpy as np
import pytest

from roomside.audio.input.events import SpeechIgnored, UtteranceEnded
from roomside.audio.interfaces import INPUT_SAMPLE_RATE
from roomside.daemon.config.schema import Config
from roomside.daemon.replay import replay_file
from roomside.daemon.speakers.errors import SpeakerError, SpeakerNotFoundError
from roomside.daemon.speakers.service import SpeakerService
from roomside.daemon.speakers.settings import SpeakerSettings
from tests.support.acoustics import measure_speech_level_db
from tests.support.offline_recognition import OfflineRecognition
from tests.support.speaker_model import ENROLLMENT_TEXT, install_speaker_model
from tests.support.speech import create_silence, synthesize_speech, write_wav

SENTENCES = ("Please tell me about the weather in the morning.", "And how long does it take to drive there?")


def create_service(directory, **settings):
    return SpeakerService(directory, SpeakerSettings(**{"model": str(install_speaker_model()), **settings}))


def create_recording(pcm):
    return lambda: asyncio.sleep(0, np.resize(pcm, 12 * INPUT_SAMPLE_RATE))


@pytest.fixture(scope="module")
def enrolled_directory(tmp_path_factory):
    service = create_service(directory := tmp_path_factory.mktemp("speakers"))

    async def enroll_speakers():
        for name, voice in (("John", "john"), ("Zoë", "kristin")):
            await service.enroll_speaker(name, create_recording(synthesize_speech(ENROLLMENT_TEXT, voice)))

    asyncio.run(enroll_speakers())
    return directory


@pytest.fixture
async def service(tmp_path, enrolled_directory):
    shutil.copy(enrolled_directory / "speakers.json", tmp_path)
    await (service := create_service(tmp_path, agents={"John": "Duke"})).load()
    return service


def run_conversation(service, *voices):
    """Each voice speaks a sentence at the same level. Return the utterances and the ignored speech."""
    harness = OfflineRecognition(lambda *_: "And so on", speaker_recognizer=service.recognizer)
    for index, voice in enumerate(voices):
        pcm = synthesize_speech(SENTENCES[index > 0], voice)
        pcm = (pcm * 10 ** ((-30 - measure_speech_level_db(pcm)) / 20)).astype(np.int16)
        harness.process_audio(np.append(pcm, create_silence(2)))
    return [event for _, event in harness.events if isinstance(event, UtteranceEnded | SpeechIgnored)]


@pytest.mark.parametrize(
    ("caller", "other", "name"),
    [("john", "kristin", "John"), ("kristin", "bryce", "Zoë"), ("bryce", "assistant", None)],
)
def test_caller_is_named_and_another_voice_at_the_same_level_is_ignored(service, caller, other, name):
    request, rejected, ignored, follow_up = run_conversation(service, caller, other, caller)
    assert [(each.speaker, bool(each.text)) for each in (request, follow_up)] == [(name, True)] * 2
    assert (rejected.text, rejected.speaker) == ("", None)
    assert abs(ignored.level_db) < 2 and ignored.score < 0.5


async def test_replay_uses_the_enrolled_speakers(service, tmp_path, default_models):
    clips = [synthesize_speech(SENTENCES[0]), create_silence(2), synthesize_speech(SENTENCES[1], "kristin")]
    path = write_wav(tmp_path / "room.wav", np.concatenate(clips))
    config = Config(state_dir=tmp_path, wake={"word": "none"}, speakers=service.settings)
    texts = [event.text async for event in replay_file(path, config, default_models[0]) if event.text]
    assert texts == [SENTENCES[0]]


async def test_deletion_erases_the_embedding_and_the_last_one_disables_recognition(service, tmp_path):
    assert [(each.name, each.agent) for each in service.list_speakers()] == [("John", "Duke"), ("Zoë", None)]
    await service.delete_speaker("john")
    assert run_conversation(service, "john")[0].speaker is None
    await service.delete_speaker("Zoe\N{COMBINING DIAERESIS}")
    assert all(event.text for event in run_conversation(service, "john", "kristin"))
    assert json.loads((tmp_path / "speakers.json").read_text()) == {"version": 1, "speakers": []}
    assert (tmp_path / "speakers.json").stat().st_mode & 0o777 == 0o600
    with pytest.raises(SpeakerNotFoundError):
        await service.delete_speaker("John")


async def test_voiceprint_of_another_model_is_unused_and_a_health_issue(service, tmp_path):
    assert service.get_health_issue() is None
    stored = json.loads((path := tmp_path / "speakers.json").read_text())
    stored["speakers"][0]["model_sha256"] = "0"
    path.write_text(json.dumps(stored))
    await service.load()
    assert service.get_health_issue()[0] == "enrolled with another model: John"
    assert run_conversation(service, "john")[0].speaker is None


@pytest.mark.parametrize("content", ["{", '{"version": 2, "speakers": []}'])
async def test_unreadable_file_is_a_health_issue_and_is_not_overwritten(tmp_path, content):
    (tmp_path / "speakers.json").write_text(content)
    await (service := create_service(tmp_path)).load()
    assert "damaged" in service.get_health_issue()[0]
    with pytest.raises(SpeakerError, match="damaged"):
        await service.enroll_speaker("John", None)
    assert (tmp_path / "speakers.json").read_text() == content


@pytest.mark.parametrize(("content", "cause"), [(None, "No such file"), ("text", "not a WeSpeaker")])
async def test_invalid_model_error_names_the_cause(tmp_path, content, cause):
    if content:
        (tmp_path / "model.onnx").write_text(content)
    with pytest.raises(SpeakerError, match=cause):
        await create_service(tmp_path, model=str(tmp_path / "model.onnx")).enroll_speaker("John", None)


@pytest.mark.parametrize("name", ["", " ", "..", "a/b", "a\x1b", "x" * 65])
async def test_invalid_name_is_rejected_before_recording(tmp_path, name):
    with pytest.raises(SpeakerError, match="name must be"):
        await create_service(tmp_path).enroll_speaker(name, None)


async def test_recording_of_several_people_is_rejected(service):
    voices = ("john", "kristin", "bryce", "assistant", "norman", "kristin")
    pcm = np.concatenate(
        [synthesize_speech(SENTENCES[0], voice)[: 2 * INPUT_SAMPLE_RATE] for voice in voices]
    )
    with pytest.raises(SpeakerError, match="no consistent voice"):
        await service.enroll_speaker("Everyone", create_recording(pcm))
