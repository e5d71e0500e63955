import pytest
import typer

from roomside.daemon.cli.admin_client import parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("10", 600),
        ("2.5", 150),
        ("90s", 90),
        ("1h30m", 5400),
        ("1H 30 min", 5400),
        ("1d2s", 86_402),
        (".5h", 1800),
    ],
)
def test_duration_is_parsed(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "0", "-5m", "1h30", "1:30", "5m5m", "nan", "10ms", "9" * 400])
def test_invalid_or_ambiguous_duration_is_refused(text):
    with pytest.raises(typer.BadParameter, match="such as"):
        parse_duration(text)
