"""`roomside ask`, as a user runs it."""

import json

import numpy as np
import pytest
import soundfile
import soxr
from rapidfuzz.fuzz import ratio

from tests.support.daemon import run_roomside, write_config
from tests.support.letta import Reply
from tests.support.speech import create_silence, synthesize_speech, write_wav

ALTERNATIVE_PROVIDERS = {"stt": {"provider": "faster-whisper"}, "tts": {"voice": "en_US-john-medium"}}


def test_ask_prints_the_answer_and_approves_only_with_the_yes_option(letta, tmp_path):
    tool, output_path = letta.create_file_tool(requires_approval=True), tmp_path / "list.txt"
    agent = letta.create_agent(tools=[tool])
    write = Reply("Let me see.", [(tool, {"path": str(output_path), "text": "milk"})])
    agent.script.queue_replies(write, "Left alone.", write, "Added \x1b[31mmilk.", Reply(status=400))
    ask = ("ask", "Add milk", "--config", write_config(tmp_path, letta=agent.settings))

    denied = run_roomside(*ask)
    assert (denied.returncode, denied.stdout, output_path.exists()) == (0, "Left alone.\n", False)
    assert "pass --yes" in denied.stderr
    approved = run_roomside(*ask, "--yes")
    assert (
        output_path.read_text() == "milk\n" and "Added" in approved.stdout and "\x1b" not in approved.stdout
    )
    failed = run_roomside(*ask)
    assert failed.returncode == 1 and failed.stderr.startswith("roomside: model_error")


@pytest.mark.parametrize("providers", [{}, ALTERNATIVE_PROVIDERS], ids=["default", "alternative"])
async def test_ask_wav_sends_one_turn_with_any_configured_provider(
    letta, tmp_path, default_models, providers
):
    agent = letta.create_agent()
    agent.script.queue_replies("The **weather** will be sunny tomorrow morning.")
    question, answer = tmp_path / "in.wav", tmp_path / "out.wav"
    write_wav(
        question,
        np.concatenate(
            [
                synthesize_speech("It is dark in here."),
                create_silence(3),
                synthesize_speech("Turn on the light."),
            ]
        ),
    )
    config = write_config(tmp_path, letta=agent.settings, **providers)

    result = run_roomside("ask", "--wav", question, "--out", answer, "--json", "--config", config)

    assert result.returncode == 0, result.stderr
    turn = json.loads(result.stdout)
    assert "dark" in turn["text"] and "light" in turn["text"]
    assert [model_request.utterance for model_request in agent.script.requests] == [turn["text"]]
    samples, rate = soundfile.read(answer, dtype="int16")
    transcript = await default_models[0].transcribe(soxr.resample(samples, rate, 16_000))
    # Piper's output is random, so the transcript may differ slightly.
    assert ratio(transcript, "The weather will be sunny tomorrow morning.") > 70, transcript


def test_ask_wav_without_speech_sends_no_request(letta, tmp_path):
    agent = letta.create_agent()
    write_wav(
        noise := tmp_path / "noise.wav", np.random.default_rng(0).normal(0, 900, 48_000).astype(np.int16)
    )
    result = run_roomside("ask", "--wav", noise, "--config", write_config(tmp_path, letta=agent.settings))
    assert (result.returncode, result.stderr) == (1, "roomside: the recording holds no words\n")
    assert agent.script.requests == []
