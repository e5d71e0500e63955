import pytest

from roomside.daemon import cpu_speed, model_selection
from roomside.daemon.doctor.speech import SpeechTimings, explain_selection
from roomside.daemon.model_selection import ModelSelection, is_model_selected_by_speed, select_model
from tests.support.daemon import make_config

GIB = 2**30


@pytest.mark.parametrize(
    ("cpu_seconds", "cores", "memory_gib", "is_installed", "expected_model", "expected_suggestion"),
    [
        (0.15, 4, 16, True, "base", "small"),
        (0.15, 4, 2, True, "base", None),
        (0.15, 0.5, 16, True, "base", None),
        (0.15, 0.05, 16, True, "tiny", None),
        (3.0, 4, 1, True, "base", None),
        (3.0, 1, 1, True, "tiny", None),
        (6.0, 64, 1, True, "tiny", None),
        (3.0, 1, 1, False, "base", "install tiny"),
    ],
)
def test_selection_follows_speed_cores_and_memory(
    cpu_seconds, cores, memory_gib, is_installed, expected_model, expected_suggestion
):
    selection = ModelSelection(cpu_seconds, cores, memory_gib * GIB, is_installed)
    assert selection.model == expected_model
    assert expected_suggestion in selection.suggestion if expected_suggestion else not selection.suggestion


@pytest.mark.parametrize(
    ("stt", "expected"), [({}, True), ({"model": "base"}, False), ({"provider": "faster-whisper"}, False)]
)
def test_configured_model_is_never_replaced(tmp_path, stt, expected):
    assert is_model_selected_by_speed(make_config(tmp_path, stt=stt)) == expected


@pytest.fixture
def config(tmp_path):
    (tmp_path / "state").mkdir()
    return make_config(tmp_path)


@pytest.fixture
def measurements(monkeypatch):
    """The results of the next measurements, on one core."""
    results = []
    monkeypatch.setattr(cpu_speed, "measure_sentence_cpu_seconds", lambda _: results.pop(0))
    monkeypatch.setattr(model_selection, "get_available_cores", lambda: 1)
    return results


def test_slow_result_is_measured_again_and_the_fastest_is_cached(config, measurements):
    measurements += [5.0, 9.0, 0.5]
    assert [select_model(config).sentence_seconds for _ in range(4)] == [5.0, 5.0, 0.5, 0.5]


def test_quota_applies_to_a_cached_speed(config, measurements, monkeypatch):
    measurements += [0.5, 0.5]
    assert not select_model(config).is_slow
    monkeypatch.setattr(model_selection, "get_available_cores", lambda: 0.1)
    assert select_model(config).is_slow


def test_cache_from_another_cpu_is_ignored(config, measurements, monkeypatch):
    measurements += [0.5, 5.0]
    select_model(config)
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    assert select_model(config).is_slow


@pytest.mark.parametrize("content", [b"", b"\xff", b"[]", b'{"version": 2}'])
def test_invalid_cache_is_replaced(config, measurements, content):
    (config.state_dir / cpu_speed.CACHE_FILE).write_bytes(content)
    measurements.append(0.5)
    select_model(config)
    assert cpu_speed.read_cached_cpu_seconds(config.state_dir) == 0.5


def test_missing_state_directory_is_not_created(tmp_path, measurements):
    measurements.append(0.5)
    config = make_config(tmp_path)
    assert select_model(config).model == "base"
    assert not config.state_dir.exists()


@pytest.mark.parametrize(
    ("cpu_seconds", "measured_seconds", "expected", "unexpected"),
    [
        (0.1, 0.1, "small.en", "other programs"),
        (0.1, 1.5, "other programs", "small.en"),
        (3.0, 1.5, "Whisper tiny is selected", 'Set stt.model = "tiny"'),
    ],
)
def test_doctor_gives_consistent_advice(config, cpu_seconds, measured_seconds, expected, unexpected):
    selection = ModelSelection(cpu_seconds, 1, 8 * GIB, True)
    finding = explain_selection(SpeechTimings(measured_seconds, 0.1, 0.2), config, selection)
    assert expected in finding.detail and unexpected not in finding.detail + finding.fix
