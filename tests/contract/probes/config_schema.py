"""Prints the JSON Schema from which the key table in docs/configuration.md is generated."""

import json

try:
    from roomside.daemon.config.schema import Config
except ImportError:  # 0.1.0
    from roomside.daemon.config import Config

print(json.dumps(Config.model_json_schema()))
