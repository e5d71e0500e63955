import os
import signal
from pathlib import Path

from hypothesis import settings

from roomside.audio.model_cache import get_models_directory

# Tests configure their own loopback servers, so no URL or key may be inherited from the shell.
for name in list(os.environ):
    if name.startswith(("LETTA_", "ZEP_", "STIGMEM_", "OPENAI_")):
        del os.environ[name]
# A test that gives a process another HOME still shares the model cache.
os.environ["ROOMSIDE_MODELS_DIR"] = str(get_models_directory())

# A shell starts background jobs with SIGINT ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

pytest_plugins = [
    f"tests.support.{path.stem}" for path in sorted(Path(__file__).parent.glob("support/*_fixtures.py"))
]
