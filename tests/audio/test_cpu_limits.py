import pytest

from roomside.audio import cpu_limits

V1_QUOTA, V1_PERIOD = "cpu.cfs_quota_us", "cpu.cfs_period_us"


@pytest.mark.parametrize(
    ("membership", "files", "expected_cores"),
    [
        (None, {}, 4),
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, 4),
        ("0::/a/b", {"a/b/cpu.max": "50000 100000"}, 0.5),
        ("0::/a/b", {"a/b/cpu.max": "300000 100000", "a/cpu.max": "150000 100000"}, 1.5),
        ("0::/a", {"a/cpu.max": "800000 100000"}, 4),
        ("0::/system.slice/x:y.service", {"system.slice/x:y.service/cpu.max": "1000 4000"}, 0.25),
        ("2:cpuset:/b\n1:cpu,cpuacct:/a", {f"cpu/a/{V1_QUOTA}": "-1", f"cpu/a/{V1_PERIOD}": "8000"}, 4),
        ("1:cpu:/outside/container", {f"cpu/{V1_QUOTA}": "4000", f"cpu/{V1_PERIOD}": "8000"}, 0.5),
    ],
)
def test_available_cores_follow_the_lowest_limit(tmp_path, monkeypatch, membership, files, expected_cores):
    monkeypatch.setattr("os.process_cpu_count", lambda: 4)
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cpu_limits.get_available_cores(tmp_path) == expected_cores


@pytest.mark.parametrize(("cores", "expected_count"), [(0.25, 1), (1.5, 2), (16, 4)])
def test_inference_thread_count_fits_the_available_cores(monkeypatch, cores, expected_count):
    monkeypatch.setattr(cpu_limits, "get_available_cores", lambda: cores)
    assert cpu_limits.get_inference_thread_count() == expected_count
