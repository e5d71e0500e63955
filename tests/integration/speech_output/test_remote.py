import asyncio
import io
import wave

import numpy as np
import pytest

from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE, SpeechError
from roomside.audio.output.speech_handle import SpeechHandle, SpeechOutcome
from roomside.audio.providers import fallback
from roomside.audio.stt import download_model, load_transcriber
from roomside.audio.stt.settings import SttSettings
from roomside.audio.stt.whisper import model_files
from roomside.audio.tts import load_synthesizer
from roomside.audio.tts.settings import TtsSettings
from roomside.audio.tts.voices import get_default_voice, get_model_file, prepare_voice
from tests.support.processes import find_free_port
from tests.support.speech import VOICES, synthesize_speech
from tests.support.speech_output import open_speech_output, synthesize_audio, transcribe_output, wait_until
from tests.support.speech_servers import encode_wav, generate_tone, run_wyoming_server, serve_openai_endpoint

TONE = generate_tone()
API_KEY = "sk-secret"
QUESTION = "What is the weather like today?"
PIPECAT_SERVICE = "pipecat.services.openai.tts.OpenAITTSService"


def create_transcriber(provider, url, **overrides):
    return load_transcriber(SttSettings(provider=provider, url=url, **{"fallback": False} | overrides), "en")


def create_synthesizer(provider, url=None, **overrides):
    return load_synthesizer(TtsSettings(provider=provider, url=url, **{"fallback": False} | overrides), "en")


@pytest.fixture
def endpoint():
    with serve_openai_endpoint() as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def whisper_url(tmp_path_factory):
    model = model_files.install_ctranslate2_model(None, "en")
    options = ("--model", model, "--language", "en", "--beam-size", "1", "--compute-type", "int8")
    with run_wyoming_server("wyoming-faster-whisper", tmp_path_factory.mktemp("whisper"), *options) as url:
        yield url


@pytest.fixture(scope="module")
def piper_url(tmp_path_factory):
    data_directory, model = tmp_path_factory.mktemp("piper"), get_model_file(VOICES["john"])
    for name in (model.name, f"{model.name}.json"):
        (data_directory / name).symlink_to(model.with_name(name))
    with run_wyoming_server("wyoming-piper", data_directory, "--voice", VOICES["john"]) as url:
        yield url


async def test_real_wyoming_servers_synthesize_and_transcribe(piper_url, whisper_url):
    synthesizer, transcriber = (
        create_synthesizer("wyoming", piper_url, timeout_seconds=120),
        create_transcriber("wyoming", whisper_url, timeout_seconds=120),
    )
    async with open_speech_output(synthesizer) as harness:
        pcm = await harness.play_speech(
            SpeechHandle("What is the **weather** like today?", voice=VOICES["john"])
        )
    assert "weather" in await transcribe_output(transcriber, pcm)
    assert "weather" in await transcriber.transcribe(synthesize_speech(QUESTION), ["Frita"])
    assert synthesizer.get_health_issue() is transcriber.get_health_issue() is None


async def test_unknown_wyoming_voice_is_named_in_the_error(piper_url):
    with pytest.raises(SpeechError, match="nobody"):
        await synthesize_audio(
            create_synthesizer("wyoming", piper_url, voice="nobody", timeout_seconds=120), "Hello."
        )


async def test_openai_speech(endpoint):
    synthesizer = create_synthesizer(
        "openai", endpoint.url, api_key=API_KEY, model="kokoro", voice="nova", speed=1.2
    )
    assert np.array_equal(await synthesize_audio(synthesizer, "Hello."), TONE)
    async with open_speech_output(synthesizer) as harness:
        await harness.play_speech(speech := SpeechHandle("Again.", voice="echo"))
    assert speech.outcome is SpeechOutcome.COMPLETED
    first, second = endpoint.requests
    assert first == {
        "path": "/v1/audio/speech",
        "key": f"Bearer {API_KEY}",
        "model": "kokoro",
        "input": "Hello.",
        "voice": "nova",
        "speed": 1.2,
        "response_format": "wav",
    }
    assert second["voice"] == "echo"


@pytest.mark.parametrize("sample_rate", [16_000, 22_050, 44_100])
async def test_openai_speech_keeps_its_duration_and_pitch_at_any_sample_rate(endpoint, sample_rate):
    endpoint.sample_rate = sample_rate
    pcm = await synthesize_audio(create_synthesizer("openai", endpoint.url), "Hello.")
    assert len(pcm) == len(TONE)
    assert np.abs(pcm - TONE)[100:-100].max() < 100


async def test_openai_stereo_speech_is_downmixed(endpoint):
    endpoint.response = (200, "audio/x-wav", encode_wav(TONE, channel_count=2))
    assert np.array_equal(await synthesize_audio(create_synthesizer("openai", endpoint.url), "Hello."), TONE)


async def test_openai_transcription(endpoint):
    pcm = synthesize_speech(QUESTION)
    assert (
        await create_transcriber("openai", endpoint.url).transcribe(pcm, ["Frita", "Otto"]) == "Hello there."
    )
    (request,) = endpoint.requests
    assert (request["path"], request["key"]) == ("/v1/audio/transcriptions", None)
    assert (request["model"], request["language"], request["prompt"]) == (b"whisper-1", b"en", b"Frita, Otto")
    with wave.open(io.BytesIO(request["file"])) as file:
        assert (file.getframerate(), file.readframes(len(pcm) + 1)) == (16_000, pcm.tobytes())


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ((401, "application/json", f"bad key {API_KEY}".encode()), "rejected the api_key"),
        ((503, "text/plain", b""), "503 Service Unavailable"),
        ((200, "text/html", b"<html>Welcome</html>"), "not a WAV file|invalid response"),
        ("hang", "timed out"),
    ],
)
async def test_failure_reports_its_cause_without_the_key_until_recovery(endpoint, response, cause):
    options = {"api_key": API_KEY, "timeout_seconds": 0.2 if response == "hang" else 60}
    synthesizer, transcriber = (
        create_synthesizer("openai", endpoint.url, **options),
        create_transcriber("openai", endpoint.url, **options),
    )
    for provider, send_request in (
        (synthesizer, lambda: synthesize_audio(synthesizer, "Hi.")),
        (transcriber, lambda: transcriber.transcribe(TONE)),
    ):
        endpoint.response = response
        with pytest.raises(SpeechError, match=cause) as caught:
            await send_request()
        assert provider.get_health_issue()[0] == str(caught.value)
        assert API_KEY not in str(caught.value)
        if response != "hang":
            endpoint.response = None
            await send_request()
            assert provider.get_health_issue() is None


@pytest.mark.parametrize(
    "template", ["wyoming tcp://127.0.0.1:{}", "openai http://me:hidden@127.0.0.1:{}/v1"]
)
async def test_unreachable_server_is_named_in_the_error(template):
    port = find_free_port()
    with pytest.raises(SpeechError, match=f"at 127.0.0.1:{port} cannot be reached: Connection refused"):
        await synthesize_audio(create_synthesizer(*template.format(port).split()), "Hi.")


async def test_wyoming_url_of_an_http_server_raises(endpoint):
    with pytest.raises(SpeechError, match="speech server at"):
        await synthesize_audio(
            create_synthesizer("wyoming", endpoint.url.replace("http", "tcp").removesuffix("/v1")), "Hi."
        )


async def test_fallback_models_are_used_until_the_server_recovers(endpoint, monkeypatch):
    prepare_voice(get_default_voice("en"))
    download_model(SttSettings(), "en")
    synthesizer = create_synthesizer("openai", endpoint.url, fallback=True, voice="nova")
    transcriber = create_transcriber("openai", endpoint.url, fallback=True)
    endpoint.response = (500, "text/plain", b"")
    for _ in range(2):
        assert "weather" in await transcribe_output(
            transcriber, await synthesize_audio(synthesizer, QUESTION, "echo")
        )
    assert len(endpoint.requests) == 2, "the second turn did not wait for the server"
    assert all(
        "local fallback model" in provider.get_health_issue()[0] for provider in (synthesizer, transcriber)
    )

    endpoint.response = None
    monkeypatch.setattr(fallback, "PROBE_INTERVAL_SECONDS", 0)
    await transcribe_output(transcriber, await synthesize_audio(synthesizer, "Hello."))
    await wait_until(lambda: not synthesizer.get_health_issue() and not transcriber.get_health_issue())
    assert await transcribe_output(transcriber, await synthesize_audio(synthesizer, "Hi.")) == "hello there"


async def test_missing_fallback_model_is_not_downloaded(endpoint, monkeypatch, tmp_path):
    monkeypatch.setenv("ROOMSIDE_MODELS_DIR", str(tmp_path))
    endpoint.response = (500, "text/plain", b"")
    synthesizer = create_synthesizer("openai", endpoint.url, fallback=True)
    with pytest.raises(SpeechError, match="500"):
        await synthesize_audio(synthesizer, "Hi.")
    assert "roomside models pull" in synthesizer.get_health_issue()[1]
    assert not list(tmp_path.iterdir())


async def test_pipecat_service_handles_concurrent_requests_and_recovers(endpoint):
    options = {"api_key": API_KEY, "options": {"base_url": endpoint.url}, "timeout_seconds": 60}
    synthesizer = create_synthesizer("pipecat", service=PIPECAT_SERVICE, voice="nova", **options)
    results = await asyncio.gather(
        synthesize_audio(synthesizer, "One."), synthesize_audio(synthesizer, "Two.", "echo")
    )
    assert all(np.array_equal(pcm, TONE) for pcm in results)
    assert {(each["input"], each["voice"]) for each in endpoint.requests} == {
        ("One.", "nova"),
        ("Two.", "echo"),
    }

    abandoned = synthesizer.synthesize("Never mind.")
    await anext(abandoned)
    await abandoned.aclose()
    endpoint.response = (400, "application/json", b"{}")
    with pytest.raises(SpeechError, match=r"OpenAITTSService failed.*400"):
        await synthesize_audio(synthesizer, "Three.")
    endpoint.response = None
    assert len(await synthesize_audio(synthesizer, "Four.")) == OUTPUT_SAMPLE_RATE // 2


@pytest.mark.parametrize(
    ("service", "cause"),
    [
        ("pipecat.services.nothing.tts.Service", "cannot load"),
        ("pipecat.services.openai.stt.OpenAISTTService", "not a subclass of TTSService"),
        ("pipecat.services.piper.tts.PiperHttpTTSService", "base_url"),
    ],
)
def test_invalid_pipecat_service_raises_at_load(service, cause):
    with pytest.raises(SpeechError, match=cause):
        create_synthesizer("pipecat", service=service)
