"""The process that chaos.py kills: the daemon's application, room, output and bridge, controlled by a pipe.

Utterances are posted as the frames that the audio input would produce. Instead of Piper, each reply's keyword
becomes a square wave with its own amplitude, so the output samples show which reply is playing.
"""

import asyncio
import logging
import time

import numpy as np

from roomside.audio.frames import SpeechStartedFrame, UtteranceFrame, WakeWordFrame
from roomside.daemon.application import open_application
from roomside.daemon.config.schema import load_config
from roomside.daemon.logs import setup_logging
from roomside.daemon.speech_models import UnloadedModel
from tests.support.transport import FakeTransport

KEYWORDS = [
    "apple",
    "bridge",
    "candle",
    "dragon",
    "engine",
    "forest",
    "garden",
    "harbour",
    "island",
    "jungle",
]
PRE_TOOL_WORD = "aside"
"""The text before a tool call, which must never be played."""
OTHER_SPEECH = "phrase"
TONE_LABELS = [OTHER_SPEECH, PRE_TOOL_WORD, *KEYWORDS]
AMPLITUDE_STEP = 2000
BLOCK_SAMPLES = 1200
BLOCK_SECONDS = 0.05


class ToneSynthesizer:
    async def synthesize(self, text, voice=None):
        words = [word.strip(".,?").lower() for word in text.split()]
        for label in words if words and set(words) <= set(TONE_LABELS) else [OTHER_SPEECH]:
            amplitude = np.int16(AMPLITUDE_STEP * (TONE_LABELS.index(label) + 1))
            yield np.resize(np.array([1, -1], np.int16), 2 * BLOCK_SAMPLES) * amplitude

    def get_health_issue(self):
        return None


class ToneDetectingTransport(FakeTransport):
    def __init__(self, report_event):
        self._report_event = report_event
        self.current_label = None

    async def run(self, callbacks):
        while True:
            await asyncio.sleep(BLOCK_SECONDS)
            level = np.median(np.abs(callbacks.render(BLOCK_SAMPLES).astype(int))) / AMPLITUDE_STEP
            is_tone = level >= 1 and abs(level - round(level)) < 0.01
            self.current_label = TONE_LABELS[round(level) - 1] if is_tone else None
            if self.current_label:
                self._report_event("audio", self.current_label)


async def wait_for_pipeline():
    """Yield often enough for a frame to cross the pipeline, however loaded the machine is."""
    for _ in range(20):
        await asyncio.sleep(0.005)


async def post_utterance(room, text):
    room.post_event(SpeechStartedFrame())
    await wait_for_pipeline()
    now = time.monotonic()
    room.post_event(UtteranceFrame(text, now, now))
    await wait_for_pipeline()


async def serve_commands(config_path, pipe):
    def report_event(event_type, value=None):
        pipe.send((event_type, value))

    def forward_event(event):
        if event["type"] == "runs":
            if any(run.phase == "background" for run in room.list_runs()):
                report_event("background")
        elif event["type"] != "reasoning":
            report_event(event["type"], event)

    commands = asyncio.Queue()
    asyncio.get_running_loop().add_reader(pipe, lambda: commands.put_nowait(pipe.recv()))
    transport, speech_models = ToneDetectingTransport(report_event), (UnloadedModel(), ToneSynthesizer())
    async with (
        open_application(load_config(config_path), config_path, lambda: speech_models) as application,
        application.rooms.open_room("chaos", transport, "browser") as room,
    ):
        maintenance = asyncio.create_task(application.backend.maintain_connection())
        with application.events.add_listener(forward_event):
            report_event("ready")
            while not maintenance.done():
                match await commands.get():
                    case "speak", text:
                        interrupted_label = transport.current_label
                        await post_utterance(room, text)
                        report_event("barged_in", interrupted_label)
                    case "ask_status", _:
                        await post_utterance(room, "Are you still working on it?")
                    case "stop_by_voice", _:
                        room.post_event(WakeWordFrame("hey_jarvis", -30.0))
                        await post_utterance(room, "Stop.")
                    case "stop", _:
                        room.stop()
                        await wait_for_pipeline()
                        report_event("stopped")
                    case "confirm", (confirmation_id, approved):
                        room.resolve_confirmation(confirmation_id, approved=approved)
                report_event("done")
        maintenance.result()


def main(config_path, pipe):
    setup_logging("info")
    logging.basicConfig(filename=config_path.with_name("log"), format="%(asctime)s %(message)s", force=True)
    asyncio.run(serve_commands(config_path, pipe))
