import asyncio

from roomside.daemon import application as application_module
from roomside.daemon.application import open_application
from roomside.daemon.speech_models import UnloadedModel
from tests.support.daemon import make_config, write_config


class SlowlyClosingBackend:
    def __init__(self, settings, store):
        self.agent, self.close_count = settings.agent, 0

    def set_server_turn_handler(self, handler):
        pass

    async def close(self):
        self.close_count += 1
        await asyncio.sleep(0.05)


async def test_overlapping_reloads_close_each_backend_once_and_keep_the_last_config(tmp_path, monkeypatch):
    backends = []

    def create_backend(settings, store):
        backends.append(SlowlyClosingBackend(settings, store))
        if len(backends) == 1:
            backends[0].close = close_and_edit_config
        return backends[-1]

    async def close_and_edit_config():
        write_config(tmp_path, letta={"url": "http://127.0.0.1:1", "agent": "Third"})
        reloads.append(asyncio.create_task(application.reload_config()))
        await SlowlyClosingBackend.close(backends[0])

    monkeypatch.setattr(application_module, "create_backend", create_backend)
    config = make_config(tmp_path, letta={"url": "http://127.0.0.1:1", "agent": "First"})
    path, reloads = write_config(tmp_path, letta={"url": "http://127.0.0.1:1", "agent": "Second"}), []
    async with open_application(config, path, lambda: (UnloadedModel(), UnloadedModel())) as application:
        await application.reload_config()
        await asyncio.gather(*reloads)
        assert application.config.letta.agent == application.backend.agent == "Third"
    assert [(backend.agent, backend.close_count) for backend in backends] == [
        ("First", 1),
        ("Second", 1),
        ("Third", 1),
    ]


async def test_reload_reports_that_another_speaker_model_needs_a_restart(tmp_path):
    letta = {"url": "http://127.0.0.1:1", "agent": "Frita"}
    config = make_config(tmp_path, letta=letta)
    path = write_config(tmp_path, letta=letta, speakers={"agents": {"Anna": "Duke"}})
    async with open_application(config, path, lambda: (UnloadedModel(), UnloadedModel())) as application:
        assert await application.reload_config() == []
        assert application.speakers.settings.agents == {"Anna": "Duke"}
        write_config(tmp_path, letta=letta, speakers={"model_file": "other.onnx"})
        assert await application.reload_config() == ["speakers"]
        assert application.speakers.settings.model_file == config.speakers.model_file
