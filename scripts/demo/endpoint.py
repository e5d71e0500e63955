"""A minimal OpenAI-compatible endpoint, on loopback, for Letta to use the small model."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import override

MODEL = "smollm2"
_MAX_CONTEXT_MESSAGES = 7


@contextmanager
def serve_model(model):
    """Yield the base URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self._send_body("application/json", json.dumps({"data": [{"id": MODEL, "object": "model"}]}))

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            answer = {
                "role": "assistant",
                "content": model.generate_reply(simplify_messages(request["messages"])),
            }
            choices = [{"index": 0, "delta": answer}, {"index": 0, "delta": {}, "finish_reason": "stop"}]
            events = [json.dumps({"id": "demo", "model": MODEL, "choices": [choice]}) for choice in choices]
            self._send_body(
                "text/event-stream", "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
            )

        def _send_body(self, content_type, body):
            self.send_response(200)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(body.encode())

        @override
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def simplify_messages(messages):
    """Keep the persona and the latest utterances. A model this small would repeat the context notes."""
    system, *rest = [(message["role"], _extract_text(message["content"])) for message in messages]
    utterances = [(role, text.rpartition("\n")[2] if role == "user" else text) for role, text in rest]
    return [("system", system[1].partition("\n")[0]), *utterances[-_MAX_CONTEXT_MESSAGES:]]


def _extract_text(content):
    text = content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content or ())
    return re.sub(r"<system-reminder>.*?</system-reminder>", "", text, flags=re.DOTALL).strip()
