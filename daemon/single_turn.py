"""Runs one turn through a room's whole pipeline, with files in place of a sound card."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import override

from pipecat.frames.frames import Frame
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor

from roomside.audio.frames import SpeechStartedFrame, UtteranceFrame, WakeWordFrame
from roomside.audio.transports.wav_file import WavTransport
from roomside.daemon.application import open_application
from roomside.daemon.config.schema import Config
from roomside.daemon.events import EventReader
from roomside.daemon.room.session import RoomSession
from roomside.daemon.speech_models import load_speech_models
from roomside.daemon.turn_record import TurnRecord


class NoAnswerError(Exception):
    """No request could be sent."""


class UtteranceMerger(FrameProcessor):
    """Merges all the utterances of a recording into one, however long its pauses are."""

    def __init__(self) -> None:
        super().__init__(enable_direct_mode=True)
        self._utterances: list[UtteranceFrame] = []

    @override
    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if isinstance(frame, UtteranceFrame):
            self._utterances.append(frame)
        elif not isinstance(frame, SpeechStartedFrame | WakeWordFrame):
            await self.push_frame(frame, direction)

    async def push_merged_utterance(self) -> None:
        if any(utterance.transcription_failed for utterance in self._utterances):
            raise NoAnswerError("speech to text failed")
        utterances = [utterance for utterance in self._utterances if utterance.text]
        if not utterances:
            raise NoAnswerError("the recording holds no words")
        await self.push_frame(SpeechStartedFrame())
        await self.push_frame(replace(utterances[-1], text=" ".join(each.text for each in utterances)))


async def run_single_turn(
    config: Config,
    text: str | None,
    input_path: Path | None,
    output_path: Path | None,
    confirm: Callable[[str], bool],
    agent: str | None = None,
) -> TurnRecord:
    """Send `text`, or else the speech in `input_path`. `confirm` answers a question, and may block."""
    transport = WavTransport(input_path, output_path) if input_path or output_path else None
    speech = partial(
        load_speech_models, config, needs_transcriber=bool(input_path), needs_synthesizer=bool(transport)
    )
    merger = UtteranceMerger()
    async with open_application(config, speech=speech) as application:
        agent = agent and await application.resolve_agent_name(agent)
        async with application.rooms.open_room("ask", transport, "file", agent, [merger]) as room:
            with application.events.open_reader() as events:
                record = asyncio.create_task(wait_for_turn(room, events, confirm))
                try:
                    if text is not None:
                        await room.ask_agent(text)
                    elif transport and (audio := room.audio):
                        transport.get_backlog_seconds = lambda: audio.input.backlog_seconds
                        await transport.wait_until_source_consumed()
                        await audio.input.wait_until_drained()
                        await merger.push_merged_utterance()
                    return await record
                finally:
                    record.cancel()


async def wait_for_turn(room: RoomSession, events: EventReader, confirm: Callable[[str], bool]) -> TurnRecord:
    """Return the next turn once the room is idle. An answer applies only to its own question."""
    record = None
    async for event in events:
        if event["type"] == "confirmation" and room.confirmation and room.confirmation.id == event["id"]:
            approved = await asyncio.to_thread(confirm, event["question"])
            room.resolve_confirmation(event["id"], approved=approved)
        elif event["type"] == "turn":
            record = TurnRecord.from_json(event)
        if record and not room.is_busy:
            return record
    raise NoAnswerError("the room closed")
