"""`roomside speakers`, against a daemon with a real Letta and real models."""

from concurrent.futures import ThreadPoolExecutor

from typer.testing import CliRunner

from roomside.daemon.cli import app
from tests.support.admin import DaemonHarness
from tests.support.speaker_model import ENROLLMENT_TEXT, install_speaker_model
from tests.support.tools import wait_until


def test_enrolled_speaker_is_named_to_their_agent_and_then_deleted(tmp_path, letta, default_models):
    room_agent, own_agent = letta.create_agent(), letta.create_agent()
    speakers = {"model": str(install_speaker_model()), "agents": {"John Q?": own_agent.name}}
    sections = {"letta": room_agent.settings, "speakers": speakers}
    with DaemonHarness(tmp_path, default_models, rooms=["kitchen"], **sections) as daemon:

        def run_command(*arguments):
            return CliRunner().invoke(app, ["speakers", *arguments, "--config", str(daemon.config_path)])

        transport, audio_input = daemon.transports["kitchen"], daemon.application.rooms["kitchen"].audio.input
        assert run_command("list").stdout == "Nobody is enrolled\n"
        with ThreadPoolExecutor() as executor:
            enrolment = executor.submit(run_command, "enroll", "John Q?")
            wait_until(lambda: audio_input._is_recording or enrolment.done(), "the recording")
            transport.capture_speech(f"{ENROLLMENT_TEXT} {ENROLLMENT_TEXT}", blocks_per_tick=8)
            assert enrolment.result().stdout == "Enrolled John Q?\n"
        assert f"agent {own_agent.name}" in run_command("list").stdout

        transport.capture_speech("Hey Jarvis. Please tell me about the weather in the morning.", 2)
        daemon.wait_for_turn(1)
        assert room_agent.script.requests == []
        assert "John Q?" in " ".join(own_agent.script.requests[0].user_texts)

        assert run_command("delete", "John Q?").stdout == "Deleted John Q?\n"
        result = run_command("delete", "John Q?")
        assert result.exit_code == 1 and "no speaker is named" in result.stderr
