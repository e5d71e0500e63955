"""Cases of the `limits` benchmark for the responses of Letta, Stigmem and speech servers."""

import json
import socketserver
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler
from itertools import chain, repeat
from typing import override
from urllib.parse import parse_qs, urlsplit

from scripts.benchmarks.limits_cases import Growth, Refusal, get_command_error, measure_command
from tests.support.daemon import write_config
from tests.support.speech_servers import encode_wav, generate_tone, serve_openai_endpoint

MEBIBYTE = b" " * 2**20


class HttpHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        with suppress(OSError):
            self.wfile.writelines(self.server.create_chunks(parse_qs(urlsplit(self.path).query)))

    do_POST = do_GET

    def log_message(self, *_):
        pass


class WyomingHandler(socketserver.StreamRequestHandler):
    @override
    def handle(self):
        with suppress(OSError):
            self.wfile.writelines(self.server.create_chunks({}))
            self.rfile.read()


@contextmanager
def serve_chunks(create_chunks, handler=HttpHandler):
    """Yield the address of a server that answers each request with `create_chunks(query)`."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.create_chunks = create_chunks
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def create_agent_page(agent_count, query):
    start = int(query.get("after", [-1])[0]) + 1
    indexes = range(start, min(agent_count, start + int(query.get("limit", [1])[0])))
    return [json.dumps([{"id": str(index), "name": f"Agent {index}"} for index in indexes]).encode()]


def encode_wyoming_event(event_type, payload_length=0, **data):
    return json.dumps({"type": event_type, "data": data, "payload_length": payload_length}).encode() + b"\n"


def generate_cases(directory):
    def list_agents(run, create_chunks):
        with serve_chunks(create_chunks) as address:
            return run("agents", "-c", write_config(directory, letta={"url": f"http://{address}"}))

    def get_stigmem_error():
        with serve_chunks(lambda _: [MEBIBYTE * 32, b" "]) as address:
            memory = {"stigmem": {"url": f"http://{address}"}, "letta": {"agents": []}}
            return get_command_error(
                "doctor", "--only", "memory", "-c", write_config(directory, memory=memory)
            )

    def get_speech_error(section, provider, create_chunks):
        handler, url = (HttpHandler, "http://{}/v1") if provider == "openai" else (WyomingHandler, "tcp://{}")
        with serve_openai_endpoint() as working, serve_chunks(create_chunks, handler) as address:
            sections = {name: {"provider": "openai", "url": working.url} for name in ("stt", "tts")}
            sections[section] = {"provider": provider, "url": url.format(address), "fallback": False}
            return get_command_error("doctor", "--only", "speech", "-c", write_config(directory, **sections))

    for name, expected, create_chunks in (
        ("size", "16 MiB", lambda _: [MEBIBYTE * 16, b" "]),
        ("nesting", "200 levels", lambda _: [b"[" * 201 + b"]" * 201]),
        ("agents", "10,000 agents", partial(create_agent_page, 10_001)),
    ):
        yield Refusal(f"Letta: {name}", expected, partial(list_agents, get_command_error, create_chunks))
    yield Growth(
        "Letta: agents", 1000, lambda count: list_agents(measure_command, partial(create_agent_page, count))
    )
    yield Refusal("Stigmem: size", "32 MiB", get_stigmem_error)

    long_text = "a" * 20_001
    wav_header = encode_wav(generate_tone()[:0])
    silence_event = encode_wyoming_event("audio-chunk", 48_000, rate=24_000, width=2, channels=1) + bytes(
        48_000
    )
    for section, provider, name, expected, create_chunks in (
        ("stt", "openai", "size", "1 MiB", lambda _: [MEBIBYTE, b" "]),
        ("stt", "openai", "an endless response", "1 MiB", lambda _: repeat(MEBIBYTE)),
        ("stt", "openai", "transcript", "20,000", lambda _: [json.dumps({"text": long_text}).encode()]),
        ("stt", "wyoming", "transcript", "20,000",
         lambda _: [encode_wyoming_event("transcript", text=long_text)]),
        ("tts", "openai", "duration", "300 s", lambda _: [wav_header, bytes(301 * 48_000)]),
        ("tts", "openai", "endless silence", "300 s", lambda _: chain([wav_header], repeat(bytes(2**20)))),
        ("tts", "wyoming", "endless silence", "300 s", lambda _: repeat(silence_event)),
        ("tts", "wyoming", "endless events", "100,000 events",
         lambda _: repeat(encode_wyoming_event("info"))),
        ("tts", "wyoming", "an event", "16 MiB",
         lambda _: chain([encode_wyoming_event("audio-chunk", 2**24 + 1)], repeat(MEBIBYTE))),
        ("tts", "wyoming", "an endless event", "16 MiB",
         lambda _: chain([encode_wyoming_event("audio-chunk", 2**40)], repeat(MEBIBYTE))),
    ):  # fmt: skip
        attempt = partial(get_speech_error, section, provider, create_chunks)
        yield Refusal(f"{provider} {section}: {name}", expected, attempt)
