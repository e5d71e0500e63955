"""A scripted OpenAI-compatible model on loopback: the only fake behind the real Letta servers.

A marker in an agent's system prompt selects its script. Another process can drive a script too:
`POST /scripts/NAME` queues a JSON list of replies, and `GET /scripts/NAME` lists the requests.
"""

import json
import re
import threading
import time
import uuid
import zlib
from collections import defaultdict, deque
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import override

MODEL = "scripted"
EMBEDDING_DIMENSIONS = 64
MAX_PAUSE_SECONDS = 1200
ARGUMENT_FRAGMENT_CHARS = 16


@dataclass
class Reply:
    """One completion, which is one step of a run."""

    text: str | list[str] = ""
    """A string is streamed one word at a time. A list gives the exact tokens."""
    calls: list[tuple[str, dict]] = field(default_factory=list)
    reasoning: str = ""
    first_token_delay_seconds: float = 0
    token_interval_seconds: float = 0
    status: int = 200
    """The HTTP status. Letta makes three attempts on 429 and 500, and one on 400."""
    resume_event: threading.Event | None = None
    """The reply pauses after `pause_after_tokens` tokens until this is set."""
    pause_after_tokens: int = 0

    @property
    def tokens(self):
        return re.findall(r"\s*\S+\s*", self.text) if isinstance(self.text, str) else self.text

    def generate_tokens(self):
        """Yield each token at its scheduled time. Deadlines are absolute, so there is no drift."""
        deadline = time.monotonic() + self.first_token_delay_seconds
        for index, token in enumerate([*self.tokens, None]):
            if token is not None or index == 0:
                time.sleep(max(0, deadline - time.monotonic()))
            if self.resume_event and index == self.pause_after_tokens:
                self.resume_event.wait(MAX_PAUSE_SECONDS)
                deadline = time.monotonic()
            if token is not None:
                yield token
            deadline += self.token_interval_seconds


def create_paced_reply(text, first_token_delay_seconds=1.0, words_per_second=25):
    """Return a reply that is generated at the speed of a hosted model."""
    return Reply(
        text, first_token_delay_seconds=first_token_delay_seconds, token_interval_seconds=1 / words_per_second
    )


def _get_message_text(message):
    content = message.get("content") or []
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


@dataclass
class ModelRequest:
    """A completion request that reached the model."""

    body: dict
    started_at: float = field(default_factory=time.time)
    ended_at: float | None = None

    @property
    def user_texts(self):
        """The text of each user message in the model's context."""
        return [_get_message_text(message) for message in self.body["messages"] if message["role"] == "user"]

    @property
    def last_user_text(self):
        return self.user_texts[-1]

    @property
    def utterance(self):
        """The last line of the last user message: the user's words without the notes before them."""
        return self.last_user_text.rsplit("\n", 1)[-1]

    @property
    def system_prompt(self):
        return _get_message_text(self.body["messages"][0])

    @property
    def tool_results(self):
        """The tool results at the end of the context. Empty in the first step of a turn."""
        results = []
        for message in reversed(self.body["messages"]):
            if message["role"] != "tool":
                break
            results.insert(0, _get_message_text(message))
        return results

    @property
    def tool_names(self):
        return [tool["function"]["name"] for tool in self.body.get("tools") or []]


class Script:
    """One agent's replies. Each is a string, a `Reply`, or a function from `ModelRequest` to either."""

    def __init__(self):
        self.default_reply = lambda request: f"You said: {request.utterance}"
        self.requests = []
        self.overlap_count = 0
        """Requests that started while another was open. Letta leaves a cancelled run's request open."""
        self._queue = deque()
        self._lock = threading.Lock()

    def queue_replies(self, *replies):
        self._queue.extend(replies)

    def select_reply(self, request):
        """Record `request` and return its reply."""
        with self._lock:
            self.overlap_count += any(other.ended_at is None for other in self.requests)
            reply = self._queue.popleft() if self._queue else self.default_reply
            self.requests.append(request)
        reply = reply(request) if callable(reply) else reply
        return Reply(reply) if isinstance(reply, str) else reply


def embed_text(text):
    """Return a hashed bag of words, so that texts which share words have similar vectors."""
    vector = [1e-3] * EMBEDDING_DIMENSIONS
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % EMBEDDING_DIMENSIONS] += 1
    return vector


class ModelRequestHandler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    @override
    def log_message(self, *args):
        pass

    def send_json(self, value, status=200):
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        if self.path.startswith("/scripts/"):
            script = self.server.scripts[self.path.removeprefix("/scripts/")]
            requests = [vars(request) for request in script.requests]
            self.send_json({"overlap_count": script.overlap_count, "requests": requests})
        elif self.path.endswith("/models"):
            model = {"id": MODEL, "object": "model", "context_length": 128000, "max_model_len": 128000}
            self.send_json({"object": "list", "data": [model]})
        else:
            self.send_json({}, 404)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.startswith("/scripts/"):
            replies = (reply if isinstance(reply, str) else Reply(**reply) for reply in body)
            self.server.scripts[self.path.removeprefix("/scripts/")].queue_replies(*replies)
            self.send_json({})
        elif self.path.endswith("/embeddings"):
            texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
            data = [
                {"object": "embedding", "index": index, "embedding": embed_text(text)}
                for index, text in enumerate(texts)
            ]
            self.send_json({"object": "list", "model": MODEL, "data": data, "usage": {"total_tokens": 1}})
        elif self.path.endswith("/chat/completions"):
            request = ModelRequest(body)
            marker = re.search(r"\[script (\S+)\]", request.system_prompt)
            script = self.server.scripts[marker[1] if marker else ""]
            try:
                with suppress(ConnectionError):
                    self.send_completion(request, script.select_reply(request))
            finally:
                request.ended_at = request.ended_at or time.time()
        else:
            self.send_json({}, 404)

    def send_completion(self, request, reply):
        if reply.status != 200:
            request.ended_at = time.time()
            self.send_json({"error": {"message": "scripted failure", "type": "scripted"}}, reply.status)
            return
        calls = [
            {
                "id": f"call_{uuid.uuid4().hex[:20]}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for name, arguments in reply.calls
        ]
        finish_reason = "tool_calls" if calls else "stop"
        envelope = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": MODEL}
        usage = {"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 20}
        if not request.body.get("stream"):
            message = {"role": "assistant", "content": "".join(reply.generate_tokens())}
            message |= {"tool_calls": calls or None, "reasoning_content": reply.reasoning or None}
            choices = [{"index": 0, "message": message, "finish_reason": finish_reason}]
            request.ended_at = time.time()
            self.send_json({**envelope, "object": "chat.completion", "choices": choices, "usage": usage})
            return

        def send_chunk(delta, finish_reason=None, **fields):
            choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
            chunk = {**envelope, "object": "chat.completion.chunk", "choices": choices, **fields}
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        if reply.reasoning:
            send_chunk({"role": "assistant", "reasoning_content": reply.reasoning})
        for token in reply.generate_tokens():
            send_chunk({"role": "assistant", "content": token})
        for index, call in enumerate(calls):
            name, arguments = call["function"].values()
            send_chunk(
                {"tool_calls": [{**call, "index": index, "function": {"name": name, "arguments": ""}}]}
            )
            for start in range(0, len(arguments), ARGUMENT_FRAGMENT_CHARS):
                fragment = arguments[start : start + ARGUMENT_FRAGMENT_CHARS]
                send_chunk({"tool_calls": [{"index": index, "function": {"arguments": fragment}}]})
        request.ended_at = time.time()
        send_chunk({}, finish_reason, usage=usage)
        self.wfile.write(b"data: [DONE]\n\n")


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), ModelRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.scripts = defaultdict(Script)


@contextmanager
def scripted_model():
    with ModelServer() as model:
        threading.Thread(target=model.serve_forever, args=(0.2,), daemon=True).start()
        try:
            yield model
        finally:
            model.shutdown()
