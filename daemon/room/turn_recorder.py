"""Reports a room's turns: live events, a log record, and the stored record with its timings."""

import logging
import uuid
from collections.abc import Callable
from typing import Literal, assert_never

from roomside.bridge import agent
from roomside.daemon.clock import Clock
from roomside.daemon.conversation.states import RunState
from roomside.daemon.conversation.turn_handle import TurnHandle
from roomside.daemon.events import PublishEvent
from roomside.daemon.logs import redact_secrets
from roomside.daemon.room.status import RunPhase, RunStatus
from roomside.daemon.turn_record import ToolCallRecord, TurnRecord

log = logging.getLogger(__name__)


def get_run_phase(turn: TurnHandle) -> RunPhase:
    if turn.run.state is RunState.QUEUED or turn.is_waiting_for_agent:
        return "queued"
    return "background" if turn.is_background else "running"


def _get_source(turn: TurnHandle) -> Literal["voice", "text"]:
    return "voice" if turn.is_spoken_request else "text"


class TurnRecorder:
    def __init__(
        self, room: str, clock: Clock, publish: PublishEvent, save_turn: Callable[[TurnRecord], None]
    ) -> None:
        self._room = room
        self._clock = clock
        self._publish = publish
        self._save_turn = save_turn

    def publish_agent_event(self, event: agent.AgentEvent) -> None:
        """The event types and field names are those of docs/api.md."""
        generation = event.generation
        match event:
            case agent.AssistantText():
                self._publish("assistant_text", generation=generation, text=event.text)
            case agent.Reasoning():
                self._publish("reasoning", generation=generation, text=event.text)
            case agent.ToolCall():
                self._publish("tool_call", generation=generation, name=event.name)
            case agent.ToolResult():
                self._publish("tool_result", generation=generation, name=event.name, ok=event.ok)
            case agent.Status():
                self._publish("status", generation=generation, phase=event.phase)
            case agent.TurnFinished():
                failure, detail = event.failure, redact_secrets(event.detail)
                if failure:
                    fields = {"room": self._room, "failure": failure.value, "detail": detail}
                    log.warning(f"The turn failed: {failure.value}", extra=fields)
                self._publish(
                    "terminal",
                    generation=generation,
                    cancelled=event.cancelled,
                    failure=failure,
                    detail=detail,
                )
            case _:
                assert_never(event)

    def describe_run(self, turn: TurnHandle) -> RunStatus:
        started_at = self._clock.convert_to_unix_time(turn.speech_ended_at)
        return RunStatus(
            turn.generation,
            turn.agent,
            turn.text,
            _get_source(turn),
            started_at,
            get_run_phase(turn),
            turn.reply.strip(),
            tuple(turn.tool_names),
        )

    def record_turn(self, turn: TurnHandle) -> TurnRecord:
        def measure_latency_ms(at: float | None) -> float | None:
            return None if at is None else round((at - turn.speech_ended_at) * 1000, 1)

        timings = {
            "transcript_ms": measure_latency_ms(turn.transcribed_at if turn.is_spoken_request else None),
            "request_ms": measure_latency_ms(turn.requested_at),
            "first_token_ms": measure_latency_ms(turn.first_token_at),
            "first_audio_ms": measure_latency_ms(turn.first_audio_at),
        }
        if turn.result:
            tool_calls = [ToolCallRecord(call.name, call.outcome) for call in turn.result.tool_outcomes]
        else:
            tool_calls = [ToolCallRecord(name, "unknown") for name in turn.tool_names]
        record = TurnRecord(
            id=uuid.uuid4().hex,
            room=self._room,
            agent=turn.agent,
            generation=turn.generation,
            started_at=self._clock.convert_to_unix_time(turn.speech_ended_at),
            source=_get_source(turn),
            text=turn.text,
            reply=turn.reply.strip(),
            heard=turn.played_text,
            outcome=str(turn.outcome),
            trigger=turn.trigger,
            tool_calls=tuple(tool_calls),
            detail=redact_secrets(turn.result.detail) if turn.result and turn.result.failure else "",
            **timings,
        )
        # The words stay out of the log: only the transcripts, which can be erased, contain them.
        fields = {"room": self._room, "agent": turn.agent, "generation": turn.generation}
        log.info("Turn", extra={**fields, "outcome": record.outcome, **timings})
        self._save_turn(record)
        self._publish("turn", **record.to_json())
        return record
