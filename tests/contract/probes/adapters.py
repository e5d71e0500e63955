"""Calls the adapters as docs/memory.md shows, and prints the results as JSON."""

import inspect
import json
import sys

from roomside.bridge import StigmemLettaAdapter, StigmemZepAdapter, StoreError

METHODS = {
    StigmemLettaAdapter: ("push_to_letta", "batch_push_to_letta", "pull_from_letta"),
    StigmemZepAdapter: ("assert_to_zep", "query_from_zep"),
}


def describe_signatures():
    signatures = {}
    for adapter, methods in METHODS.items():
        for method in ("__init__", "from_env", "close", "import_to_stigmem", *methods):
            parameters = inspect.signature(getattr(adapter, method)).parameters.values()
            prefix = f"{adapter.__name__}.{method}"
            signatures[f"{prefix} required"] = [
                each.name for each in parameters if each.default is each.empty
            ]
            for index, parameter in enumerate(parameters):
                signatures[f"{prefix}({parameter.name})"] = {
                    "index": None if parameter.kind is parameter.KEYWORD_ONLY else index,
                    "default": None if parameter.default is parameter.empty else parameter.default,
                }
    return signatures


def call_adapters(agent, facts):
    results = {}
    with StigmemLettaAdapter.from_env() as letta:
        results["push outcomes"] = [letta.push_to_letta(facts[0], agent_id=agent).outcome for _ in range(2)]
        batch = letta.batch_push_to_letta([*facts, {"entity": "user:sam"}], agent_id=agent)
        results["batch outcomes"] = [[each.index, each.outcome, bool(each.error)] for each in batch]
        results["pull"] = letta.pull_from_letta(agent, scope="team", stigmem_only=True)
        results["pull own"] = letta.pull_from_letta(agent, scope="company", limit=1)
        try:
            letta.push_to_letta({"entity": "user:sam"}, agent_id=agent)
        except ValueError:
            results["invalid fact raises ValueError"] = True
        try:
            letta.import_to_stigmem(agent)
        except StoreError as error:
            results["StoreError has a fix"] = bool(error.fix)
    with StigmemZepAdapter.from_env() as zep:
        results["assert"] = [zep.assert_to_zep(fact, session_id="kitchen") for fact in facts]
        results["query"] = zep.query_from_zep("team", session_id="hall")
    return results


print(json.dumps(describe_signatures() | call_adapters(sys.argv[1], json.loads(sys.argv[2]))))
