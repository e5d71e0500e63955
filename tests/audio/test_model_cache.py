from concurrent.futures import ThreadPoolExecutor

import pytest

from roomside.audio import model_cache
from roomside.audio.interfaces import SpeechError


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("ROOMSIDE_MODELS_DIR", str(tmp_path))
    return tmp_path


def test_derived_model_is_built_once_per_version(cache_directory):
    builds = []

    def build_model(directory):
        builds.append(directory)
        (directory / "model").write_text("weights")

    with ThreadPoolExecutor(4) as pool:
        (directory,) = set(
            pool.map(lambda _: model_cache.build_derived_model("a/b", 1, build_model), range(4))
        )
    assert (len(builds), (directory / "model").read_text()) == (1, "weights")
    assert model_cache.build_derived_model("a/b", 2, build_model) != directory
    assert len(builds) == 2


def test_failed_build_leaves_no_files(cache_directory):
    def build_model(directory):
        (directory / "half").touch()
        raise OSError("No space left on device")

    with pytest.raises(SpeechError, match="No space left"):
        model_cache.build_derived_model("a", 1, build_model)
    assert not list(cache_directory.rglob("half"))
    assert not model_cache.get_derived_directory("a", 1).exists()


def test_unwritable_cache_error_names_the_fix(cache_directory, monkeypatch):
    (cache_directory / "file").touch()
    monkeypatch.setenv("ROOMSIDE_MODELS_DIR", str(cache_directory / "file"))
    with pytest.raises(SpeechError, match="ROOMSIDE_MODELS_DIR"):
        model_cache.fetch_files("a/b", ["model"])
