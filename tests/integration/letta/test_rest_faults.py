"""The REST server behind a proxy that breaks, replaces or drops its streams."""

import pytest

from roomside.bridge.agent import Failure, Phase, Status
from tests.support.letta import Reply
from tests.support.letta_bridge import send_text, wait_until

EVENT_STREAM = b"text/event-stream"


@pytest.fixture
def server(letta):
    return letta


def count_sent_turns(proxy):
    return sum(line.startswith("POST") and line.endswith("/messages") for line in proxy.requests)


def replace_streams(proxy, response):
    """Forward each streaming request to the server, but return `response` instead of its stream."""
    answered_requests = set()

    def transform_response(data, request):
        if b'"streaming":true' not in request:
            return data
        is_first_chunk = request not in answered_requests
        answered_requests.add(request)
        return response if is_first_chunk else b""

    proxy.transform_response = transform_response


def build_response(status, body=b"", content_type=b"application/json"):
    head = b"HTTP/1.1 %d X\r\nConnection: close\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n"
    return head % (status, content_type, len(body)) + body


@pytest.mark.parametrize(
    "response",
    [
        build_response(200, content_type=EVENT_STREAM),
        build_response(200, b"data: {not json\n\n", EVENT_STREAM),
        build_response(502),
    ],
    ids=["empty", "malformed", "502"],
)
async def test_broken_stream_is_recovered_by_polling_and_opens_circuit(
    agent, open_conversation, proxy, response
):
    replace_streams(proxy, response)
    conversation = await open_conversation(agent, url=proxy.url)
    for text in ("one", "two", "three"):
        assert (await send_text(conversation, text)).answer == f"You said: {text}"
    requests = [(request.utterance, bool(request.body.get("stream"))) for request in agent.script.requests]
    assert requests == [("one", True), ("two", True), ("three", False)]


@pytest.mark.parametrize(
    "response",
    [
        b"",
        build_response(408),
        build_response(303),
        build_response(200, b"data: " + b"[" * 100_000 + b"\n\n", EVENT_STREAM),
    ],
    ids=["stalled", "408", "303", "nested"],
)
async def test_forwarded_turn_is_sent_once_whatever_the_proxy_answers(
    agent, open_conversation, proxy, response
):
    replace_streams(proxy, response)
    conversation = await open_conversation(agent, url=proxy.url, quiet_seconds=0.2)
    assert (await send_text(conversation, "one")).answer == "You said: one"
    assert (count_sent_turns(proxy), len(agent.script.requests)) == (1, 1)


@pytest.mark.parametrize("status", [401, 429])
async def test_model_errors_do_not_open_circuit(agent, open_conversation, status):
    agent.script.default_reply = lambda request: (
        "Fine." if request.utterance == "three" else Reply(status=status)
    )
    conversation = await open_conversation(agent)
    failures = [(await send_text(conversation, text)).failure for text in ("one", "two", "three")]
    assert failures == [Failure.MODEL_ERROR, Failure.MODEL_ERROR, None]
    assert agent.script.requests[-1].body["stream"]


async def test_server_that_rejects_streaming_gets_each_turn_once(agent, open_conversation, proxy):
    proxy.transform_request = lambda data: data.replace(b'"streaming":true', b'"streaming":[11]')
    conversation = await open_conversation(agent, url=proxy.url)
    assert (await send_text(conversation, "one")).answer == "You said: one"
    assert agent.get_history() == [("user", "one"), ("assistant", "You said: one")]
    await send_text(conversation, "two")
    assert count_sent_turns(proxy) == 3


@pytest.mark.parametrize(
    ("response", "failure"),
    [
        (build_response(200, content_type=EVENT_STREAM), Failure.EMPTY),
        (build_response(401), Failure.UNAUTHORISED),
        (build_response(409, b'{"detail": "locked"}'), Failure.BUSY),
        (
            build_response(200, b'event: error\ndata: {"error_type": "llm_error"}\n\n', EVENT_STREAM),
            Failure.MODEL_ERROR,
        ),
    ],
    ids=["empty stream", "401", "409", "error event"],
)
async def test_each_error_response_is_distinct_and_not_retried(
    agent, open_conversation, proxy, response, failure
):
    proxy.transform_request = lambda data: data.replace(b'"role":"user"', b'"role":"none"')  # No run starts.
    replace_streams(proxy, response)
    turn = await send_text(await open_conversation(agent, url=proxy.url, request_timeout_seconds=12), "hello")
    assert turn.failure is failure
    assert turn.events[0] == Status(1, Phase.SENT)
    assert count_sent_turns(proxy) == 1


async def test_maintenance_reconnects(agent, create_backend, start_maintenance, proxy):
    proxy.refuse_connections()
    backend = await create_backend(agent, url=proxy.url)
    start_maintenance(backend)
    await wait_until(backend.get_health_issue)
    proxy.restore_traffic()
    await wait_until(lambda: backend.get_health_issue() is None)
    assert (await send_text(backend.get_conversation(agent.name), "hello")).failure is None


async def test_request_lost_in_transit_fails_and_is_not_retried(agent, open_conversation, proxy):
    lost_chunks = []
    proxy.transform_request = lambda data: lost_chunks.append(data) if b"hello" in data else data
    conversation = await open_conversation(agent, url=proxy.url, request_timeout_seconds=12)
    assert (await send_text(conversation, "hello")).failure is Failure.OFFLINE
    assert (await send_text(conversation, "again")).answer == "You said: again"
    assert (len(lost_chunks), len(agent.get_history())) == (1, 2)
