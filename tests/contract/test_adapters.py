import json
import os

from tests.contract.installation import run_probe
from tests.contract.snapshot import assert_compatible, flatten_shape

_COMMON_FIELDS = {"entity": "user:sam", "source": "agent:a", "scope": "team"}
FACTS = [
    _COMMON_FIELDS | fields
    for fields in (
        {"id": "f1", "relation": "memory:drink", "value": {"type": "string", "v": "tea"}},
        {"id": "f2", "relation": "memory:age", "value": {"type": "number", "v": 41}, "confidence": 0.875},
        {"id": "f3", "relation": "memory:note", "value": {"type": "text", "v": "two\nlines "}},
        {"id": "f4", "relation": "memory:home", "value": "Oslo", "valid_until": "2130-05-01T00:00:00Z"},
    )
]


def test_adapter_signatures_results_and_wire_formats(letta, zep):
    agent = letta.create_agent()
    letta.client.agents.passages.create(agent.id, text="The agent wrote this.")
    zep.add_external_message("Sam likes jazz.", "hall")
    zep.extract_edges()
    environment = os.environ | {
        "LETTA_URL": letta.url,
        "LETTA_TOKEN": letta.token,
        "ZEP_API_KEY": zep.settings["api_key"],
        "ZEP_BASE_URL": zep.url,
    }

    properties = run_probe("adapters", agent.name, json.dumps(FACTS), env=environment)

    for name in ("pull own", "query"):  # These contain generated ids.
        (record,) = properties.pop(name)
        properties |= flatten_shape(record, name)
        properties |= {f"{name} {field}": record[field] for field in ("relation", "value", "scope")}
    for record in properties.pop("pull"):
        properties |= {f"pull {record['id']} {field}": value for field, value in record.items()}
    passages = letta.client.agents.passages.list(agent.id, limit=100)
    properties["letta passages"] = sorted(passage.text for passage in passages)
    for index, message in enumerate(message for message in zep.messages if message["role"] == "system"):
        properties[f"zep message {index}"] = message["content"]
        properties |= {f"zep message {index} {key}": value for key, value in message["metadata"].items()}
    assert_compatible("adapters", properties)
