#!/usr/bin/env python3
"""Light a scoreboard's indicator with a room's state. It needs only the standard library.

    python3 scoreboard.py http://kitchen:8484 kitchen

The device must authorize this machine: as its owner's, or through `admin.viewers`.
"""

import http.client
import json
import sys
import time
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

OFF = (0, 0, 0)
COLOURS = {
    "listening": (0, 200, 60),
    "interrupted": (0, 200, 60),
    "thinking": (140, 60, 255),
    "tool_working": (255, 150, 0),
    "confirming": (255, 220, 0),
    "speaking": (30, 110, 255),
    "muted": (200, 0, 0),
    "offline": (40, 40, 40),
}


def show_state(state):
    """Replace this with the panel's own call, such as `canvas.SetPixel(63, 0, red, green, blue)`."""
    red, green, blue = COLOURS.get(state, OFF)
    print(f"\x1b[48;2;{red};{green};{blue}m  \x1b[0m {state}", flush=True)


def stream_states(base_url, room_name):
    """Yield the room's current state, then each change, until the stream ends."""
    query = urlencode({"room": room_name, "types": "state,muted"})
    room = {"state": "closed", "muted": False}
    # The daemon sends a heartbeat every 10 seconds.
    with build_opener(ProxyHandler({})).open(f"{base_url}/api/v1/events?{query}", timeout=30) as stream:
        for line in stream:
            if line.startswith(b"data:"):
                event = json.loads(line[5:])
                if event["type"] == "snapshot":
                    event = next((each for each in event["rooms"] if each["name"] == room_name), {})
                room.update(event)
                yield "muted" if room["muted"] and room["state"] == "idle" else room["state"]


def main():
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    while True:
        try:
            for state in stream_states(*sys.argv[1:]):
                show_state(state)
        except (OSError, ValueError, http.client.HTTPException) as error:
            print(error, file=sys.stderr)
        show_state("offline")
        time.sleep(2)


if __name__ == "__main__":
    main()
