"""The settings of turn-taking, agents and rooms."""

from string import Formatter

from pydantic import BaseModel, ConfigDict, Field, field_validator


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class ConversationSettings(Section):
    follow_up_seconds: float = Field(
        8.0, ge=0, le=120, description="How long it listens after a reply, with no wake word. 0 turns it off."
    )
    max_follow_ups: int = Field(9, ge=0, le=1000, description="Turns with no wake word before it sleeps.")
    confirm_seconds: float = Field(10.0, ge=2, le=120, description="How long a question waits for a yes.")
    background_after_seconds: float = Field(
        10.0, ge=2, le=86_400, description="How long a run holds the room before it moves to the background."
    )
    local_intents: bool = Field(
        True, description="Handle timers, alarms, the clock and announcements on the device, with no agent."
    )
    brief: bool = Field(True, description="Tell the agent now and then that its answers are spoken.")
    context: bool = Field(
        True, description="Tell the agent the room's name, the local time and what was announced there."
    )
    questions: dict[str, str] = Field(
        {}, description="How a confirmation describes a call, by tool name. `{name}` stands for an argument."
    )

    @field_validator("questions")
    @classmethod
    def _validate_templates(cls, templates: dict[str, str]) -> dict[str, str]:
        for tool, template in templates.items():
            for _, name, specification, conversion in Formatter().parse(template):
                if name is not None and (specification or conversion or not name.isidentifier()):
                    raise ValueError(f"the template for {tool} may contain only argument names in braces")
        return templates


class AgentSettings(Section):
    aliases: tuple[str, ...] = Field((), description="Other names, and spellings that transcripts show.")
    voice: str | None = Field(None, description="This agent's voice, in place of `tts.voice`.")
    trusted_tools: tuple[str, ...] = Field((), description="Added to `letta.trusted_tools` for this agent.")


class RoomSettings(Section):
    agent: str | None = Field(None, description="This room's agent, in place of `letta.agent`.")
    conversation: str | None = Field(None, description="In place of `letta.conversation`.")
    wake_word: str | None = Field(None, description="In place of `wake.word`.")
    trusted_tools: tuple[str, ...] = Field((), description="Added to `letta.trusted_tools` in this room.")
