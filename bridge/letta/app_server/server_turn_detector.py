"""Detects, from a conversation's frames, the start of a turn that no client asked for."""

import re

from roomside.bridge.letta.messages import Json

SERVER_PROMPT = re.compile(r'Scheduled task ".{0,200}" is firing|<task-notification>')
"""Matches the stored user message of a turn that the server started."""


class ServerTurnDetector:
    """Schedules and finished background tasks enter the conversation's queue with a non-user source.

    Such an item starts a turn when it is dequeued alone. Dequeued during a turn, it joins that turn.
    """

    def __init__(self) -> None:
        self._server_item_ids: set[str] = set()
        self._has_active_turn = False
        self.dequeued_client_message = False
        """Whether the last frame moved a client's message from the queue into a turn."""

    def detect_start(self, frame: Json) -> bool:
        """Process `frame`, and return whether it starts a server turn."""
        self.dequeued_client_message = False
        if frame["type"] == "update_loop_status":
            loop_status = frame["loop_status"]
            if loop_status["active_run_ids"] or loop_status["status"] == "WAITING_ON_INPUT":
                self._has_active_turn = bool(loop_status["active_run_ids"])
        elif frame["type"] == "turn_finished":
            self._has_active_turn = False
        elif frame["type"] == "update_queue":
            for item in frame["queue"]:
                if item.get("source", "user") != "user":
                    self._server_item_ids.add(item["client_message_id"])
            removals = frame.get("removed") or ()
            origins = {self._is_server_item(item) for item in removals if item["disposition"] == "dequeued"}
            self._server_item_ids.difference_update(item["client_message_id"] for item in removals)
            self.dequeued_client_message = False in origins
            return origins == {True} and not self._has_active_turn
        return False

    def _is_server_item(self, removal: Json) -> bool:
        return (
            removal["client_message_id"] in self._server_item_ids or removal.get("source", "user") != "user"
        )
