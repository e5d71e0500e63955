"""What a conversation state machine is configured with. None of it does I/O."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from roomside.audio.frames import UtteranceFrame
from roomside.daemon.conversation.limits import ConversationLimits
from roomside.daemon.intents.agent_names import AgentMention
from roomside.daemon.intents.classifier import Classification
from roomside.daemon.intents.phrases import Phrases


def create_confirmation_id() -> int:
    """Return a random id, so that no restart or clock step repeats one. JavaScript holds 53 bits exactly."""
    return secrets.randbits(53)


@dataclass(frozen=True)
class ConversationPolicy:
    default_agent: str
    phrases: Phrases
    classify_utterance: Callable[[UtteranceFrame, str], Classification]
    """Its second argument is the text that the loudspeaker has recently played."""
    limits: ConversationLimits = field(default_factory=ConversationLimits)
    is_microphone_open: bool = False
    is_all_speech_addressed: bool = False
    """As in a call, where nobody but the user is expected to speak."""
    do_names_wake: bool = False
    match_agent_name: Callable[[str], AgentMention | None] = lambda text: None
    voices: Mapping[str, str | None] = field(default_factory=dict)
    """By agent."""
    get_wake_word_agent: Callable[[str], str | None] = lambda word: None
    speaker_agents: Mapping[str, str] = field(default_factory=dict)
    """The default agent of each enrolled speaker."""
    question_templates: Mapping[str, str] = field(default_factory=dict)
    """By tool name."""
    create_confirmation_id: Callable[[], int] = create_confirmation_id
