"""Prometheus metrics: counters updated from events, and gauges read at each scrape."""

from collections.abc import Iterator
from typing import override

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from roomside.bridge.memory.status import SyncStatus
from roomside.daemon.admin.dependencies import AdminDependencies
from roomside.daemon.conversation.states import State
from roomside.daemon.events import Event

LATENCY_MILESTONES = ("transcript", "request", "first_token", "first_audio")
LATENCY_BUCKETS_SECONDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 30, 60, 300, 900)
CALL_KINDS = ("browser", "phone")
FACT_FATES = ("pending", "sent", "withheld", "failed", "learned")


class MetricsCollector(Collector):
    def __init__(self, daemon: AdminDependencies) -> None:
        self._daemon = daemon
        self._registry = registry = CollectorRegistry()
        self._turns = Counter("roomside_turns", "Turns, by outcome.", ["room", "outcome"], registry=registry)
        self._wakes = Counter("roomside_wakes", "Wake word detections.", ["room"], registry=registry)
        self._tool_results = Counter(
            "roomside_tool_results", "Finished tool calls.", ["ok"], registry=registry
        )
        self._retractions = Counter(
            "roomside_text_before_tool_call",
            "Steps whose text was released for speech before a tool call followed.",
            ["room"],
            registry=registry,
        )
        self._latency = Histogram(
            "roomside_turn_latency_seconds",
            "From the end of speech to each stage of a spoken turn.",
            ["room", "stage"],
            buckets=LATENCY_BUCKETS_SECONDS,
            registry=registry,
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def record_event(self, event: Event) -> None:
        match event["type"]:
            case "wake":
                self._wakes.labels(self._get_room_label(event)).inc()
            case "tool_result":
                self._tool_results.labels(str(event["ok"]).lower()).inc()
            case "answer_retracted":
                self._retractions.labels(self._get_room_label(event)).inc()
            case "turn":
                room = self._get_room_label(event)
                self._turns.labels(room, event["outcome"]).inc()
                for milestone in LATENCY_MILESTONES if event["source"] == "voice" else ():
                    if (latency_ms := event[f"{milestone}_ms"]) is not None:
                        self._latency.labels(room, milestone).observe(latency_ms / 1000)

    def _get_room_label(self, event: Event) -> str:
        """Each call's room has a new name, so calls are labelled by kind to bound the number of series."""
        name: str = event["room"]
        room = self._daemon.rooms.get(name)
        if room is None:  # A cancelled turn can end after its room has closed.
            return next((kind for kind in CALL_KINDS if name.startswith(f"{kind}-")), name)
        return name if room.is_persistent else room.kind

    def render(self) -> bytes:
        return generate_latest(self._registry)

    @override
    def collect(self) -> Iterator[Metric]:
        health = GaugeMetricFamily("roomside_health", "1 if the health check passes.", labels=["check"])
        calls = [room for room in self._daemon.rooms.values() if not room.is_persistent]
        for check in self._daemon.health.run_checks():
            if check.name not in (f"room {call.name}" for call in calls):
                health.add_metric([check.name], check.ok)
        states = GaugeMetricFamily("roomside_room_state", "1 for a room's state.", labels=["room", "state"])
        muted = GaugeMetricFamily("roomside_room_muted", "1 if the microphone is off.", labels=["room"])
        rooms = [room for room in self._daemon.rooms.values() if room.is_persistent]
        for room in rooms:
            for state in State:
                states.add_metric([room.name, state], state is room.state)
            muted.add_metric([room.name], room.is_muted)
        yield from (health, states, muted)
        call_count = sum(call.kind == "browser" for call in calls)
        yield GaugeMetricFamily("roomside_voice_sessions", "Open browser calls.", call_count)
        if memory_sync := self._daemon.get_memory_sync():
            yield from _collect_memory_metrics(memory_sync.get_status())


def _collect_memory_metrics(status: SyncStatus) -> Iterator[Metric]:
    items = GaugeMetricFamily("roomside_memory_items", "Facts, by sync result.", labels=["worker", "fate"])
    errors = CounterMetricFamily("roomside_memory_errors", "Failed requests.", labels=["worker"])
    last_success = GaugeMetricFamily("roomside_memory_last_success_seconds", "Unix time.", labels=["worker"])
    for worker in status.workers:
        for fate in FACT_FATES:
            items.add_metric([worker.name, fate], getattr(worker, fate))
        errors.add_metric([worker.name], worker.errors)
        last_success.add_metric([worker.name], worker.last_ok or 0)
    yield GaugeMetricFamily("roomside_memory_facts", "Facts in the sync database.", status.facts)
    yield from (items, errors, last_success)
