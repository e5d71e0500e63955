"""A real Letta App Server with the local backend and a scripted model."""

import json
from contextlib import contextmanager

from tests.support.app_server import AppServerClient, run_app_server
from tests.support.letta import TOKEN, Agent, create_unique_name, get_text
from tests.support.letta_model import MODEL, scripted_model
from tests.support.tools import CACHE_DIRECTORY


class AppServer(AppServerClient):
    read_only_call = ("TaskList", {})

    def __init__(self, url, model):
        super().__init__(url, TOKEN)
        self.model = model

    def create_agent(self, name=None):
        """Create an agent with its own script. It has Letta Code's tools, such as `Write` and `Bash`."""
        script_name = create_unique_name("Agent")
        body = {
            "name": name or script_name,
            "system": f"You are a helpful agent. [script {script_name}]",
            "model": f"openai-compatible/{MODEL}",
        }
        created = self.send_request("agent_create", body=body)["agent"]
        return Agent(self, created["id"], created["name"], self.model.scripts[script_name])

    def delete_agent(self, agent_id):
        self.send_request("agent_delete", agent_id=agent_id)

    @contextmanager
    def start_text_turn(self, agent_id, text, *, has_message_id=True):
        """Send `text` as a text client in `standard` mode, and yield an iterator of the frames."""
        with self.open_socket() as socket:
            runtime = self.send_request(
                "runtime_start", socket, agent_id=agent_id, conversation_id="default", mode="standard"
            )["runtime"]
            message = {"role": "user", "content": text}
            if has_message_id:
                message["client_message_id"] = create_unique_name("typed")
            payload = {"kind": "create_message", "messages": [message]}
            self.send_request("input", socket, runtime=runtime, payload=payload)
            yield map(json.loads, socket)

    def send_text(self, agent_id, text):
        answer = ""
        with self.start_text_turn(agent_id, text) as frames:
            while (frame := next(frames))["type"] != "turn_finished":
                if frame.get("delta", {}).get("message_type") == "assistant_message":
                    answer += get_text(frame["delta"]["content"])
        return answer

    def trigger_schedule(self, agent_id, prompt="Wake up."):
        """Make the server start a turn by itself in the default conversation, as a Wake does."""
        task = self.send_request(
            "cron_add",
            agent_id=agent_id,
            conversation_id="default",
            name=create_unique_name("schedule"),
            description="A test schedule.",
            cron="0 0 1 1 *",
            recurring=True,
            prompt=prompt,
        )["task"]
        self.send_request("cron_trigger", task_id=task["id"])

    def get_device_status(self, agent_id):
        runtime = {"agent_id": agent_id, "conversation_id": "default"}
        with self.open_socket() as socket:
            request = {"type": "sync", "runtime": runtime, "recover_approvals": False}
            socket.send(json.dumps(request | {"force_device_status": True}))
            return next(
                frame["device_status"] for frame in map(json.loads, socket) if "device_status" in frame
            )

    def list_messages(self, agent_id, conversation_id="default"):
        query = {"agent_id": agent_id, "limit": 1000, "order": "asc"}
        response = self.send_request(
            "conversation_messages_list", conversation_id=conversation_id, query=query
        )
        return response["messages"]


@contextmanager
def app_server(**options):
    """Yield an `AppServer`. `options` are passed to `run_app_server`."""
    with scripted_model() as model, run_app_server(CACHE_DIRECTORY, TOKEN, model.url, **options) as url:
        yield AppServer(url, model)
