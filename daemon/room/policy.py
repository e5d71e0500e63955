"""Derives a room's conversation policy from the config."""

import math
from collections.abc import Callable

from roomside.audio.input.settings import NO_WAKE_WORD, WakeSettings, get_wake_word_name
from roomside.daemon.config.schema import Config
from roomside.daemon.conversation.limits import ConversationLimits
from roomside.daemon.conversation.policy import ConversationPolicy
from roomside.daemon.intents.agent_names import AgentNameMatcher
from roomside.daemon.intents.classifier import UtteranceClassifier
from roomside.daemon.intents.commands import Command
from roomside.daemon.intents.phrases import Phrases
from roomside.daemon.room.status import RoomKind

RUN_GRACE_SECONDS = 60.0
"""Added to the backend's own timeouts, which should expire first."""


def resolve_wake_settings(config: Config, name: str, kind: RoomKind) -> WakeSettings:
    room_word = config.rooms[name].wake_word if name in config.rooms else None
    word = NO_WAKE_WORD if kind in ("browser", "phone") else room_word or config.wake.word
    return config.wake.model_copy(update={"word": word})


def get_conversation_name(config: Config, room: str) -> str | None:
    return (config.rooms[room].conversation if room in config.rooms else None) or config.letta.conversation


def create_policy(
    config: Config,
    kind: RoomKind,
    agent: str,
    wake: WakeSettings,
    phrases: Phrases,
    match_command: Callable[[str, str | None], Command | None],
) -> ConversationPolicy:
    settings, letta = config.conversation, config.letta
    limits = ConversationLimits(
        follow_up_seconds=settings.follow_up_seconds,
        max_follow_up_count=settings.max_follow_ups,
        confirmation_seconds=settings.confirm_seconds,
        background_after_seconds=math.inf if kind == "file" else settings.background_after_seconds,
        run_seconds=letta.run_timeout_seconds + letta.busy_timeout_seconds + RUN_GRACE_SECONDS,
    )
    name_matcher = AgentNameMatcher({name: each.aliases for name, each in config.agents.items()}, phrases)
    wake_words = [get_wake_word_name(word) for word in wake.active_words]
    is_call = kind in ("browser", "phone", "file")
    return ConversationPolicy(
        agent,
        phrases,
        UtteranceClassifier(phrases, name_matcher, wake_words, match_command).classify_utterance,
        limits,
        is_microphone_open=is_call or not (wake_words or wake.names),
        is_all_speech_addressed=is_call,
        get_wake_word_agent=wake.get_agent,
        do_names_wake=wake.names,
        match_agent_name=name_matcher.match_name,
        voices={name: each.voice for name, each in config.agents.items()},
        speaker_agents={**config.speakers.agents},
        question_templates=settings.questions,
    )
