"""Asks for consent to the settings that send more data off the device. Each is off by default."""

import typer

from roomside.audio.input.settings import NO_WAKE_WORD
from roomside.daemon.setup.draft import ConfigDraft


def configure_privacy(draft: ConfigDraft) -> None:
    wake, stt = draft.config.wake, draft.config.stt
    wake_words = (wake.word, *(room.wake_word for room in draft.config.rooms.values()))
    if (stt.url or stt.service) and (wake.names or NO_WAKE_WORD in wake_words):
        question = (
            "Send all speech in the room to the speech server, even when it is not addressed to Roomside? "
            "Otherwise this device transcribes that speech."
        )
        draft.set_values("stt", send_unaddressed=typer.confirm(question, default=stt.send_unaddressed))
    memory = draft.config.memory
    if memory.stigmem.url and memory.letta.agents != ():
        question = (
            "Copy the passages that the agent writes to its archive into Stigmem? "
            "Any key that can read Stigmem can read them."
        )
        draft.set_values("memory", "letta", learn=typer.confirm(question, default=memory.letta.learn))
