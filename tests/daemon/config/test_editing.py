import tomllib

import pytest

from roomside.daemon.config.editing import update_config_file


@pytest.mark.parametrize(
    "text",
    [
        "# Mine.\n[letta]\nurl = 'a'\n[agents.Frita]\nvoice = 'v'\n",
        "\ufeff# Mine.\r\n[agents.Frita]\r\nvoice = 'v'\r\n[letta]\r\nurl = 'a'",
        "# Mine.\nletta.url = 'a'\nagents.Frita.voice = 'v'\n",
        "# Mine.\nletta = {url = 'a'}\nagents = {Frita = {voice = 'v'}}\n",
    ],
    ids=["tables", "windows", "dotted keys", "inline tables"],
)
def test_update_preserves_comments_and_other_keys(tmp_path, text):
    (path := tmp_path / "config.toml").write_text(text)
    changes = {
        ("letta",): {"agent": 'a"\n[b]'},
        ("agents", "Dr. No"): {},
        ("memory", "letta"): {"learn": True},
    }
    update_config_file(path, changes, token="secret")
    assert tomllib.loads(path.read_text()) == {
        "letta": {"url": "a", "agent": 'a"\n[b]', "token": "secret"},
        "agents": {"Frita": {"voice": "v"}, "Dr. No": {}},
        "memory": {"letta": {"learn": True}},
    }
    assert path.read_text().startswith("# Mine.") and path.stat().st_mode & 0o777 == 0o600
