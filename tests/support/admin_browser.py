"""Headless Chromium on a host of the test's tailnet, with a WAV file as its microphone."""

import os
import shlex
import shutil
from contextlib import contextmanager

import numpy as np

from tests.support import tools
from tests.support.speech import create_silence, synthesize_speech, write_wav

TIMEOUT_MS = 60_000
DESKTOP = {"viewport": {"width": 1280, "height": 888}}
PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True, "is_mobile": True}
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--use-fake-ui-for-media-stream",
    "--use-fake-device-for-media-stream",
]

# Chromium plays its file from the moment that the microphone opens, however long a call takes to connect.
# So the page gets a microphone that is silent until `startMicrophone()` opens the real one.
SCRIPTED_MICROPHONE_JS = """
const getUserMedia = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
let audio, mixer, fileStream;
navigator.mediaDevices.getUserMedia = async () => {
  audio = new AudioContext({ sampleRate: 16000 });
  mixer = audio.createMediaStreamDestination();
  const silence = new ConstantSourceNode(audio, { offset: 0 });
  silence.connect(mixer);
  silence.start();
  return (window.microphoneStream = mixer.stream);
};
window.stopMicrophone = () => fileStream?.getTracks().forEach((track) => track.stop());
window.startMicrophone = async () => {
  const unprocessed = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
  fileStream = await getUserMedia({ audio: unprocessed });
  audio.createMediaStreamSource(fileStream).connect(mixer);
};
window.startRecording = () => {
  const audioElement = document.querySelector("roomside-voice").shadowRoot.querySelector("audio");
  const tap = audio.createScriptProcessor(4096, 1, 1);
  window.recordedSamples = [];
  tap.onaudioprocess = ({ inputBuffer }) => recordedSamples.push(...inputBuffer.getChannelData(0));
  audio.createMediaStreamSource(audioElement.srcObject).connect(tap).connect(audio.destination);
};
"""


def send_message(page, text):
    """Submit `text` with the console's Ask button, and wait until the daemon has accepted it."""
    page.get_by_label("Message").fill(text)
    if not text.strip():
        return page.keyboard.press("Enter")
    with page.expect_request_finished(lambda request: "/ask?" in request.url):
        return page.keyboard.press("Enter")


def save_screenshot(page, name):
    """Save `name`.png if the environment variable ROOMSIDE_SCREENSHOTS names a directory."""
    if directory := os.environ.get("ROOMSIDE_SCREENSHOTS"):
        page.screenshot(path=f"{directory}/{name}.png")


class Browser:
    def __init__(self, chromium, microphone_path):
        self._chromium = chromium
        self._microphone_path = microphone_path

    @contextmanager
    def open_page(self, url, scripted_microphone=False, **options):
        """Yield a page. Fail if it throws, violates its CSP or loads from another host."""
        errors, hosts = [], set()
        # Without a GPU, animations would take the CPU that the call needs.
        with self._chromium.new_context(
            ignore_https_errors=True, reduced_motion="reduce", **options
        ) as context:
            context.set_default_timeout(TIMEOUT_MS)
            page = context.new_page()
            page.on("pageerror", lambda error: errors.append(error))
            page.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
            page.on("request", lambda request: hosts.add(request.url.split("/")[2]))
            if scripted_microphone:
                page.add_init_script(SCRIPTED_MICROPHONE_JS)
            page.goto(url)
            yield page
        assert not errors
        assert hosts <= {url.split("/")[2], "kitchen.example.ts.net"}

    def load_microphone_audio(self, text, lead_seconds=0.3):
        """Set the audio that the microphone captures when it next opens."""
        write_wav(
            self._microphone_path,
            np.concatenate([create_silence(lead_seconds), synthesize_speech(text), create_silence(1)]),
        )

    def speak_text(self, page, text):
        page.evaluate("stopMicrophone()")
        self.load_microphone_audio(text)
        page.evaluate("startMicrophone()")

    def take_recorded_audio(self, page):
        """Return and clear the audio since `startRecording()`, at 16 kHz."""
        return (np.array(page.evaluate("recordedSamples.splice(0)")) * 32767).astype(np.int16)


@contextmanager
def launch_browser(net, host, directory):
    from playwright.sync_api import expect, sync_playwright

    if not (program := shutil.which("chromium")):
        tools.skip_or_fail("chromium is not installed")
    launcher, microphone_path = directory / "chromium", directory / "microphone.wav"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join([*host.command_prefix, program])} "$@"\n')
    launcher.chmod(0o755)
    flags = [
        *CHROMIUM_FLAGS,
        f"--use-file-for-fake-audio-capture={microphone_path}%noloop",
        f"--host-resolver-rules=MAP {net.api.dns_name} {net.device.address}",
    ]
    expect.set_options(timeout=TIMEOUT_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=launcher, args=flags) as chromium,
    ):
        yield Browser(chromium, microphone_path)
