import hashlib
import os
import re
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from roomside.audio import model_cache
from tests.support.daemon import run_roomside, write_config
from tests.support.processes import find_free_port
from tests.support.speech import VOICES


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("ROOMSIDE_MODELS_DIR", str(tmp_path))
    return tmp_path


def get_offline_environment():
    return {**os.environ, "HF_ENDPOINT": f"http://127.0.0.1:{find_free_port()}"}


def test_cached_file_needs_no_network_or_hub_import(cache_directory):
    file = "en/en_US/john/medium/en_US-john-medium.onnx.json"
    assert "phoneme_id_map" in (model_cache.fetch_files("rhasspy/piper-voices", [file]) / file).read_text()
    program = (
        "import sys; from roomside.audio.model_cache import fetch_files;"
        f"fetch_files('rhasspy/piper-voices', ['{file}']);"
        "assert 'huggingface_hub' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], env=get_offline_environment(), check=True)


def test_missing_model_is_a_one_line_error(cache_directory):
    class EmptyHubHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(404)

        do_GET = do_HEAD

    config = write_config(
        cache_directory / "config", stt={"provider": "openai", "url": "http://127.0.0.1:9", "fallback": False}
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), EmptyHubHandler) as hub:
        Thread(target=hub.serve_forever, args=(0.02,), daemon=True).start()
        result = run_roomside(
            "models",
            "pull",
            "-c",
            config,
            env={**os.environ, "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"},
        )
        hub.shutdown()
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "cannot download" in line and "en_US-ljspeech-medium" in line
    assert not list(cache_directory.rglob("*.onnx"))


def test_loading_after_pull_needs_no_network_and_writes_nothing(tmp_path):
    config = write_config(tmp_path, agents={"Otto": {"voice": VOICES["john"]}})
    result = run_roomside("models", "pull", "--config", config)
    assert result.returncode == 0, result.stderr
    assert VOICES["john"] in result.stdout and VOICES["assistant"] in result.stdout

    program = f"""
import pathlib, sys
from roomside.daemon.config.schema import load_config
from roomside.daemon.speech_models import load_speech_models

def forbid_network_and_writes(event, arguments):
    writes = event == "os.mkdir" or (event == "open" and "w" in str(arguments[1]))
    assert event != "socket.connect"
    assert not (writes and {str(model_cache.get_models_directory())!r} in str(arguments[0]))

sys.addaudithook(forbid_network_and_writes)
load_speech_models(load_config(pathlib.Path({str(config)!r})))
"""
    subprocess.run([sys.executable, "-c", program], env=get_offline_environment(), check=True)


def test_corrupt_cached_default_model_is_replaced(cache_directory):
    path = model_cache.fetch_files("openai/whisper-base.en", ["config.json"]) / "config.json"
    original = path.read_bytes()
    path.write_bytes(original.replace(b"512", b"513"))
    model_cache.fetch_files("openai/whisper-base.en", ["config.json"])
    assert path.read_bytes() == original


def test_default_model_that_changed_upstream_is_rejected(cache_directory):
    requested_paths, body = [], b"other weights"

    class ChangedHubHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requested_paths.append(self.path)
            self.send_response(200)
            for name, value in (("ETag", '"1"'), ("X-Repo-Commit", "a" * 40), ("Content-Length", len(body))):
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(body)

    program = "from roomside.audio.tts.voices import *; get_model_file(get_default_voice('en'))"
    with ThreadingHTTPServer(("127.0.0.1", 0), ChangedHubHandler) as hub:
        Thread(target=hub.serve_forever, args=(0.02,), daemon=True).start()
        environment = {**os.environ, "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        result = subprocess.run(
            [sys.executable, "-c", program], env=environment, capture_output=True, text=True
        )
        hub.shutdown()
    assert f"has SHA-256 {hashlib.sha256(body).hexdigest()}, expected" in result.stderr
    assert re.search("/resolve/[0-9a-f]{40}/", requested_paths[0])
    assert not list(cache_directory.rglob("*.onnx"))
