"""Read-only probes of each configured store, for `roomside doctor`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from roomside.bridge.letta.settings import LettaSettings
from roomside.bridge.memory.clients.letta_archive import LettaArchive, create_letta_client
from roomside.bridge.memory.clients.stigmem import AUDIT_KEY_FIX, StigmemClient
from roomside.bridge.memory.clients.zep_graph import ZepGraph, open_zep_client
from roomside.bridge.memory.errors import StoreError
from roomside.bridge.memory.settings import MemorySettings, StigmemSettings, ZepSettings, get_secret_value
from roomside.bridge.memory.sync.job_factory import list_synced_agents

TIMEOUT_SECONDS = 5.0

type _Probe = Callable[[], tuple[str, str]]
"""Returns the `detail` and `fix` of a store that is reachable."""


@dataclass(frozen=True)
class CheckResult:
    name: str
    ok: bool
    detail: str
    fix: str = ""


def check_stores(settings: MemorySettings, letta_settings: LettaSettings) -> list[CheckResult]:
    if not settings.enabled:
        return []
    probes: dict[str, _Probe] = {}
    if settings.stigmem.url:
        probes["Stigmem"] = partial(_probe_stigmem, settings.stigmem)
    for agent in list_synced_agents(settings, letta_settings):
        probes[f"Archive of {agent}"] = partial(_probe_archive, settings, letta_settings, agent)
    if settings.zep.api_key:
        probes["Zep"] = partial(_probe_zep, settings.zep)
    with ThreadPoolExecutor() as executor:
        return list(executor.map(_run_probe, probes, probes.values()))


def _run_probe(name: str, probe: _Probe) -> CheckResult:
    try:
        return CheckResult(name, True, *probe())
    except StoreError as error:
        return CheckResult(name, False, str(error), error.fix)


def _probe_stigmem(settings: StigmemSettings) -> tuple[str, str]:
    with closing(
        StigmemClient(str(settings.url), get_secret_value(settings.api_key), TIMEOUT_SECONDS)
    ) as client:
        client.query_newest_facts({}, limit=1)
        if client.get_audit_page(0, limit=1) is None:
            return "Readable, but tombstones are not visible", AUDIT_KEY_FIX
        return "Its change feed is readable", ""


def _probe_archive(settings: MemorySettings, letta_settings: LettaSettings, agent: str) -> tuple[str, str]:
    with create_letta_client(
        letta_settings.url, get_secret_value(letta_settings.token), TIMEOUT_SECONDS
    ) as client:
        if not LettaArchive(client, agent).has_search_tool:
            return (
                "Facts can be stored, but the agent has no tool to search its archive",
                "Attach Letta's archival_memory_search tool to the agent.",
            )
    scopes = ", ".join(settings.letta.scopes) or "none"
    import_state = "are imported" if settings.letta.learn else "stay in Letta"
    return f"Receives the scopes: {scopes}; the agent's own passages {import_state}", ""


def _probe_zep(settings: ZepSettings) -> tuple[str, str]:
    with open_zep_client(get_secret_value(settings.api_key), settings.base_url, TIMEOUT_SECONDS) as client:
        user_state = "exists" if ZepGraph(client, settings.user).user_uuid else "will be created"
    scopes = ", ".join(settings.scopes) or "none"
    return f"The user {settings.user!r} {user_state}, and receives the scopes: {scopes}", ""
