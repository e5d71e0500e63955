import pytest
from pydantic import ValidationError

from roomside.bridge.letta.settings import LettaSettings


@pytest.mark.parametrize(
    "values",
    [
        {"url": "host:8283"},
        {"url": "http://me:hunter2@host"},
        {"url": "http://host:x"},
        {"token": "hunter2\nmore"},
    ],
)
def test_invalid_url_or_token_is_rejected_without_being_shown(values):
    with pytest.raises(ValidationError) as error:
        LettaSettings(**values)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://host/letta/v1/", "https://host/letta"),
        ("http://v1", "http://v1"),
        ("ws://host/v1", "ws://host/v1"),
    ],
)
def test_v1_suffix_is_removed_from_a_rest_path_only(url, expected):
    assert LettaSettings(url=url).url == expected
