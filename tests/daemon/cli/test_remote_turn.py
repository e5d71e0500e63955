import threading

from roomside.daemon.cli.remote_turn import run_remote_turn


class FakeClient:
    """Streams `events`, and completes `/ask` once a confirmation has been answered."""

    def __init__(self, events):
        self.events, self.answered_paths, self._answered = events, [], threading.Event()

    def stream_events(self, **_):
        return iter([{"type": "snapshot"}, *self.events])

    def send_request(self, method, path, body, **_):
        if path == "/ask":
            assert self._answered.wait(60)
            return {"outcome": "answered"}
        self.answered_paths.append(path)
        return self._answered.set()


def test_only_the_confirmation_of_its_own_turn_is_answered():
    def create_turn_events(room, generation, text):
        fields = {"room": room, "generation": generation}
        return [
            {"type": "transcript", "text": text, **fields},
            {"type": "confirmation", "id": f"{room}{generation}", "question": "Allow it?", **fields},
        ]

    own_transcript, own_confirmation = create_turn_events("den", 2, "Water the plants")
    other_room = create_turn_events("hall", 2, "Unlock the door")
    client = FakeClient(
        [*create_turn_events("den", 1, "Unlock the door"), own_transcript, *other_room, own_confirmation]
    )
    turn = run_remote_turn(client, None, {"text": " Water the plants\n"}, lambda question: True)
    assert (turn, client.answered_paths) == ({"outcome": "answered"}, ["/confirmations/den2"])
