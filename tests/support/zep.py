"""A stateful fake of Zep's v4 API, written from the SDK's models, because no Zep server runs locally.

It ignores idempotency keys, paraphrases what it extracts, and extracts only when `extract_edges` is called.
"""

import json
import re
import threading
import time
import uuid
from collections import deque
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import override
from urllib.parse import parse_qsl, urlsplit

API_KEY = "zep-test-key"
CONNECTION_FAULTS = ("drop_response", "drop_request", "delay_commit")


class HttpError(Exception):
    """The arguments are the status code and the message."""


def format_time(offset_seconds=0):
    return (datetime.now(UTC) + timedelta(seconds=offset_seconds)).isoformat()


def create_resource(**fields):
    return {"uuid": str(uuid.uuid4()), "created_at": format_time(), **fields}


class FakeZep:
    def __init__(self):
        self.url = ""
        self.users, self.threads, self.episodes, self.edges = {}, {}, {}, []
        self.messages = []
        self.requests = []
        """The time, method and path of each request."""
        self.faults = deque()
        """For the next writes of messages: a status code, or one of CONNECTION_FAULTS."""
        self.rate_limit_interval = 0
        """If it is n, every nth request of any kind gets status 429."""
        self.retry_after = "1"
        self._delayed_writes = []
        self._lock = threading.RLock()
        self._unprocessed = []
        """Pairs of a message and its episode."""

    @property
    def settings(self):
        """The config's `[memory.zep]` section."""
        return {"api_key": API_KEY, "base_url": self.url}

    def list_contents(self, role="system"):
        return [message["content"] for message in self.messages if message["role"] == role]

    def extract_edges(self, age_seconds=0):
        """Convert the unprocessed messages to paraphrased edges. Equal statements share an edge."""
        with self._lock:
            unprocessed, self._unprocessed = self._unprocessed, []
            edge_by_key = {(edge["fact"], edge["user_uuid"]): edge for edge in self.edges}
            for message, episode in unprocessed:
                message["processed"] = episode["processed"] = True
                words = re.sub(r"^\[STIGMEM\] |\(scope=.*\)$|[|:]", " ", episode["content"]).split()
                key = text, user_uuid = f"It is known that {' '.join(words).lower()}", episode["user_uuid"]
                if key not in edge_by_key:
                    edge_by_key[key] = create_resource(
                        fact=text, user_uuid=user_uuid, episode_uuids=[], created_at=format_time(-age_seconds)
                    )
                    self.edges.append(edge_by_key[key])
                edge_by_key[key]["episode_uuids"].append(episode["uuid"])

    def expire_episodes(self, substring):
        """Drop the unprocessed episodes that contain `substring`, as Zep does after 7 days."""
        with self._lock:
            for message, episode in list(self._unprocessed):
                if substring in episode["content"]:
                    episode.update(expired_at=format_time(), wait_status="account_rate_limit_reached")
                    self._unprocessed.remove((message, episode))

    def add_external_message(self, text, user_id="roomside"):
        """Add `text` as another client would, in a new thread, and return the thread's UUID."""
        with self._lock:
            user = self.users.get(user_id) or self._create_user({"user_id": user_id})
            thread = self._create_thread({"user_uuid": user["uuid"]})
            self._add_messages({"messages": [{"role": "user", "content": text}]}, thread["uuid"])
            return thread["uuid"]

    def invalidate_edge(self, substring, offset_seconds=-86400):
        """End the edge that contains `substring` at `offset_seconds` from now, and return that time."""
        (edge,) = (edge for edge in self.edges if substring in edge["fact"])
        edge.update(expired_at=format_time(), invalid_at=format_time(offset_seconds))
        return edge["invalid_at"]

    def commit_delayed_writes(self):
        with self._lock:
            while self._delayed_writes:
                self._add_messages(*self._delayed_writes.pop(0))

    def handle_request(self, method, target, authorization, body):
        """Return the status code and body, or None to close the connection."""
        url = urlsplit(target)
        with self._lock:
            self.requests.append((time.monotonic(), method, url.path))
            is_write = method == "POST" and url.path.endswith("/messages")
            fault = self.faults.popleft() if is_write and self.faults else None
            if self.rate_limit_interval and len(self.requests) % self.rate_limit_interval == 0:
                fault = 429
            try:
                if authorization != f"Api-Key {API_KEY}":
                    raise HttpError(401, f"invalid key {authorization}")
                if isinstance(fault, int):
                    raise HttpError(fault, f"injected fault for {authorization}")
                assert fault is None or fault in CONNECTION_FAULTS, fault
                if fault == "delay_commit":
                    self._delayed_writes.append((body, url.path.split("/")[-2]))
                if fault in ("drop_request", "delay_commit"):
                    return None
                response = self._route_request(method, url.path, dict(parse_qsl(url.query)), body)
                return None if fault else (200, json.dumps(response))
            except (HttpError, KeyError) as error:
                status_code, message = error.args if isinstance(error, HttpError) else (404, "not found")
                return status_code, json.dumps({"error": {"code": str(status_code), "message": message}})

    def _route_request(self, method, path, query, body):
        match method, *path.removeprefix("/api/v4/").split("/"):
            case "POST", "users":
                return self._create_user(body)
            case "POST", "users", "lookup":
                return self.users[body["user_id"]]
            case "POST", "threads":
                return self._create_thread(body)
            case "GET", "threads":
                return get_page(self.threads.values(), query, user_uuid=query["user_uuid"])
            case "GET", "threads", thread_uuid:
                return self.threads[thread_uuid]
            case "POST", "threads", thread_uuid, "messages":
                return self._add_messages(body, thread_uuid)
            case "GET", "threads", thread_uuid, "messages":
                return get_page(self.messages, query, thread_uuid=thread_uuid)
            case "GET", "graphs", _, "episodes", episode_uuid:
                return self.episodes[episode_uuid]
            case "POST", "graphs", user_uuid, "episodes", "list":
                return get_page(self.episodes.values(), query, user_uuid=user_uuid)
            case "POST", "graphs", user_uuid, "edges", "list":
                edges = (edge for edge in self.edges if matches_date_filters(edge, body.get("filters", {})))
                return get_page(edges, query, user_uuid=user_uuid)
        raise HttpError(404, "no such route")

    def _create_user(self, body):
        if body["user_id"] in self.users:
            raise HttpError(409, "user already exists")
        user = create_resource(user_id=body["user_id"], graph_uuid=str(uuid.uuid4()))
        return self.users.setdefault(body["user_id"], user)

    def _create_thread(self, body):
        thread = create_resource(user_uuid=body["user_uuid"], updated_at=format_time())
        return self.threads.setdefault(thread["uuid"], thread)

    def _add_messages(self, body, thread_uuid):
        thread, messages = self.threads[thread_uuid], body["messages"]
        is_oversized = any(
            len(message["content"]) > 4096 or len(message.get("metadata") or {}) > 10 for message in messages
        )
        if is_oversized or not 0 < len(messages) <= 30:
            raise HttpError(400, "messages exceed a limit")
        thread["updated_at"] = format_time()
        owner = {"thread_uuid": thread_uuid, "user_uuid": thread["user_uuid"]}
        stored_messages = [create_resource(**message, **owner) for message in messages]
        self.messages += stored_messages
        for message in stored_messages:
            # The API does not document whether an episode shares its message's UUID or metadata.
            episode = create_resource(content=message["content"], **owner)
            self.episodes[episode["uuid"]] = episode
            message["processed"] = episode["processed"] = message["role"] in body.get("ignore_roles", ())
            if not episode["processed"]:
                self._unprocessed.append((message, episode))
        return {"messages": stored_messages, "task": create_resource(status="pending")}


def matches_date_filters(edge, filters):
    def matches_condition(condition):
        assert condition["operator"] == "gte"
        value = edge.get(condition["field"])
        return value and datetime.fromisoformat(value) >= datetime.fromisoformat(condition["value"])

    groups = filters.get("date_filters", {}).get("any_of", [{"all_of": []}])
    return any(all(map(matches_condition, group["all_of"])) for group in groups)


def get_page(resources, query, **required_fields):
    items = [resource for resource in resources if required_fields.items() <= resource.items()]
    items.sort(key=lambda item: item[query.get("order_by", "created_at")])
    items = items if query.get("order") == "asc" else items[::-1]
    start = int(query.get("cursor", 0))
    end = start + min(int(query.get("page_size", 50)), 100)
    return {"items": items[start:end], "next_cursor": str(end) if end < len(items) else None}


@contextmanager
def run_fake_zep():
    zep = FakeZep()

    class RequestHandler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            response = zep.handle_request(self.command, self.path, self.headers.get("Authorization"), body)
            if response is None:
                self.close_connection = True
                return
            status_code, text = response
            self.send_response(status_code)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(text)))
            if status_code == 429:
                self.send_header("Retry-After", zep.retry_after)
            self.end_headers()
            self.wfile.write(text.encode())

        do_POST = do_GET

        @override
        def handle(self):
            with suppress(ConnectionError):
                super().handle()

        @override
        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        zep.url = f"http://127.0.0.1:{server.server_port}/api/v4"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield zep
        finally:
            server.shutdown()
