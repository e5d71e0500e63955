"""`python -m scripts.demo`, as `scripts/run` starts it, with a real App Server."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import soundfile

from roomside.audio.model_cache import get_models_directory
from tests.support import tools
from tests.support.letta_model import scripted_model
from tests.support.speech import create_silence, synthesize_speech
from tests.support.speech_output import transcribe_output

DEMO_COMMAND = [sys.executable, "-m", "scripts.demo"]
ROOT = Path(__file__).parents[2]


async def test_demo_without_settings_or_sound_card_writes_a_spoken_answer(tmp_path, default_models):
    (tmp_path / "no-cards.conf").write_text("pcm.!default { type hw card 31 }")
    env = {**os.environ, "ALSA_CONFIG_PATH": str(tmp_path / "no-cards.conf")}
    result = subprocess.run(
        [*DEMO_COMMAND, "--out", tmp_path], cwd=ROOT, env=env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "only a demo" in result.stdout
    assert "Paris" in result.stdout
    samples, _ = soundfile.read(tmp_path / "answer-1.wav", dtype="int16")
    assert "paris" in await transcribe_output(default_models[0], samples)


def test_demo_with_a_sound_card_uses_the_configured_endpoint_without_shell_or_file_tools(
    tmp_path, sound_card
):
    log = tmp_path / "demo.log"
    with scripted_model() as model, log.open("w") as output:
        env = {
            **sound_card.env,
            "ROOMSIDE_MODELS_DIR": str(get_models_directory()),
            "ROOMSIDE_WAKE__WORD": "none",
            "OPENAI_BASE_URL": model.url,
            "OPENAI_API_KEY": "sk-secret",
        }
        demo = subprocess.Popen(DEMO_COMMAND, cwd=ROOT, env=env, stdout=output, stderr=output)
        try:
            tools.wait_until(lambda: "Ready" in log.read_text() or demo.poll() is not None, "Ready", 240)
            assert demo.poll() is None, log.read_text()
            children = psutil.Process(demo.pid).children(recursive=True)
            sound_card.play_audio(create_silence(2))
            sound_card.play_audio(synthesize_speech("What is the weather like today?"))
            request = tools.wait_until(lambda: model.scripts[""].requests, "a request")[0]
        finally:
            demo.send_signal(signal.SIGTERM)
            status = demo.wait(60)
    assert "weather" in request.utterance
    assert not {"bash", "read", "write", "edit"} & {tool.lower() for tool in request.tool_names}
    assert status == 0, log.read_text()
    assert "sk-secret" not in log.read_text()
    assert not psutil.wait_procs(children, timeout=30)[1]
