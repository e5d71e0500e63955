import pytest

from roomside.daemon.admin.client import AdminClient, DaemonUnreachableError
from roomside.daemon.config.schema import load_config
from tests.support.daemon import Daemon, write_config
from tests.support.kamailio import PASSWORD, Kamailio
from tests.support.softphone import isolate_network, open_softphone
from tests.support.speech import synthesize_speech
from tests.support.tools import wait_until


class PhoneSite:
    """A daemon that is registered with Kamailio, and its agent on the real Letta."""

    def __init__(self, directory, server, agent, tool):
        self.server, self.agent, self.tool = server, agent, tool
        self._sections = {
            "letta": agent.settings,
            "audio": {"transport": "none", "earcons": False},
            "phrases": {
                "say": {
                    "phone_greeting": "Good morning.",
                    "phone_wrong_pin": "No.",
                    "approve": "May {agent} {actions}?",
                }
            },
        }
        self._sip = {
            "server": server.get_address(),
            "username": "roomside",
            "password": PASSWORD,
            "allow": ["101", "102"],
            "pin": "4821",
        }
        self.daemon = Daemon(directory, **self._sections, sip=self._sip)
        self.api = AdminClient.for_state_directory(directory / "state")

    def configure_daemon(self, conversation=None, **sip):
        """Apply `sip` over the default settings, and wait for the registration that follows a change."""
        previous, registration = load_config(self.daemon.config), self.get_contact()
        write_config(
            self.daemon.directory, **self._sections, sip=self._sip | sip, conversation=conversation or {}
        )
        self.api.send_request("POST", "/reload")
        if load_config(self.daemon.config).sip != previous.sip:
            wait_until(lambda: self.get_contact() != registration, "a new registration")
        wait_until(self.is_registered, "registration")

    def get_contact(self):
        """Return the URI that the daemon registered last."""
        return self.server.log_path.read_text().rpartition("registered roomside at <")[2].partition(">")[0]

    def is_registered(self):
        try:
            return any(
                check["name"] == "phone" and check["ok"] for check in self.api.get("/health")["checks"]
            )
        except DaemonUnreachableError:
            return False

    def list_rooms(self):
        return self.api.get("/status")["rooms"]

    def list_tool_outcomes(self):
        """Return those of the latest turn."""
        return [call["outcome"] for call in self.api.get("/transcripts", limit=1)[0]["tool_calls"]]


@pytest.fixture(scope="module")
def running_site(tmp_path_factory, letta_rest, default_models):
    directory = tmp_path_factory.mktemp("phone")
    tool = letta_rest.create_file_tool(requires_approval=True)
    agent = letta_rest.create_agent("Juno", tools=[tool])  # A generated name takes seconds to speak.
    synthesize_speech("The voice is downloaded before the network is isolated.")
    with (
        isolate_network(directory, letta_rest.url),
        Kamailio(directory) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("SIP_CA_FILE", str(server.certificate_path))
        site = PhoneSite(directory, server, agent, tool)
        with site.daemon:
            wait_until(site.is_registered, "registration")
            yield site
        assert site.daemon.process.returncode == 0
        assert "Traceback" not in site.daemon.log
        assert PASSWORD not in site.daemon.log


@pytest.fixture
def site(running_site):
    running_site.agent.script.requests.clear()
    yield running_site
    wait_until(lambda: not running_site.list_rooms(), "the rooms to close")


@pytest.fixture
async def softphone(site):
    async with open_softphone(site.server) as softphone:
        yield softphone


@pytest.fixture
def transcribe_speech(default_models):
    async def transcribe_speech(handset):
        return (await default_models[0].transcribe(await handset.record_speech())).lower()

    return transcribe_speech
