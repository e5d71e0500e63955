"""Keeps modules that the daemon does not use, and the garbage of its start, out of resident memory."""

import gc
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

from roomside.audio.allocator import release_memory

_DEFERRED_MODULES = ("aiohttp", "PIL.Image")
"""Pipecat 1.15's pipeline imports these (11 MB), but calls them only for LLM attachments and for video."""


class _DeferredModule(ModuleType):
    """Imports the module of the same name when one of its attributes is first read."""

    def __getattr__(self, attribute: str) -> Any:
        _unregister_proxy(self)
        return getattr(import_module(self.__name__), attribute)


def import_libraries_without_extras() -> None:
    """Keep Pipecat, httpx and letta-client from importing unused modules. Call before a thread starts."""
    proxies = [_DeferredModule(name) for name in _DEFERRED_MODULES if name not in sys.modules]
    sys.modules.update({proxy.__name__: proxy for proxy in proxies})
    # httpx imports its optional command line, with click, rich and pygments (4 MB), unless that import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    _defer_letta_types()
    try:
        import_module("pipecat.pipeline.worker")
    finally:
        for proxy in proxies:
            _unregister_proxy(proxy)


def release_startup_memory() -> None:
    """Return to the kernel what loading the models and opening the first room left unused."""
    gc.collect()
    release_memory()


def _defer_letta_types() -> None:
    """letta-client 1.12 imports all of its models (7 MB), but its generic `get` and `post` use none.

    The package is registered with its `__init__` not yet executed, so its submodules can still be imported.
    """
    name, parent = "letta_client.types", find_spec("letta_client")
    assert parent
    spec = PathFinder.find_spec(name, parent.submodule_search_locations)
    assert spec
    package = module_from_spec(spec)

    def load_attribute(attribute: str) -> Any:
        assert spec.loader
        del package.__getattr__
        spec.loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = load_attribute
    sys.modules.setdefault(name, package)


def _unregister_proxy(proxy: ModuleType) -> None:
    if sys.modules.get(proxy.__name__) is proxy:
        del sys.modules[proxy.__name__]
