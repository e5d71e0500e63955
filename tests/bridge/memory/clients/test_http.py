import gzip
import traceback
from urllib.parse import quote

import httpx
import pytest

from roomside.bridge import StigmemLettaAdapter, StoreError
from roomside.bridge.memory.clients import http
from roomside.bridge.memory.clients.stigmem import StigmemClient

SECRET = 'hunter2/"long"+secret'
HOST = "127.0.0.1"
URL = f"http://{HOST}"


@pytest.fixture
def set_handler(monkeypatch):
    """Replace httpx's transport with a function from a request to a response, so that no socket is opened."""

    def replace_transport(handle_request):
        monkeypatch.setattr(httpx.HTTPTransport, "handle_request", lambda _, request: handle_request(request))

    return replace_transport


@pytest.mark.parametrize("status_code", [400, 401, 403, 500])
@pytest.mark.parametrize(
    "detail",
    [f"bad {SECRET}", quote(SECRET, safe=""), "x" * 190 + SECRET],
    ids=["plain", "url_encoded", "truncated"],
)
def test_echoed_key_is_redacted(set_handler, status_code, detail):
    extensions = {"reason_phrase": SECRET.encode()}
    set_handler(lambda request: httpx.Response(status_code, json={"detail": detail}, extensions=extensions))
    with pytest.raises(StoreError, match=str(status_code)) as raised:
        StigmemClient(URL, SECRET, 1).query_newest_facts({})
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_echoed_url_password_is_redacted(set_handler):
    set_handler(lambda request: httpx.Response(403, json={"detail": "hunter2 is wrong"}))
    with pytest.raises(StoreError, match=r"403: \[secret\] is wrong"):
        StigmemLettaAdapter(f"http://user:hunter2@{HOST}").pull_from_letta("Frita")


def test_redirect_is_not_followed(set_handler):
    paths = []

    def redirect_request(request):
        paths.append(request.url.path)
        return httpx.Response(307, headers={"location": f"{URL}/other"})

    set_handler(redirect_request)
    with pytest.raises(StoreError, match="307: Temporary Redirect"):
        StigmemLettaAdapter(f"{URL}/v1/").pull_from_letta("Frita")
    assert paths == ["/v1/agents/"]


def test_response_limit_applies_after_decompression(set_handler, monkeypatch):
    monkeypatch.setattr(http, "MAX_RESPONSE_BYTES", 2**20)
    body = gzip.compress(b" " * (2**20 + 1))
    set_handler(lambda request: httpx.Response(200, content=body, headers={"content-encoding": "gzip"}))
    with pytest.raises(StoreError, match="Stigmem sent a response larger than 1 MiB"):
        StigmemClient(URL, None, 1).get_fact("f1")


def test_oversized_query_page_is_requested_with_smaller_limit(set_handler, monkeypatch):
    def create_page(request):
        return httpx.Response(200, json={"facts": [{}] * int(request.url.params["limit"]), "cursor": "c"})

    monkeypatch.setattr(http, "MAX_RESPONSE_BYTES", 1000)
    set_handler(create_page)
    assert StigmemClient(URL, None, 1).query_newest_facts({}) == ([{}] * 62, False)
