"""Starts a local Letta with a demo agent, and talks to it: in the room, or through WAV files."""

import argparse
import asyncio
import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import numpy as np
import soundfile

from roomside.audio import model_cache
from roomside.audio.device.discovery import DeviceError, list_devices, select_device
from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE, SpeechError
from roomside.audio.tts.local import PiperSynthesizer
from roomside.audio.tts.voices import get_default_voice
from scripts.demo import endpoint
from scripts.demo.small_model import SmallModel
from tests.support import app_server

PERSONA = "You are a helpful voice assistant. Answer in one short sentence."
QUESTIONS = ("What is the capital of France?", "Which river flows through that city?")
ROOMSIDE_EXECUTABLE = Path(sys.executable).with_name("roomside")


def main():
    parser = argparse.ArgumentParser(prog="python -m scripts.demo", description=__doc__)
    parser.add_argument("--files", action="store_true", help="use WAV files even if there is a sound card")
    parser.add_argument(
        "--out", type=Path, default=Path("build/demo"), help="the directory for the WAV files"
    )
    arguments = parser.parse_args()
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    sys.stdout.reconfigure(line_buffering=True)

    print("No Letta server is configured, so this is a demo. `scripts/run setup` connects your own.")
    try:
        with ExitStack() as stack:
            options = ["--config", start_agent(stack)]
            subprocess.run(
                [ROOMSIDE_EXECUTABLE, "models", "pull", *options], check=True, stdout=subprocess.DEVNULL
            )
            if arguments.files or not has_sound_card():
                return run_wav_conversation(options, arguments.out)
            return run_daemon(options)
    except subprocess.CalledProcessError as error:
        return error.returncode  # The CLI has printed the cause.
    except (RuntimeError, SpeechError, OSError) as error:
        return f"The demo failed: {error}"
    except KeyboardInterrupt:
        return 130


def start_agent(stack):
    """Start Letta, create the agent and return a config file for it. `stack` owns every resource."""
    model_url, key, model = get_configured_endpoint() or start_local_endpoint(stack)
    print("Starting a private Letta App Server. Its agent has no shell or file tools, and is not kept.")
    token = secrets.token_urlsafe()
    url = stack.enter_context(
        app_server.run_app_server(model_cache.get_models_directory().with_name("demo"), token, model_url, key)
    )
    letta = app_server.AppServerClient(url, token)
    body = {"name": "Demo", "system": PERSONA, "model": f"openai-compatible/{model}"}
    agent = letta.send_request("agent_create", body=body)["agent"]["id"]
    with letta.open_socket() as socket:
        started = letta.send_request(
            "runtime_start", socket, agent_id=agent, conversation_id="default", mode="standard"
        )
        letta.send_request("update_toolset", socket, runtime=started["runtime"], toolset_preference="none")

    directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="roomside-demo-")))
    config = directory / "roomside.toml"
    config.write_text(f'state_dir = {json.dumps(str(directory))}\n[letta]\nurl = "{url}"\nagent = "Demo"\n')
    os.environ["LETTA_TOKEN"] = token
    return config


def get_configured_endpoint():
    """Return (url, key, model) for OPENAI_BASE_URL, or None if it is unset or does not respond."""
    if not (url := os.environ.get("OPENAI_BASE_URL", "").rstrip("/")):
        return None
    key = os.environ.get("OPENAI_API_KEY", "").strip() or "none"
    try:
        listing = httpx.get(f"{url}/models", headers={"Authorization": f"Bearer {key}"}).raise_for_status()
        model = os.environ.get("OPENAI_MODEL") or listing.json()["data"][0]["id"]
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError) as error:
        cause = (
            error.response.status_code if isinstance(error, httpx.HTTPStatusError) else type(error).__name__
        )
        print(f"The endpoint in OPENAI_BASE_URL did not list its models ({cause}), so it is not used.")
        return None
    print(f"The agent's model is {model}, at OPENAI_BASE_URL. OPENAI_MODEL chooses another.")
    return url, key, model


def start_local_endpoint(stack):
    print("The agent's model is SmolLM2-135M, on this machine. It is only a demo: tiny, and often wrong.")
    print("For a real model, set OPENAI_BASE_URL, OPENAI_API_KEY and OPENAI_MODEL.")
    return stack.enter_context(endpoint.serve_model(SmallModel())), "none", endpoint.MODEL


def has_sound_card():
    with suppress(DeviceError, OSError):
        devices = list_devices()
        return all(select_device(devices, "default", role) for role in ("microphone", "loudspeaker"))
    return False


def run_daemon(options):
    print('After the chime, say "Hey Jarvis" and ask something. Ctrl-C ends the demo.')
    with subprocess.Popen([ROOMSIDE_EXECUTABLE, "run", *options]) as daemon:
        try:
            return daemon.wait()
        except KeyboardInterrupt:
            daemon.terminate()
            return daemon.wait()


def run_wav_conversation(options, directory):
    print("With no sound card, a synthetic voice asks the questions through WAV files.\n")
    directory.mkdir(parents=True, exist_ok=True)
    synthesizer = PiperSynthesizer(get_default_voice("en"))

    async def synthesize_question(text):
        return np.concatenate([chunk async for chunk in synthesizer.synthesize(text)])

    for number, question in enumerate(QUESTIONS, 1):
        question_path, answer_path = directory / f"question-{number}.wav", directory / f"answer-{number}.wav"
        soundfile.write(question_path, asyncio.run(synthesize_question(question)), OUTPUT_SAMPLE_RATE)
        command = [
            ROOMSIDE_EXECUTABLE,
            "ask",
            "--wav",
            question_path,
            "--out",
            answer_path,
            "--json",
            *options,
        ]
        turn = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        print(f"You:   {turn['text']}\nAgent: {turn['reply']}")
        print(f"       {soundfile.info(answer_path).duration:.1f} s of audio in {answer_path.resolve()}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
