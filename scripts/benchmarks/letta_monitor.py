"""A proxy in front of Letta's REST server that records the text and the timing of each turn request."""

import json
import re
import time
from contextlib import contextmanager
from dataclasses import dataclass

from tests.support.letta_proxy import Proxy

_TURN_REQUEST = re.compile(rb"POST /v1/(?:agents|conversations)/([^/ ]+)/messages(?:/stream|/async)?/?[? ]")


@dataclass
class TurnRequest:
    target_id: str
    """The agent or conversation in the request's path."""
    sent_at: float
    text: str = ""
    completed_at: float | None = None
    """When Letta reported `end_turn`."""


class LettaMonitor:
    """`requests` lists the turn requests that were sent to `url`.

    With `buffers_replies`, a reply is withheld until it is complete. No client can then start on it early,
    so subtracting Letta's time leaves exactly the client's own delay.
    """

    def __init__(self, url):
        self.url = url
        self.requests = []
        self.buffers_replies = False
        self._partial_request = self._buffered_response = b""

    def observe_request(self, data):
        if match := _TURN_REQUEST.match(data):
            self.requests.append(TurnRequest(match[1].decode(), time.monotonic()))
            self._partial_request, self._buffered_response = data, b""
        elif self._partial_request and not re.match(rb"[A-Z]+ /", data):
            self._partial_request += data
        if self._partial_request.endswith(b"}"):
            body, self._partial_request = json.loads(self._partial_request.partition(b"\r\n\r\n")[2]), b""
            content = body.get("input") or body["messages"][-1]["content"]
            self.requests[-1].text = (content if isinstance(content, str) else content[-1]["text"]).strip()
        return data

    def observe_response(self, data, request_bytes):
        if not (match := _TURN_REQUEST.match(request_bytes)):
            return data
        is_stopped = b'"stop_reason"' in data
        if is_stopped and b"end_turn" in data:
            request = next(each for each in reversed(self.requests) if each.target_id == match[1].decode())
            request.completed_at = request.completed_at or time.monotonic()
        if self.buffers_replies and (self._buffered_response or b"assistant_message" in data):
            self._buffered_response += data
            data = b""
            if is_stopped:
                data, self._buffered_response = self._buffered_response, b""
        return data


@contextmanager
def monitor_letta(url):
    with Proxy(url) as proxy:
        monitor = LettaMonitor(proxy.url)
        proxy.transform_request, proxy.transform_response = monitor.observe_request, monitor.observe_response
        yield monitor
