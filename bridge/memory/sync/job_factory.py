"""Creates the jobs that a config enables."""

from roomside.bridge.letta.settings import LettaSettings
from roomside.bridge.memory.settings import MemorySettings
from roomside.bridge.memory.sync.job import JobContext, SyncJob
from roomside.bridge.memory.sync.letta_mirror import LettaMirror
from roomside.bridge.memory.sync.stigmem_feed import StigmemFeed
from roomside.bridge.memory.sync.stigmem_imports import StigmemImportSender
from roomside.bridge.memory.sync.transcripts import TranscriptSender
from roomside.bridge.memory.sync.zep_mirror import ZepMirror


def list_synced_agents(settings: MemorySettings, letta_settings: LettaSettings) -> list[str]:
    if settings.letta.agents is None:
        return [letta_settings.agent] if letta_settings.agent else []
    return list(dict.fromkeys(settings.letta.agents))


def create_jobs(context: JobContext) -> list[SyncJob]:
    """Return the jobs in data flow order. It does no I/O."""
    settings, letta_settings = context.settings, context.letta_settings
    return [
        *([StigmemFeed(context)] if settings.stigmem.url else []),
        *(LettaMirror(context, agent) for agent in list_synced_agents(settings, letta_settings)),
        *([ZepMirror(context)] if settings.zep.api_key else []),
        *([TranscriptSender(context)] if settings.zep.transcripts else []),
        *([StigmemImportSender(context)] if settings.stigmem.url else []),
    ]
