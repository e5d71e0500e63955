import pytest

from roomside.daemon.config.schema import ConfigError, load_config
from roomside.daemon.config.validation import load_validated_config
from roomside.daemon.logs import redact_secrets

VALID_CONFIG = """\
state_dir = "state"
[letta]
url = "http://127.0.0.1:9"
agent = "Frita"
[wake]
word = "hey_jarvis"
[audio]
earcons = true
"""


@pytest.fixture
def write_file(tmp_path):
    def write_text(text, encoding="utf-8"):
        (path := tmp_path / "config.toml").write_bytes(text.encode(encoding))
        return path

    return write_text


def test_bom_and_crlf_are_accepted(write_file):
    assert load_config(write_file(VALID_CONFIG)) == load_config(
        write_file(VALID_CONFIG.replace("\n", "\r\n"), "utf-8-sig")
    )


def test_relative_paths_are_resolved_against_the_file(write_file, tmp_path):
    config = load_config(write_file(VALID_CONFIG.replace("hey_jarvis", "models/hey.json")))
    assert (config.state_dir, config.wake.word) == (tmp_path / "state", str(tmp_path / "models/hey.json"))
    config = load_config(write_file("[wake]\nextra_words = ['alexa', 'a.json', {word = 'b.json'}]"))
    expected_words = ["alexa", str(tmp_path / "a.json"), str(tmp_path / "b.json")]
    assert [extra.word for extra in config.wake.extra_words] == expected_words


def test_environment_and_credentials_override_the_file(write_file, tmp_path, monkeypatch):
    (tmp_path / "letta_token").write_text("a-long-secret\n")
    (tmp_path / "zep_api_key").write_text("\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    monkeypatch.setenv("LETTA_URL", "ws://127.0.0.1:4500")
    monkeypatch.setenv("ROOMSIDE_AUDIO__EARCONS", "false")
    monkeypatch.setenv("ROOMSIDE_LETTA__TRUSTED_TOOLS", '["weather"]')
    config = load_config(write_file(VALID_CONFIG))
    assert (config.letta.url, config.letta.agent) == ("ws://127.0.0.1:4500", "Frita")
    assert (config.audio.earcons, config.letta.trusted_tools) == (False, ("weather",))
    assert config.letta.token.get_secret_value() == "a-long-secret" and not config.memory.enabled
    assert "a-long-secret" not in redact_secrets("a-long-secret") + repr(config)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[leta]\nagent = 'a'", "unknown key leta; did you mean letta?"),
        ("[letta]\nagnet = 'a'", "unknown key letta.agnet; did you mean letta.agent?"),
        ("agent = 'a'", "unknown key agent; did you mean letta.agent?"),
        ("[audio]\nstate_dir = 'a'", "unknown key audio.state_dir; did you mean state_dir?"),
        ("[agents.Frita]\nalias = []", "did you mean agents.Frita.aliases?"),
        ("[letta]\nspeak = 'eagre'", "did you mean 'eager'?"),
        ("[wake]\nword = 'hey jarvas'", "did you mean 'hey_jarvis'?"),
        ("[audio]\nearcons = 'maybe'", "audio.earcons = 'maybe': should be true or false"),
        ("[audio]\nvolume = 200", "audio.volume = 200: should be less than or equal to 100"),
        (f"[memory]\nredact = {['a'] * 101}", "memory.redact must have at most 100 entries, got 101"),
        ("[letta]\ntrusted_tools = 'a'", "should be a list"),
        ("[letta]\nurl = 'letta-host:8283'", "letta.url: must look like http://host:8283"),
        ("[phrases.say]\nofline = 'a'", "did you mean say.offline?"),
        ("[phrases.say]\nread_back = 'Sure?'", "must contain {text}"),
        ("language = 'English'", "'english': should be a language code"),
        ("[admin]\nviewers = ['ada']", "'ada': should be a Tailscale login"),
        ("wake = 'none'", "wake must be a table"),
        ("_env_file = 'a'", "unknown key"),
        ("[letta\n", "line 1"),
        ("a = " + "[" * 100_000, "not valid TOML"),
        ("[audio]\nvolume = " + "9" * 5000, "more than 4,300 digits"),
        ("[audio]\nvolume = 0x" + "f" * 5000, "audio.volume: should be less than"),
        ("[letta]\nspeak = 0x" + "f" * 5000, "letta.speak: should be"),
        ("[letta]\nquiet_seconds = nan", "letta.quiet_seconds = nan"),
        ("[memory]\nredact = ['a{99999999999}']", "memory.redact"),
        ('state_dir = "a\\u0000"', "state_dir: must not contain a null character"),
        ("[stt.options" + ".a" * 990 + "]", "nested too deeply"),
        ("#" * 1_000_001, "larger than"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_config_gives_a_one_line_error(write_file, text, expected_message):
    with pytest.raises(ConfigError) as error_info:
        load_config(write_file(text))
    assert expected_message in str(error_info.value) and "\n" not in str(error_info.value)


@pytest.mark.parametrize("line", ["token = 987654321", "tokn = '987654321'", "url = 'http://a:987654321@b'"])
def test_error_omits_secrets(write_file, line):
    with pytest.raises(ConfigError) as error_info:
        load_config(write_file(f"[letta]\n{line}"))
    assert "987654321" not in str(error_info.value)


def test_misspelt_variable_is_reported(write_file, monkeypatch):
    monkeypatch.setenv("ROOMSIDE_WAEK__WORD", "none")
    with pytest.raises(ConfigError, match=r"ROOMSIDE_WAEK__WORD.*ROOMSIDE_WAKE__"):
        load_config(write_file(VALID_CONFIG))


@pytest.mark.parametrize("language", ["EN", " en ", "en-GB", "en_US.UTF-8"])
def test_language_spellings_are_normalized(write_file, language):
    assert load_config(write_file(f"language = '{language}'")).language == "en"


def test_wake_word_and_decomposed_room_name_are_normalized(write_file):
    config = load_config(write_file("name = 'Ku\u0308che'\n[wake]\nword = 'Hey Jarvis'"))
    assert (config.name, config.wake.word) == ("K\u00fcche", "hey_jarvis")


def test_url_passwords_and_pipecat_credentials_are_registered_as_secrets(write_file):
    load_config(
        write_file(
            "[stt]\nprovider = 'openai'\nurl = 'http://user:first%2Fsecret@127.0.0.1:9/v1'\n"
            "[tts]\nprovider = 'pipecat'\nservice = 'pipecat.services.a.b.C'\n"
            "options = {aws_secret_key = 'second-secret', region = 'some-region'}"
        )
    )
    text = "first/secret first%2Fsecret second-secret some-region"
    assert redact_secrets(text) == "[secret] [secret] [secret] some-region"


def test_trusted_tools_are_the_union_of_the_tables_that_apply(write_file):
    config = load_config(
        write_file(
            "letta.trusted_tools = ['a']\nagents.Frita.trusted_tools = ['b']\nrooms.den.trusted_tools = ['c']"
        )
    )
    assert config.get_trusted_tools("Frita", "den") == {"a", "b", "c"}
    assert config.get_trusted_tools("Frita") == {"a", "b"}
    assert config.get_trusted_tools("Basil", "hall") == {"a"}


@pytest.mark.parametrize(
    ("table", "key"),
    [
        ("[wake]\nword = 'missing.json'", "wake.word"),
        ("[wake]\nextra_words = ['missing.json']", "wake.extra_words"),
        ("[rooms.den]\nwake_word = 'missing.json'", "rooms.den.wake_word"),
        ("[rooms.den]\nwake_word = 'hey jarvas'", "rooms.den.wake_word"),
    ],
)
def test_validation_rejects_an_unusable_wake_word(write_file, table, key):
    with pytest.raises(ConfigError, match=f"{key}: "):
        load_validated_config(write_file(f"[letta]\nurl = 'http://127.0.0.1:9'\nagent = 'a'\n{table}"))
