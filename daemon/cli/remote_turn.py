"""Runs a typed turn in a daemon, through the admin API, and relays its confirmations."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from roomside.daemon.admin.client import AdminClient, ClientError

type Json = dict[str, Any]


def find_default_room(client: AdminClient, own_room: str) -> Json | None:
    """Return the status of the room that `/ask` defaults to, or None if there is no room or no daemon."""
    try:
        rooms = [room for room in client.get("/status")["rooms"] if room["kind"] not in ("browser", "phone")]
    except ClientError:
        return None
    return next((room for room in rooms if room["name"] == own_room or len(rooms) == 1), None)


def run_remote_turn(
    client: AdminClient, room: str | None, request: Json, confirm: Callable[[str], bool]
) -> Json:
    """POST `request` to `/ask`, and return the turn. Raises ClientError.

    `confirm` receives only the questions of the first turn whose transcript is the text of `request`.
    """
    inbox: queue.SimpleQueue[Json | ClientError] = queue.SimpleQueue()
    events = client.stream_events(room=room, types="transcript,confirmation")
    next(events, None)  # The snapshot. No later event can be missed.

    def forward_events() -> None:
        with suppress(ClientError):  # If the daemon has stopped, the `/ask` request reports it.
            for event in events:
                inbox.put(event)

    def send_request() -> None:
        try:
            turn = client.send_request("POST", "/ask", request, room=room, blocking=True)
            inbox.put({"type": "response", "turn": turn})
        except ClientError as error:
            inbox.put(error)

    for target in (forward_events, send_request):
        threading.Thread(target=target, daemon=True).start()

    own_turn: tuple[str, int] | None = None
    while not isinstance(event := inbox.get(), ClientError):
        match event["type"]:
            case "response":
                return dict(event["turn"])
            case "transcript" if not own_turn and event["text"].split() == request["text"].split():
                own_turn = (event["room"], event["generation"])
            case "confirmation" if (event["room"], event["generation"]) == own_turn:
                body = {"approve": confirm(event["question"])}
                with suppress(ClientError):  # The confirmation has expired, or was answered in the room.
                    client.send_request("POST", f"/confirmations/{event['id']}", body, room=event["room"])
    raise event
