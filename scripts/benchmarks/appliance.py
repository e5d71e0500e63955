"""The real installer and unit, from first install to uninstall, in a Debian booted under systemd-nspawn.

It needs root, debootstrap and systemd-container. Letta and the virtual sound card run outside the container.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tomlkit

from roomside.audio.interfaces import INPUT_SAMPLE_RATE
from roomside.daemon.admin.client import AdminClient
from scripts.benchmarks.phone_line import create_sip_settings, open_blocking_softphone
from tests.support.container import Container
from tests.support.kamailio import Kamailio
from tests.support.letta import rest_server
from tests.support.processes import find_free_port, run_command
from tests.support.softphone import isolate_network
from tests.support.soundcard import SoundCard
from tests.support.speech import synthesize_speech
from tests.support.tools import wait_until

ROOT = Path(__file__).parents[2]
INSTALLER = "/clone/scripts/install"
CARD_DIRECTORY = "/card"  # The unit's sandbox hides /tmp.
CONFIG_PATH = "/etc/roomside/config.toml"
DIETPI_SERVICES_PATH = "/boot/dietpi/.dietpi-services_include_exclude"
DROP_IN_PATH = "/etc/systemd/system/{}.service.d/50-virtual-card.conf"
TIMEOUT_SECONDS = 180


def export_source(directory, revision=None):
    """Replace the contents of `directory` with `revision`, or with the work tree's tracked files."""
    run_command("find", directory, "-mindepth", "1", "-delete")
    if revision:
        archive = subprocess.check_output(["git", "archive", revision], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=directory, check=True)
        return
    for name in run_command("git", "ls-files", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)


class ApplianceScenario:
    """The steps of STEPS, each of which starts from the state that the previous one left."""

    def __init__(self, container, source_directory, card, agent):
        self.container, self.source_directory, self.card, self.agent = (
            container,
            source_directory,
            card,
            agent,
        )
        assignments = " ".join(f"{name}={value}" for name, value in card.variables.items())
        self.card_variables = assignments.replace(str(card.directory), CARD_DIRECTORY)

    def run(self, script, check=True):
        return self.container.run_script(script, check)

    def run_with_card(self, script, check=True):
        return self.run(f"export {self.card_variables}; {script}", check)

    @property
    def api(self):
        return AdminClient.for_state_directory(self.container.get_host_path("/run/roomside"))

    def get_property(self, name, unit="roomside"):
        return self.run(f"systemctl show --value -p {name} {unit}").stdout.strip()

    def read_journal(self):
        lines = self.run("journalctl -u roomside -o json --all").stdout.splitlines()
        return [json.loads(line) for line in lines if line.startswith("{")]

    def list_answered_turns(self):
        return [entry for entry in self.read_journal() if entry.get("ROOMSIDE_OUTCOME") == "answered"]

    def poll_until(self, condition, description):
        return wait_until(lambda: time.sleep(0.3) or condition(), description, TIMEOUT_SECONDS)

    def wait_for_status(self, text):
        return self.poll_until(lambda: text in (status := self.get_property("StatusText")) and status, text)

    def attach_card(self, unit="roomside"):
        self.container.write_file(
            DROP_IN_PATH.format(unit), f"[Service]\nEnvironment={self.card_variables}\n"
        )

    def run_doctor(self, *parts):
        options = " ".join(f"--only {part}" for part in parts)
        result = self.run_with_card(f"roomside doctor --json {options} 2>/dev/null", check=False)
        return json.loads(result.stdout)["checks"]

    def check_install(self):
        settings = self.agent.settings
        self.container.write_file(DIETPI_SERVICES_PATH, "- cron")
        self.container.write_file("/root/token", settings["token"])
        self.attach_card()
        options = f"--yes --url {settings['url']} --agent {settings['agent']} --token-file /root/token"
        self.run_with_card(f"{INSTALLER} -- {options}")
        assert (self.get_property("ActiveState"), self.get_property("UnitFileState")) == ("active", "enabled")
        assert self.run(f"cat {DIETPI_SERVICES_PATH}").stdout == "- cron\n+ roomside\n"
        assert settings["token"] not in self.run(f"cat {CONFIG_PATH}").stdout
        status = self.run(f"cat /proc/{self.get_property('MainPID')}/status").stdout
        assert "Uid:\t0" not in status and "Seccomp:\t2" in status and "CapEff:\t0000000000000000" in status
        return self.get_property("StatusText")

    def check_spoken_turn(self):
        self.wait_for_status("idle")
        time.sleep(2)  # The start-up earcon.
        turn_count = len(self.list_answered_turns())
        self.agent.script.queue_replies("It is sunny outside.")
        with self.card.record_audio() as recording:
            self.card.play_audio(synthesize_speech("Hey Jarvis, what is the weather like?"))
            request_end = recording.sample_count
            self.poll_until(lambda: len(self.list_answered_turns()) > turn_count, "an answered turn")
            audible_sample_count = np.count_nonzero(np.abs(recording.read_from(request_end)[1]) > 300)
        assert "weather" in self.agent.script.requests[-1].utterance
        assert audible_sample_count > 0.4 * INPUT_SAMPLE_RATE, audible_sample_count
        assert self.agent.settings["token"] not in json.dumps(self.read_journal())
        return self.list_answered_turns()[-1]["MESSAGE"]

    def check_upgrade_to_work_tree(self):
        def read_state():
            (room,) = self.api.get("/status")["rooms"]
            timers = [
                (timer["id"], timer["name"], timer["due_at"] > time.time() + 3600)
                for timer in self.api.get("/timers")
            ]
            turns = [(turn["id"], turn["text"], turn["reply"]) for turn in self.api.get("/transcripts")]
            return room["volume"], room["muted"], timers, turns

        self.api.send_request("PUT", "/volume", {"volume": 85})
        self.api.send_request("PUT", "/mute", {"muted": True})
        self.api.send_request("POST", "/timers", {"seconds": 7200, "name": "bread"})
        expected = read_state()
        export_source(self.source_directory)
        self._upgrade_in_place()
        assert read_state() == expected, (read_state(), expected)
        self.api.send_request("PUT", "/mute", {"muted": False})
        return self.run(f"readlink /proc/{self.get_property('MainPID')}/exe").stdout.strip()

    def check_telephone_call_after_a_reboot(self):
        """The container boots into Kamailio's isolated network, because a call binds every address."""
        with (
            tempfile.TemporaryDirectory() as name,
            isolate_network(directory := Path(name), self.agent.settings["url"]),
            Kamailio(directory) as server,
        ):
            sip = create_sip_settings(server)
            self.container.write_file("/etc/roomside/credentials/sip_password", sip.pop("password"))
            self.container.write_file("/root/sip", tomlkit.dumps({"sip": sip}))
            self.run(f"cp -p {CONFIG_PATH} /root/no-sip; cat /root/sip >> {CONFIG_PATH}")
            self.container.reboot_system()
            with open_blocking_softphone(server) as (run_async, softphone):
                handset = run_async(softphone.place_call)
                run_async(handset.record_speech)
                self.agent.script.queue_replies("It leaves at nine.")
                run_async(handset.speak_text, "When does the ferry leave?")
                run_async(handset.record_speech)
                run_async(handset.call.hangup)
            (turn,) = self.api.get("/transcripts", limit=1)
            self.run(f"systemctl stop roomside; cp /root/no-sip {CONFIG_PATH}")
        assert turn["room"].startswith("phone-") and turn["heard"] == "It leaves at nine.", turn
        self.container.reboot_system()
        self._wait_for_stored_turn()
        score = self.run(
            "systemd-analyze security --offline=true --threshold=20 /etc/systemd/system/roomside.service"
        ).stdout
        return f"{turn['text']!r} -> {turn['reply']!r}; {score.strip().splitlines()[-1]}"

    def check_commands_as_root(self):
        assert "local" in self.run("roomside status").stdout
        assert "You said" in self.run("roomside ask hello").stdout
        checks = self.run_doctor()
        assert not [check for check in checks if check["verdict"] == "failed"], checks
        return ", ".join(f"{check['name']} {check['verdict']}" for check in checks)

    def check_no_writes_while_idle(self):
        self.wait_for_status("idle")
        entry_count = len(self.read_journal())
        changed_files = self.run(
            "touch /run/mark; sleep 40; find /var/{lib,cache}/roomside /opt/roomside -cnewer /run/mark"
        ).stdout
        observed = (changed_files, self.read_journal()[entry_count:], self.get_property("NRestarts"))
        assert observed == ("", [], "0"), observed

    def check_reload(self):
        pid = self.get_property("MainPID")
        self.run(f"cp -p {CONFIG_PATH} /root/valid; echo '[wak]' >> {CONFIG_PATH}; systemctl reload roomside")
        rejection = self.wait_for_status("refused")
        self.run(f"sed -i '1i name = \"den\"' /root/valid; cp /root/valid {CONFIG_PATH}")
        self.run("systemctl reload roomside")
        self.wait_for_status("den: ")
        assert self.get_property("MainPID") == pid
        return rejection

    def check_watchdog(self):
        stopped_pid = self.get_property("MainPID")
        self.run(f"kill -STOP {stopped_pid}")
        self.poll_until(
            lambda: (
                self.get_property("MainPID") != stopped_pid and self.get_property("SubState") == "running"
            ),
            "a restart",
        )
        return next(entry["MESSAGE"] for entry in self.read_journal() if "Watchdog" in entry["MESSAGE"])

    def check_invalid_config_is_not_restarted(self):
        result = self.run(f"echo '[wak]' >> {CONFIG_PATH}; systemctl restart roomside", check=False)
        time.sleep(7)
        assert result.returncode
        assert (self.get_property("ActiveState"), self.get_property("ExecMainStatus")) == ("failed", "78")
        self.run(f"cp /root/valid {CONFIG_PATH}")
        return next(entry["MESSAGE"] for entry in reversed(self.read_journal()) if "wak" in entry["MESSAGE"])

    def check_doctor_finds_audio_missing_only_under_systemd(self):
        self.run(f"rm {DROP_IN_PATH.format('roomside')}; systemctl daemon-reload; systemctl restart roomside")
        self.wait_for_status("degraded")
        self.poll_until(lambda: "den" in self.run("roomside status", check=False).stdout, "the admin socket")
        check = next(each for each in self.run_doctor("sound") if each["name"] == "sound under systemd")
        assert check["verdict"] == "failed" and "ALSA_CONFIG_PATH" in check["detail"], check
        self.attach_card()
        return check["detail"]

    def check_upgrade_with_the_same_lock(self):
        pyproject = self.source_directory / "pyproject.toml"
        pyproject.write_text(pyproject.read_text().replace('\nversion = "', '\nversion = "1!', 1))
        assert "Reusing the installed dependencies" in self._upgrade_in_place()
        assert "1!" in self.run("roomside --version").stdout

    def _upgrade_in_place(self):
        config = self.run(f"cat {CONFIG_PATH}").stdout
        output = self.run(INSTALLER).stdout
        assert self.run(f"cat {CONFIG_PATH}").stdout == config
        self._wait_for_stored_turn()
        assert len(self.run("ls /opt/roomside/releases").stdout.split()) == 1
        return output

    def _wait_for_stored_turn(self):
        self.poll_until(
            lambda: "sunny outside" in self.run("roomside transcripts", check=False).stdout, "the stored turn"
        )

    def check_failed_upgrade_is_rolled_back(self):
        """The new version migrates the database, and then exits before it is ready."""
        release = self.run("readlink /opt/roomside/current").stdout
        with (self.source_directory / "daemon/store_schema.py").open("a") as module:
            module.write('\nMIGRATIONS += ("DROP TABLE turns",)\n')
        with (self.source_directory / "daemon/supervisor.py").open("a") as module:
            module.write('\nasync def run_daemon(*_):\n    raise RuntimeError("injected failure")\n')
        result = self.run(INSTALLER, check=False)
        assert result.returncode and "injected failure" in result.stdout, result.stdout
        assert self.run("readlink /opt/roomside/current").stdout == release
        assert self.get_property("ActiveState") == "active"
        self.wait_for_status("healthy")
        self._wait_for_stored_turn()
        return result.stdout.splitlines()[-1]

    def check_clean_stop(self):
        self.run("systemctl stop roomside")
        assert (self.get_property("Result"), self.read_journal()[-1]["PRIORITY"]) == ("success", "6")
        self.run("systemctl start roomside")

    def check_uninstall(self):
        self.run(f"{INSTALLER} --uninstall")
        assert self.get_property("LoadState") == "not-found"
        assert self.run(f"cat {DIETPI_SERVICES_PATH}").stdout == "- cron\n"
        self.run(f"test ! -e /opt/roomside -a -e {CONFIG_PATH} -a -e /var/lib/roomside/roomside.db")

    def check_satellite_beside_a_scoreboard(self):
        unit = "roomside-satellite"
        self.attach_card(unit)
        # The virtual card has no hardware for dmix to share.
        self.container.write_file("/etc/roomside/satellite.env", "ROOMSIDE_OUTPUT=default")
        self.run(f"{INSTALLER} --satellite 127.0.0.1:{find_free_port()} --scoreboard Device")
        self.run(INSTALLER)
        properties = [self.get_property(name, unit) for name in ("ActiveState", "Nice", "CPUAffinity")]
        assert properties == ["active", "10", "0-2"], properties
        self.poll_until(self.card.is_microphone_open, "the satellite to open its microphone")

    def check_purge(self):
        self.run(f"{INSTALLER} --purge")
        remaining = self.run(
            "find /etc /opt /usr/local /var/lib /var/cache -name '*roomside*'; getent passwd roomside || :"
        ).stdout
        assert remaining == "/etc/alsa/conf.d/60-roomside-shared.conf\n", remaining

    INSTALL_STEPS = (check_install, check_spoken_turn)
    RELEASE_UPGRADE_STEPS = (check_upgrade_to_work_tree, check_spoken_turn)
    STEPS = (
        *(check_commands_as_root, check_telephone_call_after_a_reboot, check_no_writes_while_idle),
        *(check_reload, check_watchdog),
        *(check_invalid_config_is_not_restarted, check_doctor_finds_audio_missing_only_under_systemd),
        *(check_upgrade_with_the_same_lock, check_failed_upgrade_is_rolled_back, check_spoken_turn),
        *(check_clean_stop, check_uninstall, check_satellite_beside_a_scoreboard, check_purge),
    )


def run_steps(scenario, steps):
    for step in steps:
        started_at = time.monotonic()
        try:
            detail = step(scenario)
        except BaseException:
            print(scenario.run("journalctl --no-pager -n 40 -u 'roomside*'").stdout)
            raise
        name = step.__name__.removeprefix("check_").replace("_", " ")
        print(
            f"ok {time.monotonic() - started_at:4.0f} s  {name}{f': {detail}' if detail else ''}", flush=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", choices=("bookworm", "trixie"), default="trixie")
    parser.add_argument("--upgrade-from", metavar="REVISION", help="install this git revision first")
    parser.add_argument(
        "--host-python",
        action="store_true",
        help="put this machine's python3.14 on PATH, instead of using uv",
    )
    options = parser.parse_args()
    with rest_server() as letta, SoundCard() as card, tempfile.TemporaryDirectory() as source_directory:
        export_source(Path(source_directory), options.upgrade_from)
        card.directory.chmod(0o755)
        # An hour of noise, because health reports a microphone that delivers only zeros.
        card.play_audio(
            np.random.default_rng(0).integers(-9, 10, 3600 * INPUT_SAMPLE_RATE, np.int16), wait=False
        )
        binds = {source_directory: "/clone", card.directory: CARD_DIRECTORY}
        if options.host_python:
            binds[sys.base_prefix] = "/opt/python"
        with Container(options.suite, binds) as container:
            if options.host_python:
                container.run_script("ln -s /opt/python/bin/python3.14 /usr/local/bin")
            scenario = ApplianceScenario(container, Path(source_directory), card, letta.create_agent())
            upgrade_steps = scenario.RELEASE_UPGRADE_STEPS if options.upgrade_from else ()
            run_steps(scenario, (*scenario.INSTALL_STEPS, *upgrade_steps, *scenario.STEPS))


if __name__ == "__main__":
    main()
