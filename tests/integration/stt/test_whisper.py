import numpy as np
import pytest
from tokenizers import Tokenizer

from roomside.audio.input.settings import ListeningSettings
from roomside.audio.interfaces import INPUT_SAMPLE_RATE, SpeechError
from roomside.audio.stt import load_transcriber
from roomside.audio.stt.hallucination_filters import split_words
from roomside.audio.stt.settings import SttSettings
from roomside.audio.stt.whisper import search
from roomside.audio.stt.whisper.model_files import SILENCE_FILE, VOCABULARY_FILE, install_onnx_model
from roomside.audio.stt.whisper.runtime import WhisperRuntime
from roomside.audio.stt.whisper.tokenizer import WhisperTokenizer
from tests.support.acoustics import Acoustics, RoomSimulator, synthesize_cough
from tests.support.speech import create_silence, synthesize_speech

COMMAND = "Turn on the kitchen lights."


@pytest.fixture
def whisper(default_models):
    return default_models[0]


def generate_noises():
    random, time = np.random.default_rng(0), np.arange(INPUT_SAMPLE_RATE) / INPUT_SAMPLE_RATE
    for samples in (
        random.normal(0, 0.1, INPUT_SAMPLE_RATE),
        np.sin(600 * time),
        np.sin(9000 * time) * np.exp(-30 * time),
    ):
        yield (8000 * samples).astype(np.int16)
    yield from (create_silence(1), create_silence(0))


@pytest.mark.parametrize(
    ("settings", "language"),
    [
        ({"provider": "faster-whisper"}, "en"),
        ({"model": "openai/whisper-tiny"}, "en-US"),
    ],
    ids=["faster-whisper", "multilingual"],
)
async def test_other_local_models_transcribe_speech_and_reject_noise(settings, language):
    transcriber = load_transcriber(SttSettings(threads=1, **settings), language)
    assert split_words(await transcriber.transcribe(synthesize_speech(COMMAND))) == split_words(COMMAND)
    assert await transcriber.transcribe(next(generate_noises())) == ""
    assert await transcriber.transcribe(next(generate_noises()), ["Frita"]) == ""


def test_noise_yields_no_text_with_hints(whisper):
    assert {whisper.transcribe_blocking(noise, ["Frita", "Bruno"]) for noise in generate_noises()} == {""}


@pytest.mark.parametrize("seed", range(4))
def test_cough_or_knock_yields_no_text(whisper, seed):
    knock = np.random.default_rng(seed).normal(0, 3000, 4000) * np.exp(-np.arange(4000) / 600)
    for samples in (synthesize_cough(seed), knock):
        room = RoomSimulator(Acoustics(seed=seed))
        before = room.capture_audio(create_silence(0.5))
        room.add_near_end_speech(samples)
        assert (
            whisper.transcribe_blocking(
                np.concatenate([before, room.capture_audio(np.zeros(len(samples) + 1000))])
            )
            == ""
        )


@pytest.mark.parametrize("name", ["Frita", "Oscar"])
def test_hinted_name_is_kept_at_the_start_of_a_request(whisper, name):
    assert whisper.transcribe_blocking(
        synthesize_speech(f"{name}, what is the score?"), ["Frita", "Oscar"]
    ).startswith(name)


def test_hints_do_not_leak_into_other_speech(whisper):
    assert split_words(whisper.transcribe_blocking(synthesize_speech(COMMAND), ["Frita"])) == split_words(
        COMMAND
    )


def test_branching_improves_on_greedy_decoding_and_is_never_worse(monkeypatch):
    files = install_onnx_model(None, "en")
    runtime = WhisperRuntime(files.model_directory, 1)
    start = WhisperTokenizer(
        (files.extras_directory / VOCABULARY_FILE).read_text("utf-8"), "en", False
    ).start_tokens
    speech = synthesize_speech("Fold the flour in gently, and pour the mixture into a tin.") / 32768

    def get_log_probability(encoded, branch_count):
        monkeypatch.setattr(search, "MAX_BRANCHES", branch_count)
        decoded = runtime.decode(encoded, start, 40, lambda: False)
        return decoded.mean_log_probability * len(decoded.tokens)

    gains = []
    for seed in range(8):
        noisy = (speech + np.random.default_rng(seed).normal(0, speech.std() * 1.5, len(speech))).astype(
            np.float32
        )
        encoded = np.concatenate(
            [runtime.encode(noisy, 6), np.load(files.extras_directory / SILENCE_FILE)], axis=-2
        )
        gains.append(get_log_probability(encoded, 2) - get_log_probability(encoded, 0))
    assert min(gains) >= 0 and max(gains) > 0, gains


def test_spoken_repetition_is_kept(whisper):
    assert (
        split_words(
            whisper.transcribe_blocking(
                np.concatenate([synthesize_speech("Stop."), create_silence(0.3), synthesize_speech("Stop.")])
            )
        )
        == ["stop"] * 2
    )


@pytest.mark.parametrize(
    ("settings", "language", "cause"),
    [
        ({"model": "/no/such/directory"}, "en", "not a CTranslate2 model"),
        ({"model": "base.en"}, "de", "does not support the language 'de'"),
        ({"model": "bsae"}, "en", "bsae"),
        ({"provider": "faster-whisper", "model": "base.en"}, "de", "does not support the language"),
        (
            {"provider": "pipecat", "service": "pipecat.services.piper.tts.PiperTTSService"},
            "en",
            "not a subclass",
        ),
    ],
)
def test_unusable_model_error_names_the_cause(settings, language, cause):
    with pytest.raises(SpeechError, match=cause):
        load_transcriber(SttSettings(**settings), language)


def test_tokenizer_matches_the_reference_tokenizer():
    files = install_onnx_model(None, "en")
    tokenizer = WhisperTokenizer(
        (files.extras_directory / VOCABULARY_FILE).read_text("utf-8"), "en", is_multilingual=False
    )
    reference = Tokenizer.from_file(str(files.model_directory / "tokenizer.json"))
    text = " Frita, Zoë Müller, 小明, Bartholomew. OK."
    assert (
        tokenizer.encode_prompt(*text[1:-5].split(", "))[1:-2]
        == reference.encode(text, add_special_tokens=False).ids
    )
    assert tokenizer.decode(tokenizer.encode_prompt("<|endoftext|>\n")) == " <|endoftext|>\n. OK."
    assert all(path.stat().st_mode & 0o044 for path in files.model_directory.iterdir())


def test_longest_vocabulary_fits_the_prompt_and_primes_its_first_entry(whisper):
    vocabulary = ListeningSettings(
        vocabulary=["Kathryn", *(f"Lamp {number}" for number in range(55))]
    ).vocabulary
    speech = synthesize_speech("Send a message to Catherine about dinner.")
    assert "Kathryn" not in whisper.transcribe_blocking(speech)
    assert "Kathryn" in whisper.transcribe_blocking(speech, vocabulary)
