"""`roomside run` on the virtual sound card, driven only by speech and observed through its public API."""

from contextlib import contextmanager

import numpy as np

from roomside.audio.interfaces import INPUT_SAMPLE_RATE
from roomside.daemon.admin.client import AdminClient, DaemonUnreachableError
from tests.support.daemon import Daemon
from tests.support.speech import create_silence, synthesize_speech
from tests.support.tools import wait_until

AUDIBLE_AMPLITUDE = 300
LEADING_SILENCE_SECONDS = 1.0


class SpokenRoom:
    def __init__(self, card, daemon):
        self.card, self.daemon = card, daemon
        self.api = AdminClient.for_state_directory(daemon.directory / "state")

    def get_status(self):
        """Return the local room's status, or an empty dict until the admin server has started."""
        try:
            return self.api.get("/status")["rooms"][0]
        except DaemonUnreachableError:
            return {}

    def wait_for_state(self, *states):
        wait_until(lambda: self.get_status().get("state") in states, f"a state among {states}")

    def speak_text(self, text):
        """Speak after a pause, because speech within the echo tail of a question counts as a barge-in."""
        self.card.play_audio(
            np.concatenate([create_silence(LEADING_SILENCE_SECONDS), synthesize_speech(text)])
        )

    def run_turn(self, text):
        """Speak `text` once the room is idle, and return the next stored turn."""
        self.wait_for_state("idle", "listening")
        turn_count = len(self.daemon.read_turns())
        self.speak_text(text)
        return self.daemon.wait_for_turns(turn_count + 1)[turn_count]

    def wait_for_question(self):
        """Wait until a confirmation's question has been played to its end, and return it."""

        def get_played_question():
            confirmation = self.get_status()["confirmation"]
            return confirmation and confirmation["expires_at"] and confirmation["question"]

        return wait_until(get_played_question, "a question")

    def restart_after_sigkill(self):
        self.daemon.kill_process()
        self.daemon.start()
        self.wait_for_state("idle", "listening")


def measure_audible_seconds(pcm):
    return np.count_nonzero(np.abs(pcm) > AUDIBLE_AMPLITUDE) / INPUT_SAMPLE_RATE


@contextmanager
def open_spoken_room(directory, card, **sections):
    """Unless `sections` say otherwise, the room has an open microphone and no earcons."""
    defaults = {"wake": {"word": "none"}, "audio": {"earcons": False}}
    with Daemon(directory, card.env, **defaults | sections) as daemon:
        room = SpokenRoom(card, daemon)
        room.wait_for_state("idle", "listening")
        yield room
