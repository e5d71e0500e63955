"""The client tools through which an agent uses the room's loudspeaker and microphone."""

from pydantic import Field

from roomside.bridge.agent import ClientTool
from roomside.daemon.agent.client_tools import ToolArguments, create_client_tool
from roomside.daemon.room.commands import BroadcastText
from roomside.daemon.room.controls import RoomControls


class _VolumeArguments(ToolArguments):
    percent: int | None = Field(None, ge=0, le=100, description="Leave out to read the volume.")


class _MuteArguments(ToolArguments):
    minutes: float | None = Field(None, gt=0, le=1440, description="Leave out to stay muted.")


class _AnnounceArguments(ToolArguments):
    text: str
    room: str | None = Field(None, description="Leave out for all other rooms.")


def create_audio_tools(controls: RoomControls, broadcast_text: BroadcastText) -> list[ClientTool]:
    def set_volume(arguments: _VolumeArguments) -> str:
        if arguments.percent is not None:
            controls.set_volume(arguments.percent)
        return f"The volume is {controls.volume} percent."

    def mute_microphone(arguments: _MuteArguments) -> str:
        minutes = arguments.minutes
        controls.set_muted(True, minutes and minutes * 60)
        duration = f"for {minutes:g} minutes" if minutes else "until unmuted from the console"
        return f"The microphone is off {duration}."

    def announce_text(arguments: _AnnounceArguments) -> str:
        return f"Announced in: {', '.join(broadcast_text(arguments.text, arguments.room))}."

    commit = controls.commit_changes
    return [
        create_client_tool(
            "device_volume",
            "Read or set the volume of the room's loudspeaker.",
            _VolumeArguments,
            set_volume,
            commit,
        ),
        create_client_tool(
            "device_mute",
            "Turn the room's microphone off. Voice cannot turn it back on.",
            _MuteArguments,
            mute_microphone,
            commit,
        ),
        create_client_tool(
            "device_announce", "Speak text in another room of the home.", _AnnounceArguments, announce_text
        ),
    ]
