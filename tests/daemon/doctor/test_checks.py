import os

import numpy as np
import pytest
import soxr

from roomside.audio.aec import EchoStats
from roomside.audio.transports.settings import AudioSettings
from roomside.daemon.doctor.audio import create_test_signal, evaluate_echo, evaluate_level
from roomside.daemon.doctor.audio_probe import AudioProbe
from roomside.daemon.doctor.card_owners import list_card_owners
from roomside.daemon.doctor.speech import SpeechTimings, evaluate_speed
from roomside.daemon.doctor.system import check_disk
from roomside.daemon.doctor.systemd_unit import find_audio_access_issues
from tests.support.daemon import make_config


def test_quarantined_database_is_reported(tmp_path):
    (tmp_path / "roomside.db.damaged-1").touch()
    assert "damaged-1" in check_disk(tmp_path).detail


@pytest.mark.parametrize(
    ("seconds", "real_time_factor", "model", "profile", "fix"),
    [
        (0.4, 0.2, "base", "current", ""),
        (2.0, 0.2, "base", "light", '"tiny"'),
        (0.4, 1.2, "base", "light", "-low"),
        (2.0, 0.2, "tiny", "remote", "satellite"),
        (6.0, 1.2, "base", "remote", "satellite"),
    ],
)
def test_profile_follows_the_timings(tmp_path, seconds, real_time_factor, model, profile, fix):
    finding = evaluate_speed(
        SpeechTimings(seconds, 0.1, real_time_factor), make_config(tmp_path, stt={"model": model})
    )
    assert finding.values["profile"] == profile and fix in finding.fix


def test_level_check_detects_zeros_clipping_and_create_noise():
    def create_noise(rms):
        return np.random.default_rng(0).normal(0, rms, 16_000).clip(-32768, 32767).astype(np.int16)

    assert evaluate_level(create_noise(30) + 5000, create_noise(3000)).verdict == "ok"
    assert "zeros" in evaluate_level(create_noise(0), create_noise(0)).detail
    assert "clips" in evaluate_level(create_noise(30), create_noise(20_000)).detail
    assert "noise floor" in evaluate_level(create_noise(3000), create_noise(3000)).detail


def test_echo_delay_and_erle_are_measured():
    signal = create_test_signal(100)
    reference = np.pad(soxr.resample(signal, 24_000, 16_000), (16_000, 9600))
    capture = np.roll(reference, 1920) * 0.3 + np.random.default_rng(0).normal(0, 8, len(reference))
    probe = AudioProbe(lambda: None)
    for start in range(0, len(reference), 320):
        probe.push_render_audio(reference[start : start + 320])
        probe.push_capture_audio(capture[start : start + 320].astype(np.int16))
    finding = evaluate_echo(probe.measure_echo(), AudioSettings())
    assert finding.verdict == "ok", finding
    assert finding.values["delay_ms"] == pytest.approx(120, abs=20)  # To within one period.
    assert evaluate_echo(probe.measure_echo(), AudioSettings(echo_cancellation=False)).verdict == "failed"
    assert evaluate_echo(EchoStats(120, 4.0), AudioSettings()).verdict == "warning"


UNIT_PROPERTIES = {
    "User": "nobody",
    "SupplementaryGroups": "audio",
    "DevicePolicy": "closed",
    "DeviceAllow": "char-alsa rw",
}


@pytest.mark.parametrize(
    ("properties", "shell", "file", "cause"),
    [
        ({}, {"PULSE_SERVER": "unix:/x"}, None, "PULSE_SERVER is set in this shell"),
        ({"Environment": '"PULSE_SERVER=unix:/a b"'}, {"PULSE_SERVER": "unix:/a b"}, None, None),
        ({}, {"HOME": "/home/dietpi"}, "home/dietpi/.asoundrc", "/home/dietpi/.asoundrc"),
        ({}, {}, "run/user/1000/pipewire-0", "PipeWire"),
        ({"PrivateDevices": "yes"}, {}, None, "sandbox"),
        ({"DeviceAllow": "char-rtc r"}, {}, None, "sandbox"),
        ({}, {}, "dev/snd/pcmC0D0c", "nobody may not open /dev/snd/pcmC0D0c"),
    ],
)
def test_audio_access_issue_of_the_service_is_found(tmp_path, properties, shell, file, cause):
    if file:
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).touch(0o600)
    matches = [
        cause in detail
        for detail, _ in find_audio_access_issues(UNIT_PROPERTIES | properties, shell, tmp_path)
    ]
    assert matches == ([True] if cause else [])


def test_card_owner_is_named(tmp_path):
    for number, status in enumerate(("closed\n", f"state: RUNNING\nowner_pid   : {os.getpid()}\n")):
        (directory := tmp_path / f"asound/card{number}/pcm0p/sub0").mkdir(parents=True)
        (directory / "status").write_text(status)
    (tmp_path / str(os.getpid())).mkdir()
    (tmp_path / f"{os.getpid()}/comm").write_text("scoreboard\n")
    assert list_card_owners(tmp_path) == [f"scoreboard (pid {os.getpid()})"]
