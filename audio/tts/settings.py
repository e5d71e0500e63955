"""The `[tts]` section of the config."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from roomside.audio.providers.settings import RemoteSettings

_PronunciationText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]


class TtsSettings(RemoteSettings):
    provider: Literal["piper", "wyoming", "openai", "pipecat"] = Field(
        "piper", description="Piper on this device, a server, or a stock Pipecat service."
    )
    voice: str | None = Field(
        None,
        min_length=1,
        description="For `piper`, a name such as `en_US-john-medium` or an `.onnx` file, with `#speaker` "
        "if it has several; otherwise the provider's name for a voice. By default it follows `language`.",
    )
    speed: float = Field(1.0, ge=0.5, le=2.0, description="The speaking rate, for `piper` and `openai`.")
    model: str | None = Field(None, description="The model, for `openai` (default `tts-1`) and `pipecat`.")
    pronunciations: dict[_PronunciationText, _PronunciationText] = Field(
        {},
        max_length=1000,
        description='Words or phrases, and how to say them in ordinary spelling: `Siobhan = "shiv awn"`.',
    )
