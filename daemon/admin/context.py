"""The admin server's components, as the routes receive them."""

from dataclasses import dataclass

from roomside.daemon.admin.access import Authorizer
from roomside.daemon.admin.dependencies import AdminDependencies
from roomside.daemon.admin.event_stream import EventBroadcaster
from roomside.daemon.admin.metrics import MetricsCollector
from roomside.daemon.admin.voice_sessions import VoiceSessionManager
from roomside.daemon.tailscale import TailnetListener


@dataclass(frozen=True)
class AdminContext:
    daemon: AdminDependencies
    authorizer: Authorizer
    listener: TailnetListener
    broadcaster: EventBroadcaster
    metrics: MetricsCollector
    voice_sessions: VoiceSessionManager
