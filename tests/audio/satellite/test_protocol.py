from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roomside.audio.satellite.client import connect_over_tailnet
from roomside.audio.satellite.main import parse_host, parse_input_channel
from roomside.audio.satellite.protocol import (
    Blocks,
    Discard,
    Listen,
    Notice,
    ProtocolError,
    Report,
    Status,
    decode,
    encode,
)

numbers, rates = st.integers(0, 2**32 - 1), st.integers(8_000, 192_000)
pcm = st.binary(max_size=50).map(lambda data: data * 2)
texts = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1)


@given(
    st.builds(Report, st.lists(numbers, max_size=100).map(tuple), rates, pcm)
    | st.builds(Status, rates | st.just(0), st.none() | st.tuples(texts, texts))
    | st.builds(Blocks, numbers, st.integers(0, 25), pcm)
    | st.builds(Notice, rates, pcm)
    | st.builds(Listen, st.booleans())
    | st.just(Discard())
)
def test_message_round_trips(message):
    assert decode(encode(message)) == message


@given(st.sampled_from("RBSNLDx"), st.binary(max_size=40))
def test_any_bytes_decode_or_raise_protocol_error(message_type, payload):
    with suppress(ProtocolError):
        message = decode(message_type.encode() + payload)
        assert encode(message)[:1] == message_type.encode()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("text", "not binary"),
        (b"R", "truncated"),
        (encode(Report((), 1, b"")), "1 Hz"),
        (encode(Report((), 16_000, b"odd")), "odd length"),
        (encode(Report((0,) * 101, 16_000, b"")), "more than 100"),
    ],
)
def test_malformed_message_names_the_cause(data, cause):
    with pytest.raises(ProtocolError, match=cause):
        decode(data)


def test_host_is_a_name_or_address_with_optional_port():
    assert parse_host("Big-Box") == ("big-box", 8485)
    assert parse_host("[fd7a:115c:a1e0::1]:9") == ("fd7a:115c:a1e0::1", 9)
    for text in ("ws://box", "box:0", "box:port", "me@box", ":80", "box/path", "a..b"):
        with pytest.raises(ValueError, match="Tailscale name"):
            parse_host(text)


def test_address_outside_the_tailnet_is_never_connected(monkeypatch):
    connections = []
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: [(2, 1, 6, "", ("192.168.1.20", 8485))])
    monkeypatch.setattr("socket.create_connection", lambda *arguments: connections.append(arguments))
    with pytest.raises(OSError, match="not a tailnet address"):
        connect_over_tailnet("box", 8485)
    assert not connections


def test_input_channel_is_auto_or_a_positive_number():
    assert [parse_input_channel(text) for text in ("auto", "2")] == ["auto", 2]
    for text in ("0", "-1", "left"):
        with pytest.raises(ValueError, match="number from 1"):
            parse_input_channel(text)
