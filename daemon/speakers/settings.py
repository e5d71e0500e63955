"""The `[speakers]` section."""

from pydantic import BaseModel, ConfigDict, Field

MAX_SPEAKER_NAME_CHARS = 64


class SpeakerSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    model: str = Field(
        "Wespeaker/wespeaker-voxceleb-resnet34-LM",
        min_length=1,
        description="A WeSpeaker or 3D-Speaker model: the path of an `.onnx` file, or a Hugging Face "
        "repository. It loads only once someone is enrolled. After a change, restart and enroll again.",
    )
    model_file: str = Field(
        "voxceleb_resnet34_LM.onnx",
        pattern=r"^\w[\w.+-]*(/\w[\w.+-]*)*\.onnx$",
        description="The model's file in the repository.",
    )
    agents: dict[str, str] = Field(
        {}, description='The default agent of each enrolled speaker: `{Anna = "Frita"}`.'
    )
