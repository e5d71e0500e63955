import pytest
from pydantic import ValidationError

from roomside.daemon.config.secrets import strip_secrets
from roomside.daemon.phone.lockout import MIN_LOCKOUT_SECONDS, PinGuard
from roomside.daemon.phone.service import parse_caller_number
from roomside.daemon.phone.settings import SipSettings, parse_server_address


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("sip:101@pbx", "101"),
        ("sip:%2B15550100;npdi@pbx;user=phone", "+15550100"),
        ("tel:+1-555-0100;ext=1", "+15550100"),
        ("sip:999@pbx;x=sip:101@pbx", "999"),
        ("sip:101", None),
        ("sip:101%0A@pbx", None),
    ],
)
def test_caller_number_is_the_user_part(uri, expected):
    assert parse_caller_number(uri) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pbx", ("udp", "pbx", 5060)),
        ("TLS://pbx", ("tls", "pbx", 5061)),
        ("tcp://[::1]:9", ("tcp", "[::1]", 9)),
    ],
)
def test_server_address_defaults(text, expected):
    assert parse_server_address(text) == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"allow": ["101"]}, "pin is required"),
        ({"pin": "123"}, "4 to 12 digits"),
        ({"server": "pbx:70000"}, "expected host"),
        ({"username": None}, "username is required"),
        ({"allow": ["101@elsewhere"]}, "expected a number"),
        ({"password": 'a"b'}, "double quote"),
    ],
)
def test_invalid_settings_name_the_cause(values, message):
    with pytest.raises(ValidationError, match=message):
        SipSettings(**{"server": "pbx", "username": "roomside"} | values)


def test_backup_omits_the_password_and_the_pin():
    assert strip_secrets('[sip]\npassword = "x"\npin = "4821"\n') == ("[sip]\n", ["sip.password", "sip.pin"])


def test_lockout_rejects_the_correct_pin_doubles_and_resets_on_success():
    now = 0
    guard = PinGuard("4821", lambda: now)
    for factor in (1, 2, 4):
        assert not any(guard.verify_pin("101", digits) for digits in ("1", "2", "3", "4821"))
        assert guard.verify_pin("102", "4821")
        now += factor * MIN_LOCKOUT_SECONDS - 1
        assert guard.is_locked_out("101")
        now += 1
    assert [guard.verify_pin("101", digits) for digits in ("1", "2", "4821") * 2] == [False, False, True] * 2
