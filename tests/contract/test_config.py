import os
import tomllib
from pathlib import Path

import tomlkit

from tests.contract.installation import run_cli, run_cli_json, run_probe
from tests.contract.intended_changes import INTENDED_CHANGES
from tests.contract.snapshot import assert_compatible, flatten_schema, load_snapshot
from tests.support.daemon import write_config

PHRASES_PATH = Path(__file__).with_name("fixtures") / "phrases.toml"


def test_keys_types_bounds_and_defaults():
    schema = run_probe("config_schema")
    properties = flatten_schema(
        schema, "", lambda reference: schema["$defs"][reference.rpartition("/")[2]], is_input=True
    )
    assert_compatible("config", {key.lstrip(". "): value for key, value in properties.items()})


def test_intended_changes_name_recorded_properties():
    for name, changes in INTENDED_CHANGES.items():
        assert changes.keys() <= load_snapshot(name).keys()


def test_config_with_every_default_and_every_phrase_key_loads(tmp_path):
    document = {"phrases": tomllib.loads(PHRASES_PATH.read_text())}
    for key, value in load_snapshot("config").items():
        if key.endswith(" default") and value not in (None, {}):
            *table_names, name = key.removesuffix(" default").replace("*", "Example").split(".")
            table = document
            for table_name in table_names:
                table = table.setdefault(table_name, {})
            table[name] = value
    (tmp_path / "config.toml").write_text(tomlkit.dumps(document))
    assert run_cli_json("doctor", "--only", "config", "-c", tmp_path / "config.toml")["ok"]


def test_environment_overrides_credentials_which_override_the_file(tmp_path, letta):
    config_path = write_config(tmp_path, letta={"url": "http://127.0.0.1:9", "token": "from-file"})
    (tmp_path / "letta_token").write_text(f"{letta.token}\n")
    environment = os.environ | {
        "ROOMSIDE_CONFIG": str(config_path),
        "CREDENTIALS_DIRECTORY": str(tmp_path),
        "LETTA_URL": letta.url,
    }
    overridden = environment | {"LETTA_TOKEN": "from-variable"}
    assert run_cli("agents", env=environment).returncode == 0
    assert run_cli("agents", env=overridden).returncode == 1
    assert run_cli("agents", env=overridden | {"ROOMSIDE_LETTA__TOKEN": letta.token}).returncode == 0
