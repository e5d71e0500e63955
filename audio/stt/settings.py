"""The `[stt]` section of the config."""

from typing import Literal

from pydantic import Field, field_validator

from roomside.audio.providers.settings import RemoteSettings


class SttSettings(RemoteSettings):
    provider: Literal["whisper", "faster-whisper", "wyoming", "openai", "pipecat"] = Field(
        "whisper",
        description="On this device: Whisper on onnxruntime, or the slower faster-whisper library. "
        "Otherwise a server, or a stock Pipecat service.",
    )
    model: str | None = Field(
        None,
        min_length=1,
        description="For Whisper, `tiny`, `base`, `small` or `medium`; by default `base`, or `tiny` on a "
        "slow board. Or any faster-whisper name, repository or directory. "
        "Otherwise the provider's own name.",
    )
    threads: int | None = Field(
        None, ge=1, le=64, description="Threads for a model on this device. By default one per core, up to 4."
    )

    send_unaddressed: bool = Field(
        False,
        description="With `wake.names` or an open microphone, also send the server speech from outside a "
        "conversation. Otherwise the default local model transcribes that.",
    )

    @field_validator("provider", mode="before")
    @classmethod
    def _reject_removed_provider(cls, provider: object) -> object:
        if provider == "moonshine":
            raise ValueError(
                'the provider "moonshine" has been removed: set provider = "whisper", which is faster and '
                "more accurate, and run `roomside models pull`"
            )
        return provider
